"""Stand-in agents, and a throwaway fleet, guarded for real. Its config and store are its own."""

import contextlib
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence

from fm_guardian.errors import GuardianError
from fm_guardian.guardian import survey
from fm_guardian.guardian.plan import Plan
from fm_guardian.guardian.run_pass import run_pass
from fm_guardian.home import locks, queue, session
from fm_guardian.home.layout import BEACON, WATCH_LOCK, Home
from fm_guardian.host import config_file, files, proc, service, systemd, units
from fm_guardian.host.run import Child
from fm_guardian.host.waiting import poll_until
from fm_guardian.observe.watched import to_row
from fm_guardian.operate import demo_agents, machine
from fm_guardian.operate.demo_phone import DemoPhone
from fm_guardian.settings import load
from fm_guardian.store.agent_rows import AgentRow

_TIMEOUT = 60


class Demo:
    def __init__(
        self,
        say: Callable[[str], None],
        show: Callable[[Sequence[Plan]], None],
        show_agents: Callable[[Sequence[AgentRow]], None],
    ) -> None:
        self.say, self.show, self.show_agents = say, show, show_agents
        self.cleanup = contextlib.ExitStack()

    def run(self) -> None:
        with service.interrupt_on_signals(), self.cleanup:
            root = os.path.realpath(
                self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fm-demo-"))
            )
            if shutil.which("tmux"):
                self.watch_agents(f"{root}/agents")
            else:
                self.say("tmux is not installed, so the demo leaves out its stand-in agents.")
            self.say("")
            self.say("HOMES")
            self.say(f"1. A throwaway fleet in {root}. `fm-guardian --list` shows the plan:")
            main = self.build(root)
            self.show(survey.survey(load(), None, survey.StoredState(may_relaunch=True)))
            self.say("")
            self.say("2. A real pass. The main home has work and no session, so it gets a watcher.")
            self.guard(root, main)
            self.say("")
            self.say("3. A worker reports while nobody is there. The watcher queues it:")
            files.append(main.file("fix-login.status"), "done: PR ready, checks green\n")
            _wait(lambda: any("PR ready" in wake.payload for wake in queue.read(main)), "the wake")
            for wake in queue.read(main):
                self.say(f"   wake {wake.seq}: {wake.payload}")
            self.say("")
            self.say("4. The pass raised one alarm. Here it went to a file; yours go to your phone:")
            for line in files.read_text(f"{root}/alarms").splitlines():
                self.say(f"   {line}")
            self.say("")
            self.say("5. A second pass arms and sends nothing. It is dead until a session returns:")
            self.show(run_pass(load(), None)[:1])
        self.say("")
        self.say(
            "Cleaned up. To watch your own agents: ./install.sh. To guard a fleet: ./install.sh --home PATH"
        )

    def watch_agents(self, root: str) -> None:
        os.makedirs(root)
        phone = self.cleanup.enter_context(DemoPhone())
        self.cleanup.callback(phone.shutdown)
        _use_own_config(root, phone.url)
        os.environ["no_proxy"] = "127.0.0.1"
        config_file.put("agents.watch", "all")
        config_file.put("agents.ask_after", "1s")

        def show_phone(first: int) -> int:
            for line in phone.lines(first):
                self.say(f"   {line.replace(root, '…')}")
            return len(phone.messages)

        self.say("AGENTS")
        with demo_agents.started(root, "billing", "deploy", "docs", "search") as agents:
            (billing, deploy, docs, search), watch = agents, demo_agents.DemoMonitor(root, load())
            with contextlib.closing(watch.monitor):

                def rows() -> list[AgentRow]:
                    watched = watch.monitor.roster.watched(watch.monitor.settings)
                    found = (to_row(each, time.time()) for each in watched)
                    return [row._replace(attach=row.attach.replace(root, "…")) for row in found]

                watch.run_until(lambda: [row.state for row in rows()] == ["working"] * 4, "its agents")
                self.say("1. Four stand-in agents work in the demo's own tmux. Yours are not looked at.")
                self.say("   One is killed, one asks for permission, one hits its limit, and one finishes:")
                billing.crash()
                search.hit_limit(time.time() + 7200)
                docs.finish()
                watch.run_until(lambda: phone.has("billing (") and phone.has("search ("), "their alarms")
                deploy.ask_permission()
                watch.run_until(lambda: bool(phone.token_of("Allow")), "the request")
                self.show_agents(rows())
                self.say("")
                self.say("2. A stand-in phone on loopback is told. Here a prompt waits 1s, not a minute:")
                shown = show_phone(0)
                self.say("")
                self.say("3. The phone taps Allow. The agent gets the key, and goes on:")
                phone.tap("Allow")
                watch.run_until(deploy.was_allowed, "the key")
                deploy.run_command()
                watch.run_until(lambda: phone.has("allowed") and rows()[1].state == "working", "the outcome")
                show_phone(shown)
                self.show_agents(rows()[1:2])

    def build(self, root: str) -> Home:
        """Make the homes and the config under `root`, and return the main home."""
        _use_own_config(root, f"command:cat >> {shlex.quote(f'{root}/alarms')}")
        main, api, docs, web = (Home(f"{root}/{name}") for name in ("main", "api", "docs", "web"))
        for home in (main, api, docs, web):
            os.makedirs(home.state)
        config_file.add("homes", [main.path])
        for mate in ("api", "docs", "moved", "web"):
            files.write(main.file(f"{mate}.meta"), f"kind=secondmate\nhome={root}/{mate}\n")
        files.write(main.file("gpu.meta"), "kind=secondmate\nhome=/srv/gpu\nremote_host=gpu-box\n")
        for home, task in ((main, "fix-login"), (api, "add-endpoint"), (web, "new-theme")):
            files.write(home.file(f"{task}.meta"), "kind=ship\n")
            files.write(home.file(f"{task}.status"), "working: on it\n")
        for home in (api, web):
            agent = proc.read(self.start(["sleep", "600"]).pid)
            assert agent
            session.claim(home, agent)
        for home in (main, web):  # their watchers stopped an hour ago
            files.write(home.file(BEACON), "")
            os.utime(home.file(BEACON), (time.time() - 3600,) * 2)
        self.start([*units.own_command(), "watch", "--home", api.path])
        _wait(lambda: os.path.exists(api.file(BEACON)), "the healthy home's watcher")
        return main

    def guard(self, root: str, main: Home) -> None:
        """Run a real pass, and wait for the watcher that it starts."""
        try:
            machine.manager_properties()
        except GuardianError as error:
            self.say(f"   No user manager can be used ({error}).")
            self.say("   So the demo supervises that watcher itself, through arm_launcher.")
            files.write(f"{root}/launcher", '#!/bin/sh\nprintf %s "$3" > "$0.request"\n', 0o700)
            os.environ["FM_GUARDIAN_ARM_LAUNCHER"] = f"{root}/launcher"
            run_pass(load(), None)
            self.start([files.read_text(f"{root}/launcher.request")])
            place = "as a child of the demo"
        else:
            self.cleanup.callback(systemd.stop, units.fleet_unit(main.path))
            run_pass(load(), None)
            place = f"in the transient unit {units.fleet_unit(main.path)}"
        _wait(lambda: locks.holder(main.file(WATCH_LOCK)) is not None, "the watcher")
        self.say(f"   The pass is over, and the watcher still runs {place}.")

    def start(self, argv: list[str]) -> Child:
        child = Child(argv)
        self.cleanup.callback(child.finish)
        return child


def _use_own_config(root: str, channel: str) -> None:
    """From now on, use a config, store and log under `root`, and send alarms to that channel alone."""
    for name in [name for name in os.environ if name.startswith("FM_")]:
        del os.environ[name]
    os.environ["FM_GUARDIAN_CONFIG"] = f"{root}/config.toml"
    os.environ["FM_GUARDIAN_STATE_DIR"] = f"{root}/store"
    os.environ["FM_GUARDIAN_LOG"] = f"{root}/log"
    config_file.add("alarms.channels", [channel])


def _wait(done: Callable[[], bool], what: str) -> None:
    if not poll_until(done, _TIMEOUT, interval=0.05):
        raise GuardianError(f"the demo waited {_TIMEOUT}s for {what}", "Run `fm-guardian doctor`.")

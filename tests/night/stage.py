"""The installed guardian and its twelve homes, with stand-ins for their workers and sessions."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
import tomllib
from pathlib import Path

import tomli_w

from fm_guardian.home import locks, queue
from fm_guardian.home.layout import Home
from fm_guardian.host import files, proc
from tests.night import checkouts
from tests.support.fleet import add_mate
from tests.support.monitoring import ignoring_others
from tests.support.stand_in_agent import StandIn
from tests.support.world import Manager, age, is_running, report, wait_for

AWAY = ("away-1", "away-2")  # main homes in away mode, whose agents are in tmux over a shell
MATES = ("mate-1", "mate-2", "mate-3")  # secondmates of away-1, relaunched into tmux
SOLO = ("solo-1", "solo-2", "tiny")  # main homes whose sessions are outside tmux; the last has a small disk
CALM = ("calm-1", "calm-2")  # no fault is aimed at these
PLAIN = (*AWAY, *MATES, *SOLO, *CALM)
CHECKOUTS = tuple(checkouts.FORMS)  # main homes whose sessions are outside tmux
NAMES = (*PLAIN, *CHECKOUTS)
SERVER = ("-L", "homes")

SETTINGS = {
    "guardian": {"interval": 4, "grace": 12, "confirm": 1, "wedge_after": 10, "relaunch_interval": 2},
    "agents": {"watch": "all", "restore": True, "auto_continue": True, "continue_after": 2, "ask_after": 2},
    "alarms": {"retry_after": 1, "remind_after": 6, "timeout": 4, "group_wait": 0.5, "group_interval": 2},
    "watcher": {"poll": 2},
    "away": {"batch": 0, "max_defer": 8, "tick": 1, "confirm_wait": 0.2},
}
_NEW_USER, _NEW_MOUNTS = 0x10000000, 0x20000
_LIBC = ctypes.CDLL(None, use_errno=True)


def allow_mounts():
    """Enter namespaces of our own, as the same user. Call it before any thread starts."""
    uid, gid = os.getuid(), os.getgid()
    assert _LIBC.unshare(_NEW_USER | _NEW_MOUNTS) == 0, "this needs unprivileged user namespaces"
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        Path(f"/proc/self/{name}").write_text(text)


class ChildManager(Manager):
    """In a scope, so that it is our child and sees our small disks."""

    def launch(self, command):
        self.unit = f"{self.world.root.name}-{time.time_ns()}.scope"
        scope = (
            "systemd-run",
            "--user",
            "-q",
            "--scope",
            "--collect",
            f"--unit={self.unit}",
            "-pDelegate=yes",
        )
        self.process = subprocess.Popen([*scope, *command], env=self.world.outer)

    def stop(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        super().stop()
        self.process.wait(60)


class Stage:
    def __init__(self, world, phone, rng, unit_environment="", *, with_homes=True):
        self.world, self.phone, self.rng = world, phone, rng
        self.names = NAMES if with_homes else ()
        self.store = world.user / ".local/state/fm-guardian"
        for disk in (self.store, world.root / "tiny"):
            disk.mkdir(parents=True)
            assert _LIBC.mount(b"none", bytes(disk), b"tmpfs", 0, b"size=8m") == 0
        self.checkouts = {form: checkouts.Checkout(world, form) for form in CHECKOUTS if with_homes}
        self.homes = {name: world.home(name, ["work"]) for name in PLAIN}
        self.homes |= {form: checkout.home for form, checkout in self.checkouts.items()}
        self.agents, self.every_agent = {}, []
        self.events = {name: [] for name in NAMES}  # what workers reported
        self.handled = {name: [] for name in NAMES}  # the payloads that sessions read
        self.talked_at, self.drafting = 0, set()

        agent = f"echo \\$\\$ >state/.lock; exec {StandIn(world).command}"
        start = f'exec tmux {" ".join(SERVER)} -u new-session -d -c "$1" "{agent}"'
        self.start_mate = world.script("start-mate", start)
        for name in MATES:
            add_mate(world, self.homes[AWAY[0]], self.homes[name])
        self.config = {name: dict(values) for name, values in SETTINGS.items()}
        self.config["homes"] = [str(self.homes[name]) for name in self.names if name not in MATES]
        self.config["guardian"] |= {"relaunch_cmd": str(self.start_mate)}
        self.config["agents"] |= tomllib.loads(ignoring_others(world))
        self.configure("alarms", channels=[phone.answering_url])
        quick = "".join(f"{name}={value}\n" for name, value in checkouts.QUICK.items())
        (world.config.parent / "environment").write_text(quick + unit_environment)
        world.manager = ChildManager(world)
        world.manager.start()
        for name in self.names:
            self.start_session(name)
        for name, checkout in self.checkouts.items():
            checkout.start(lambda name=name: self.session(name), self.handled[name])
        self.closing, self.sessions = threading.Event(), threading.Thread(target=self.attend, daemon=True)
        self.sessions.start()
        world.fm("install")
        for name in self.agents:
            self.go_away(name)

    def configure(self, section, *, in_place=True, **values):
        self.config[section] |= values
        write = self.world.configure if in_place else lambda text: files.write(str(self.world.config), text)
        write(tomli_w.dumps(self.config))

    def close(self):
        self.closing.set()
        self.sessions.join(60)
        for checkout in self.checkouts.values():
            checkout.close()
        for disk in (self.store, self.homes["tiny"]):
            _LIBC.umount2(bytes(disk), 2)  # detach

    def start_session(self, name):
        home = self.homes[name]
        if name in MATES:
            self.world.run(self.start_mate, home)
            wait_for(lambda: self.session(name), f"{name}'s session")
        elif name in AWAY:
            agent = self.agents[name] = StandIn(self.world)
            # When the agent dies, a shell is left whose prompt looks just like the agent's.
            shell = f"{agent.command}; stty sane; PS1='❯ ' PROMPT_COMMAND='history -a' exec bash --norc"
            start = (*SERVER, "-u", "new-session", "-dP", "-F#{pane_id}", "-x100", "-y30", "-c", home)
            agent.pane = self.world.tmux(*start, f"-eHISTFILE={self.world.root}/typed-into-a-shell", shell)
            agent.wait_ready()
            (home / "state/.lock").write_text(f"{agent.pid}\n")
            self.every_agent.append(agent)
        else:
            self.world.session(home)
        if name in CALM:  # as a forward step of the clock leaves it
            age(home / "state/.lock", 86400)

    def go_away(self, name):
        server = {"TMUX": self.world.tmux(*SERVER, "display", "-p", "#{socket_path},0,0")}
        self.world.fm(
            "away", "on", "--home", self.homes[name], "--target", self.agents[name].pane, env=server
        )

    def session(self, name):
        """The running process behind the home's lock."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            pid = int((self.homes[name] / "state/.lock").read_text())
            return proc.read(pid) if is_running(pid) else None

    def facts(self, name):
        """What is so in a home, of all that a message can say is wrong with it."""
        session, home = self.session(name), self.homes[name]
        beat = home / "state/.last-watcher-beat"
        return {
            "gone": not session,
            "stopped": bool(session) and session.state == "T",
            "full": (home / "ballast").exists(),
            "draft": name in self.drafting,
            "lapsed": time.time() - (files.mtime(str(beat)) or 0) > SETTINGS["guardian"]["grace"] - 1,
        }

    def holder(self, name, lock):
        found = locks.holder(str(self.homes[name] / "state" / lock))
        return found and found.process

    def signal(self, process, number=signal.SIGKILL):
        proc.send_signal(process, number)
        if number == signal.SIGKILL:
            wait_for(lambda: not is_running(process.pid), "a killed process to end")

    def say(self, name):
        """A worker reports something that matters, and at once carries on."""
        mark = f"event-{sum(map(len, self.events.values()))}-end"
        verb = self.rng.choice(("done", "failed", "needs-decision"))
        with contextlib.suppress(OSError):  # on a full disk the worker's own write fails
            report(self.homes[name], "work", f"{verb}: {mark}\nworking: carrying on")
            self.events[name].append(mark)

    def talk(self):
        """A worker reports, a few times a second."""
        if time.monotonic() - self.talked_at >= 0.3:
            self.talked_at = time.monotonic()
            self.say(self.rng.choice(NAMES))

    def attend(self):
        """The sessions handle their wakes. In a thread, or a slow operator would make them look stuck."""
        while not self.closing.wait(0.3):
            for name in (*MATES, *SOLO, *CALM):
                with contextlib.suppress(OSError):
                    session, home = self.session(name), Home(str(self.homes[name]))
                    if session and session.state != "T" and (wakes := queue.read(home)):
                        self.handled[name] += [wake.payload for wake in wakes]
                        queue.ack(home, wakes[-1].seq)

    def wait(self, condition, seconds, *, talking=False):
        """Let the fleet live until the condition holds. False if it never did."""
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            if talking:
                self.talk()
            time.sleep(0.1)
        return True

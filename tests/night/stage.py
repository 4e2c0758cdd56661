"""Twelve homes under the installed guardian, with stand-ins for their workers, sessions and operator."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

from fm_guardian.home import locks, queue
from fm_guardian.home.layout import Home
from fm_guardian.host import proc
from tests.night import checkouts
from tests.support.fleet import add_mate, configure
from tests.support.stand_in_agent import StandIn
from tests.support.world import Manager, age, is_running, report, wait_for

AWAY = ("away-1", "away-2")  # main homes in away mode, whose agents are in tmux over a shell
MATES = ("mate-1", "mate-2", "mate-3")  # secondmates of away-1, relaunched into tmux
SOLO = ("solo-1", "solo-2", "tiny")  # main homes whose sessions are outside tmux; the last has a small disk
CALM = ("calm-1", "calm-2")  # no fault is aimed at these
PLAIN = (*AWAY, *MATES, *SOLO, *CALM)
CHECKOUTS = tuple(checkouts.FORMS)  # main homes whose sessions are outside tmux
NAMES = (*PLAIN, *CHECKOUTS)

SETTINGS = {
    "guardian": {"interval": 1, "grace": 12, "confirm": 1, "wedge_after": 10, "relaunch_interval": 2},
    "alarms": {"retry_after": 1, "remind_after": 4, "timeout": 4},
    "watcher": {"poll": 1},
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
    def __init__(self, world, phone, rng, unit_environment=""):
        self.world, self.phone, self.rng = world, phone, rng
        self.store = world.root / "store"
        for disk in (self.store, world.root / "tiny"):
            disk.mkdir()
            assert _LIBC.mount(b"none", bytes(disk), b"tmpfs", 0, b"size=8m") == 0
        self.checkouts = {form: checkouts.Checkout(world, form) for form in CHECKOUTS}
        self.homes = {name: world.home(name, ["work"]) for name in PLAIN}
        self.homes |= {form: checkout.home for form, checkout in self.checkouts.items()}
        self.agents, self.every_agent = {}, []
        self.events = {name: [] for name in NAMES}  # what workers reported
        self.handled = {name: [] for name in NAMES}  # the payloads that sessions read
        self.hushed = set()  # homes whose workers say nothing for now
        self.talked_at = 0

        agent = f"echo \\$\\$ >state/.lock; exec {StandIn(world).command}"
        self.start_mate = world.script("start-mate", f'exec tmux -u new-session -d -c "$1" "{agent}"')
        for name in MATES:
            add_mate(world, self.homes[AWAY[0]], self.homes[name])
        own = {"guardian": {"relaunch_cmd": str(self.start_mate), "state_dir": str(self.store)}}
        own["alarms"] = {"channels": [phone.url]}
        sections = {name: values | own.get(name, {}) for name, values in SETTINGS.items()}
        configure(world, [self.homes[name] for name in NAMES if name not in MATES], **sections)
        quick = "".join(f"{name}={value}\n" for name, value in checkouts.QUICK.items())
        (world.config.parent / "environment").write_text(quick + unit_environment)
        world.manager = ChildManager(world)
        world.manager.start()
        for name in NAMES:
            self.start_session(name)
        for name, checkout in self.checkouts.items():
            checkout.start(lambda name=name: self.session(name), self.handled[name])
        self.closing, self.sessions = threading.Event(), threading.Thread(target=self.attend, daemon=True)
        self.sessions.start()
        world.fm("install")
        for name in AWAY:
            self.go_away(name)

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
            start = ("-u", "new-session", "-dP", "-F#{pane_id}", "-x100", "-y30", "-c", home)
            agent.pane = self.world.tmux(*start, f"-eHISTFILE={self.world.root}/typed-into-a-shell", shell)
            agent.wait_ready()
            (home / "state/.lock").write_text(f"{agent.pid}\n")
            self.every_agent.append(agent)
        else:
            self.world.session(home)
        if name in CALM:  # as a forward step of the clock leaves it
            age(home / "state/.lock", 86400)

    def go_away(self, name):
        self.world.fm("away", "on", "--home", self.homes[name], "--target", self.agents[name].pane)

    def session(self, name):
        """The running process behind the home's lock."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            pid = int((self.homes[name] / "state/.lock").read_text())
            return proc.read(pid) if is_running(pid) else None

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
            if (name := self.rng.choice(NAMES)) not in self.hushed:
                self.say(name)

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

"""A throwaway user for a test or a benchmark: homes, processes, tmux and systemd, all of them real."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

PROJECT = Path(__file__).resolve().parents[2]
COMMAND = str(Path(sys.executable).with_name("fm-guardian"))


def wait_for(condition, what="", timeout=60):
    """The first true value of `condition()`. A file that is not there yet counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        used = _cpu_used()
        with contextlib.suppress(FileNotFoundError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        # A condition that runs a program would otherwise take a whole core from what it waits for.
        time.sleep(min(0.4, max(0.03, 3 * (_cpu_used() - used))))


def _cpu_used():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime


def in_unit(function, *arguments, **options):
    """Call product code as a process that systemd started would."""
    with mock.patch("fm_guardian.host.units._in_unit", True):
        return function(*arguments, **options)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def age(path, seconds):
    """Create the file if need be, and date it `seconds` ago."""
    path.touch()
    os.utime(path, (time.time() - seconds,) * 2)


def queued(home):
    """The rows of a home's queue, as [epoch, seq, kind, key, payload]."""
    path = home / "state/.wake-queue"
    return [row.split("\t") for row in path.read_text().split("\n")[:-1]] if path.exists() else []


def report(home, task, line):
    with open(home / f"state/{task}.status", "a") as file:
        file.write(line + "\n")


class World:
    """While it is entered, `os.environ` is this user's, so the code under test and its children agree."""

    def __enter__(self):
        self.outer = dict(os.environ)
        self.root = Path(tempfile.mkdtemp(prefix="fmg")).resolve()  # short: sockets live under it
        self.user, self.run_dir, self.bin = self.root / "user", self.root / "run", self.root / "bin"
        for folder in (self.user, self.run_dir, self.bin):
            folder.mkdir(mode=0o700)
        self.config = self.user / ".config/fm-guardian/config.toml"
        self.log_file = self.user / ".local/state/fm-liveness-guardian.log"
        self.processes, self.manager = [], None
        self.held = contextlib.ExitStack()  # closed once its processes have ended
        os.environ.clear()
        os.environ.update(
            HOME=str(self.user),
            XDG_RUNTIME_DIR=str(self.run_dir),
            TMUX_TMPDIR=str(self.run_dir),
            PATH=f"{self.bin}:{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            LANG="C.UTF-8",
            SHELL="/bin/bash",
            # No test may reach the machine's own logind.
            DBUS_SYSTEM_BUS_ADDRESS=f"unix:path={self.run_dir}/no-system-bus",
        )
        self.script("sudo", "exit 1")
        return self

    def __exit__(self, *_):
        try:
            for process in self.processes:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait(30)
            for socket in self.run_dir.glob("tmux-*/*"):
                subprocess.run(["tmux", "-S", socket, "kill-server"], capture_output=True, timeout=30)
            if self.manager:
                self.manager.stop()
            subprocess.run(["chmod", "-R", "u+rwX", self.root], capture_output=True, timeout=60)
            shutil.rmtree(self.root, ignore_errors=True)
        finally:
            self.held.close()
            os.environ.clear()
            os.environ.update(self.outer)

    def home(self, name="main", tasks=(), **fields):
        """A plain home, with a record holding `fields` for each task."""
        home = self.root / name
        (home / "state").mkdir(parents=True)
        for task in tasks:
            self.task(home, task, **fields)
        return home

    def task(self, home, task, /, **fields):
        (home / f"state/{task}.meta").write_text("".join(f"{key}={value}\n" for key, value in fields.items()))

    def checkout(self, source, name="main"):
        """A home that is a git clone of the firstmate tree at `source`."""
        home = self.root / name
        shutil.copytree(source, home, symlinks=True, ignore=shutil.ignore_patterns(".git", "state", "tests"))
        git = ["git", "-C", home, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "tree"]):
            subprocess.run([*git, *words], check=True, timeout=120)
        for folder in ("state", "data", "config", "projects"):
            (home / folder).mkdir(exist_ok=True)
        return home

    def configure(self, text):
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.config.write_text(text)
        self.config.chmod(0o600)

    def script(self, name, body):
        """A bash program on this user's PATH."""
        path = self.bin / name
        path.write_text(f"#!/bin/bash\n{body}\n")
        path.chmod(0o755)
        return path

    def spawn(self, *argv, env=None, own_group=True, **options):
        """A process in a group of its own, ended with the world."""
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(
            list(map(str, argv)), env=os.environ | (env or {}), start_new_session=own_group, **options
        )
        self.processes.append(process)
        return process

    def agent_program(self, harness="claude"):
        """`sleep` under an agent's name."""
        path = self.root / "agents" / harness
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            shutil.copy(shutil.which("sleep"), path)
        return path

    def session(self, home, harness="claude"):
        """A stand-in supervising agent that holds the home's lock."""
        process = self.spawn(self.agent_program(harness), "86400", cwd=home)
        (home / "state/.lock").write_text(f"{process.pid}\n")
        return process

    def run(self, *argv, env=None, code=0, timeout=120, **options):
        """Run a program and check its exit code, unless `code` is None."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            list(map(str, argv)),
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )
        assert code in (None, done.returncode), f"{argv} exited {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def fm(self, *arguments, **options):
        """Run `fm-guardian`, as a user would."""
        done = self.run(COMMAND, *arguments, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def fm_json(self, *arguments, **options):
        return json.loads(self.fm(*arguments, "--json", **options).stdout)

    def tmux(self, *arguments, **options):
        """tmux on this user's private socket, which TMUX_TMPDIR selects."""
        return self.run("tmux", "-f", "/dev/null", *arguments, **options).stdout.rstrip("\n")

    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def start_manager(self):
        self.manager = Manager(self)
        self.manager.start()
        return self.manager


class Manager:
    """A user manager nested in a delegated unit of the caller's own (see `tests/bin/with-manager`)."""

    def __init__(self, world):
        self.world, self.unit = world, f"{world.root.name}-manager.service"

    def _outer(self, *argv, check=True):
        done = subprocess.run(argv, env=self.world.outer, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 or not check, (
            f"{done.stderr}Run the tests through tests/bin/with-manager."
        )
        return done.stdout

    def start(self):
        inherited = ("HOME", "XDG_RUNTIME_DIR", "TMUX_TMPDIR", "LANG", "DBUS_SYSTEM_BUS_ADDRESS")
        self.launch(
            [
                "env",
                "-i",
                *(f"{name}={os.environ[name]}" for name in inherited),
                "/usr/lib/systemd/systemd",
                "--user",
            ]
        )
        ask = ("busctl", "--user", "status", "org.freedesktop.systemd1")
        wait_for(lambda: (self.world.run_dir / "systemd/private").exists(), "the manager's socket")
        wait_for(lambda: self.ctl("start", "dbus.service", code=None).returncode == 0, "the bus")
        wait_for(lambda: self.world.run(*ask, code=None).returncode == 0, "the manager on its bus")

    def launch(self, command):
        options = ("-pDelegate=yes", "-pTimeoutStopSec=10", "-pKillMode=mixed")
        self._outer("systemd-run", "--user", "--collect", f"--unit={self.unit}", *options, *command)

    def stop(self):
        self._outer("systemctl", "--user", "stop", self.unit, check=False)

    def ctl(self, *arguments, **options):
        return self.world.run("systemctl", "--user", *arguments, **options)

    def show(self, unit, name):
        return self.ctl("show", "--value", "-p", name, unit).stdout.strip()

    def active(self, pattern):
        """The names of the active units that match."""
        rows = self.ctl("list-units", "--plain", "--no-legend", "--state=active", pattern).stdout
        return [row.split()[0] for row in rows.splitlines()]

    def journal(self):
        """Every entry from this manager and its units."""
        rows = self._outer("journalctl", "--user", "-u", self.unit, "-o", "json", "--all", "--no-pager")
        return [json.loads(row) for row in rows.splitlines()]

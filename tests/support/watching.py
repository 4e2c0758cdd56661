"""Running the real watcher in a `World`."""

import json
import os
import re
import signal
import subprocess

from tests.support.world import COMMAND, queued, report, wait_for

QUICK = {"FM_POLL": "0.1", "FM_CHECK_INTERVAL": "0.1", "FM_WEDGE_ALARM_EXEC": "discard"}


def holder(home):
    return int((home / "state/.watch.lock/pid").read_text())


def launch(world, home, *flags, **env):
    env = QUICK | {name: str(value) for name, value in env.items()}
    return world.spawn(COMMAND, "watch", "--home", home, *flags, env=env, stderr=subprocess.PIPE, text=True)


def start(world, home, **env):
    process = launch(world, home, **env)
    wait_for(lambda: process.poll() is not None or holder(home) == process.pid, "the watcher's lock")
    assert process.poll() is None, process.stderr.read()
    return process


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0, process.stderr.read()


def payloads(home, containing=""):
    """What was queued, less the rows that `settle` caused."""
    return [row[4] for row in queued(home) if containing in row[4] and "zz-sentinel" not in row[4]]


def wait_row(home, containing, count=1):
    wait_for(lambda: len(payloads(home, containing)) >= count, f"{count} wake(s) with {containing!r}")
    return payloads(home, containing)


def settle(home, rounds=2):
    """Returns once the watcher has read everything written so far, so that an absence can be asserted."""
    for _ in range(rounds):
        tag = os.urandom(6).hex()
        report(home, "zz-sentinel", f"done: {tag}")
        wait_for(lambda tag=tag: any(tag in row[4] for row in queued(home)), "the sentinel's wake")


def beats(home, count):
    """Returns after that many more beats, which come a little faster than polls."""
    beacon = home / "state/.last-watcher-beat"
    for _ in range(count):
        before = wait_for(lambda: beacon.stat().st_mtime_ns)
        wait_for(lambda before=before: beacon.stat().st_mtime_ns != before, "a beat")


def wake_and_drain(world, home):
    """As a checkout's session would: run its watcher until a wake, drain and acknowledge. Gives the wake."""
    env, drain = {"FM_HOME": home, "FM_POLL": 1, "FM_SIGNAL_GRACE": 1}, home / "bin/fm-wake-drain.sh"
    said = world.run(home / "bin/fm-watch.sh", env=env).stdout
    asked = re.search(r"--ack-through \d+ --recovery-generation \S+", world.run(drain, env=env).stderr)
    world.run(drain, *asked[0].split(), env=env)
    assert not queued(home)
    return said


def remembered(home, task):
    return json.loads((home / f"state/.fm-guardian-watcher/{task}.json").read_text())


def replace(path, text):
    path.with_name(".new").write_text(text)
    path.with_name(".new").rename(path)


class Probe:
    """A registered check whose output the test sets, and which counts its runs."""

    def __init__(self, world, home, name="ci", text="", body='cat "$0"'):
        self.state, self.log = world.root / f"{name}.state", world.root / f"{name}.state.runs"
        self.state.write_text(text)
        self.log.touch()
        command = ("sh", "-c", f'echo >> "$0.runs"; {body}', self.state)
        world.fm("check", "add", name, "--home", home, "--", *command, cwd=world.root)

    def set(self, text):
        replace(self.state, text)

    def runs(self):
        return self.log.stat().st_size

    def wait_runs(self, count=3):
        """A run begins only once the one before it is recorded."""
        goal = self.runs() + count
        wait_for(lambda: self.runs() >= goal, "the check's runs")

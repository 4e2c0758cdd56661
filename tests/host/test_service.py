"""The service loop."""

import errno
import os
import signal
import sys
import threading

import pytest

from fm_guardian.host import service as loop
from fm_guardian.host.file_changes import Change, FileChanges
from fm_guardian.host.service import NEVER, Service
from tests.support.world import wait_for


def test_a_failing_source_is_retried_and_holds_no_other_up(monkeypatch):
    monkeypatch.setattr(loop, "RETRY_AFTER", 0.01)
    service, steps = Service(), []

    def fails_twice():
        steps.append("failing")
        if steps.count("failing") < 3:
            raise OSError(errno.ENOSPC, "full")
        return NEVER

    failing = service.add(fails_twice)
    service.add(lambda: steps.append(failing.error.strerror) or NEVER)
    service.run(until=lambda: steps.count("failing") == 3)
    assert (steps, failing.error) == (["failing", "full", "failing", "failing"], None)


def test_the_loop_goes_on_beside_a_job_and_its_source_is_woken_by_its_end():
    service, release, seen = Service(), threading.Event(), []
    waiting = service.add(lambda: seen.append(job.done) or NEVER)
    job = service.run_in_thread(lambda: release.wait(60) and 1 / 0, waiting)
    service.add(lambda: release.set() or NEVER)
    service.run(until=lambda: len(seen) == 2)
    assert seen == [False, True]
    with pytest.raises(ZeroDivisionError):
        job.result()


def test_a_change_in_a_folder_reaches_its_listener_until_it_unwatches(tmp_path):
    service, kept, dropped = Service(), [], []
    changes = FileChanges(service)
    assert not changes.watch(f"{tmp_path}/none", kept.append) and "No such file" in changes.problem
    for heard in (kept, dropped):
        changes.watch(str(tmp_path), lambda change, heard=heard: heard.append(change))
    changes.unwatch(changes._listeners[1][1])
    (tmp_path / "a").mkdir()
    (tmp_path / "a").rmdir()
    assert service.wait_for(lambda: len(kept) == 2, 60)
    changes.close()
    assert (kept, dropped) == ([Change("a"), Change("a", deleted=True)], [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_ends_the_loop_in_order(world, number):
    code = """
import pathlib, signal, sys
from fm_guardian.host.service import Service
signal.signal(signal.SIGINT, signal.SIG_DFL)
service = Service()
service.stop_on_signals()
pathlib.Path(sys.argv[1]).touch()
service.run()
sys.exit(service.stop_signal)"""
    process = world.spawn(sys.executable, "-c", code, world.root / "up")
    wait_for((world.root / "up").exists)
    os.kill(process.pid, number)
    assert process.wait(60) == number


def test_a_signal_during_pythons_teardown_leaves_the_exit_code_alone(world):
    code = """
import os, signal
from fm_guardian.host.service import Service
class Late:
    def __del__(self, kill=os.kill, pid=os.getpid(), number=signal.SIGTERM):
        kill(pid, number)
late = Late()
Service().stop_on_signals()"""
    assert world.spawn(sys.executable, "-c", code).wait(60) == 0


def test_a_job_past_its_limit_starves_the_watchdog(world, manager):
    pytest.importorskip("pystemd")
    code = """
import time
from fm_guardian.host.service import Service
service = Service()
service.run_in_thread(lambda: time.sleep(600), limit=0)
service.run()"""
    options = ("--user", "--wait", "-pType=notify", "-pWatchdogSec=1", "-pLimitCORE=0")
    assert "watchdog" in world.run("systemd-run", *options, sys.executable, "-c", code, code=None).stderr

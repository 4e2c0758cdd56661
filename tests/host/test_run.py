import os
import signal
import sys

import pytest

from fm_guardian.host import files
from fm_guardian.host.run import Child, run
from fm_guardian.host.text import format_duration, printable
from tests.support.world import is_running, wait_for


def test_a_deadline_ends_the_whole_group_even_if_it_ignores_term():
    result = run(["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"], timeout=2)
    assert (result.timed_out, result.code) == (True, 124)
    wait_for(lambda: not is_running(int(result.text)))


def test_a_daemon_that_keeps_the_pipes_does_not_hold_us():
    result = run(["sh", "-c", "sleep 600 & echo $!"], timeout=200, kill_leftovers=True)
    assert result.ok
    wait_for(lambda: not is_running(int(result.text)))


def test_output_is_bounded_and_unread_input_does_not_block():
    result = run(["head", "-c", "5000000", "/dev/zero"], timeout=60, limit=10, stdin=b"x" * 1_000_000)
    assert (result.ok, result.stdout, result.truncated) == (True, bytes(10), True)


def test_a_missing_program_is_a_result_that_does_not_name_it():
    assert run(["/no/SECRET"], timeout=5).complaint == "could not be started (No such file or directory)"


def test_a_fifo_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="not a regular file"):
        files.read_bytes(f"{tmp_path}/fifo")


def test_text_is_made_inert():
    assert printable("a\x1b[31m\tb\n\x9b\u202e\udcffé") == "a?[31m b ???é"
    assert printable("x" * 50, 5) == "xxxx…"


def test_spans():
    assert [format_duration(s) for s in (-1, 119, 120, 3600, 3900, 93600)] == [
        "0s",
        "119s",
        "2m",
        "1h",
        "1h 5m",
        "1d 2h",
    ]


STARTS_A_SERVER = "setsid sleep 600 & echo $! >$0/server; sleep 600 & echo $! >$0/job; wait"


def test_our_death_ends_a_childs_group_but_not_a_server_that_it_started(world):
    code = "import sys; from fm_guardian.host.run import run; run(sys.argv[1:], timeout=600)"
    parent = world.spawn(sys.executable, "-c", code, "sh", "-c", STARTS_A_SERVER, world.root)
    server, job = (int(wait_for((world.root / name).read_text)) for name in ("server", "job"))
    wait_for(lambda: os.getsid(server) == server, "the server to leave the group")
    parent.kill()
    wait_for(lambda: not is_running(job), "the group to end")
    assert is_running(server)
    os.kill(server, signal.SIGKILL)


def test_what_a_finished_program_left_running_outlives_us(world):
    code = "import sys; from fm_guardian.host.run import run; print(run(sys.argv[1:], timeout=60).text)"
    left = int(world.run(sys.executable, "-c", code, "sh", "-c", "sleep 600 & echo $!").stdout)
    assert is_running(left)
    os.kill(left, signal.SIGKILL)


def test_a_program_runs_on_a_python_without_pidfd_and_memfd(monkeypatch):
    monkeypatch.delattr(os, "pidfd_open")
    monkeypatch.delattr(os, "memfd_create")
    monkeypatch.delattr(signal, "pidfd_send_signal")
    assert run(["cat"], timeout=60, stdin=b"in").text == "in"
    child = Child(["sleep", "600"])
    child.terminate()
    assert child.poll(60) and child.finish().code == -signal.SIGTERM

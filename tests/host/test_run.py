import os

import pytest

from fm_guardian.host import files
from fm_guardian.host.run import run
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

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from fm_guardian.home import log_follower
from fm_guardian.homes import open_home
from fm_guardian.settings import load
from fm_guardian.watcher import signals
from fm_guardian.watcher.status_watch import heartbeat_wait
from fm_guardian.watcher.wake_writer import TaskRecords, WakeWriter
from tests.support.watching import beats, payloads, remembered, replace, settle, start, stop, wait_row
from tests.support.world import queued, report, wait_for

SILENT = "nothing reported"


@pytest.fixture
def home(world):
    return world.home(tasks=["t"])


def end_turn(home, task="t"):
    """End a turn, and wait until the watcher has dealt with it."""
    marker = home / f"state/{task}.turn-ended"
    marker.touch()
    wait_for(lambda: remembered(home, task)["turn"] == marker.stat().st_mtime_ns, "the turn's end")


def test_every_line_is_judged_also_those_from_before_the_start(world, home):
    for line in ("working: a", "needs-decision [key=k]: b", "working: c", "done: d", "done: d", "note: e"):
        report(home, "t", line)
    watcher = start(world, home)
    settle(home)
    stop(watcher)
    start(world, home, FM_HEARTBEAT="0.05")
    settle(home)
    lines = ["needs-decision [key=k]: b", "done: d", "done: d"]
    assert payloads(home) == [f"signal: t.status: {line}" for line in lines]
    assert len({row[3] for row in queued(home)}) == len(queued(home))


def test_inotify_needs_no_poll(world, home):
    start(world, home, FM_POLL="1h", FM_CHECK_INTERVAL="1h")
    settle(home)
    report(home, "new", "failed: x")
    assert wait_row(home, "failed") == ["signal: new.status: failed: x"]


def test_the_poll_finds_what_inotify_cannot_see(world, home):
    elsewhere = world.root / "elsewhere"
    elsewhere.touch()
    for task in ("t", "no-record"):
        (home / f"state/{task}.status").symlink_to(elsewhere)
    start(world, home)
    settle(home)
    elsewhere.write_text("done: x\n")
    assert len(wait_row(home, "done: x", 2)) == 2


def test_truncated_saved_and_recreated_logs(world, home):
    log = home / "state/t.status"
    start(world, home)
    report(home, "t", "blocked: a long first line")
    settle(home)
    log.write_text("done: 1\n")
    settle(home)
    replace(log, "done: 1\nfailed: 2\n")
    settle(home)
    log.unlink()
    settle(home)
    log.write_text("done: 1\n")
    settle(home)
    assert [row.split(": ")[-1] for row in payloads(home)] == ["a long first line", "1", "2", "1"]


@pytest.mark.parametrize("begin_save", [lambda log: log.write_text(""), lambda log: log.rename(f"{log}~")])
def test_a_log_caught_half_way_through_a_save_repeats_nothing(home, begin_save, monkeypatch):
    log, now = home / "state/t.status", time.monotonic()
    monkeypatch.setattr(log_follower, "time", SimpleNamespace(monotonic=lambda: now))
    reader = signals.Signals(load(), open_home(home), TaskRecords(WakeWriter(open_home(home), 10)))
    log.write_text("blocked: 1\n")
    reader.read("t")
    begin_save(log)
    reader.read("t")
    log.write_text("blocked: 1\ndone: 2\n")
    reader.read("t")
    assert [row[-1] for row in payloads(home)] == ["1", "2"]

    begin_save(log)  # this time it stays empty, so the same words are news
    reader.read("t")
    [now] = reader.timers().values()
    reader.read("t")
    assert not reader.timers()
    log.write_text("blocked: 1\ndone: 2\n")
    reader.read("t")
    assert [row[-1] for row in payloads(home)] == ["1", "2", "1", "2"]


def test_a_line_that_never_gets_its_newline_wakes_once(world, home):
    watcher = start(world, home, FM_POLL="1h")
    (home / "state/t.status").write_text("done: no newline")
    wait_row(home, "no newline")
    stop(watcher)
    start(world, home, FM_HEARTBEAT="0.05")
    settle(home)
    report(home, "t", "\ndone: no newline")
    settle(home)
    assert payloads(home) == ["signal: t.status: done: no newline"] * 2


def test_a_report_that_runs_on_from_a_routine_line_wakes(world, home):
    start(world, home)
    (home / "state/t.status").write_text("working: no newline")
    settle(home)
    report(home, "t", "done: shipped")
    settle(home)
    assert payloads(home) == ["signal: t.status: done: shipped"]


def test_bad_logs_stop_nothing_and_reach_no_terminal_raw(world, home):
    state = home / "state"
    os.mkfifo(state / "fifo.status")
    (state / "folder.status").mkdir()
    (state / "loop.status").symlink_to("loop.status")
    (state / "bytes.status").write_bytes(b"done: \xff\xfe\0\x1b]0;title\x07\xc2\x9b2J\ttab\n")
    Path(os.fsdecode(bytes(state) + b"/odd \x1b\xff\n.status")).write_text("done: odd name\n")
    with open(state / "huge.status", "wb") as file:
        file.writelines([b"failed: ", *[b"x" * 1_000_000] * 100, b"\ndone: after the huge line\n"])
    watcher = start(world, home, FM_HEARTBEAT="0.05")
    wait_row(home, "after the huge line")
    beats(home, 3)
    assert len(payloads(home, "cannot be read")) == 3 and len(payloads(home)) == 7
    assert max(map(len, payloads(home))) < 2100
    assert world.fm("wake", "list", "--home", home).stdout.replace("\n", "").isprintable()
    assert all(row[3].isprintable() and row[4].isprintable() for row in queued(home))
    peak = int(Path(f"/proc/{watcher.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    assert peak < 60_000
    (state / "fifo.status").unlink()
    report(home, "fifo", "done: mended")
    wait_row(home, "mended")


def test_a_turn_that_ends_with_nothing_reported_is_surfaced(world, home):
    start(world, home, FM_SIGNAL_GRACE="0.2")
    report(home, "t", "working: on it")
    end_turn(home)
    assert payloads(home) == [
        f"signal: t.turn-ended: the turn ended with {SILENT} (last status: working: on it)"
    ]
    report(home, "t", "done: x")
    end_turn(home)
    assert len(payloads(home, SILENT)) == 1
    beats(home, 1)
    end_turn(home)  # a report stands for one turn
    assert len(payloads(home, SILENT)) == 2


def test_a_late_report_a_pause_and_a_secondmate_need_no_turn_wake(world, home):
    world.task(home, "mate", kind="secondmate")
    report(home, "waits", "paused: for CI")
    start(world, home, FM_SIGNAL_GRACE="1h")
    for task in ("mate", "waits", "waits"):
        beats(home, 1)
        end_turn(home, task)
    (home / "state/t.turn-ended").touch()
    beats(home, 2)
    report(home, "t", "done: late")
    wait_for(lambda: remembered(home, "t")["turn"])
    assert payloads(home) == ["signal: t.status: done: late"]


@pytest.mark.parametrize("begun", ["", "done: la"])
def test_a_report_that_is_only_begun_does_not_settle_a_turn(home, begun):
    log, marker = home / "state/t.status", home / "state/t.turn-ended"
    reader = signals.Signals(load(), open_home(home), TaskRecords(WakeWriter(open_home(home), 10)))
    marker.touch()
    os.utime(marker, (1, 1))
    log.write_text(begun)
    reader.read("t")
    assert "t" in reader.silent_since
    log.write_text("done: late\n")
    reader.read("t")
    assert not reader.silent_since and payloads(home) == ["signal: t.status: done: late"]
    assert not remembered(home, "t")["spoke"]  # so it does not stand for the next turn too


def test_a_silent_turn_survives_a_kill_during_its_grace(world, home):
    watcher = start(world, home, FM_SIGNAL_GRACE="1h")
    (home / "state/t.turn-ended").touch()
    settle(home)
    watcher.send_signal(signal.SIGKILL)
    watcher.wait()
    start(world, home, FM_SIGNAL_GRACE="0")
    wait_row(home, SILENT)


def test_the_heartbeat_finds_a_line_that_the_cursor_passed(world, home):
    report(home, "t", "shipped: x")
    watcher = start(world, home)
    settle(home)
    stop(watcher)
    assert payloads(home) == []
    start(world, home, FM_CAPTAIN_RE="shipped|done", FM_HEARTBEAT="0.05", FM_HEARTBEAT_MAX="0.1")
    wait_row(home, "shipped")
    beats(home, 5)
    assert payloads(home) == ["signal: t.status: shipped: x"]


def test_the_heartbeat_backs_off(world):
    assert [heartbeat_wait(streak, load()) for streak in (0, 1, 2, 4, 9999)] == [600, 1200, 2400, 7200, 7200]


@pytest.mark.parametrize("junk", ["", "[]", '{"cursor": ["x"]}', '{"cursor": 3}'])
def test_a_damaged_record_costs_a_repeat_and_no_more(world, home, junk):
    report(home, "t", "done: x")
    (home / "state/.fm-guardian-watcher").mkdir()
    (home / "state/.fm-guardian-watcher/t.json").write_text(junk)
    start(world, home)
    assert wait_row(home, "done: x")


def test_someone_elses_torn_row_gets_its_notice(world, home):
    (home / "state/.wake-queue").write_text("1\t1\tcheck\tk\thalf a pay")
    start(world, home)
    assert "half a pay" in wait_row(home, "damaged rows")[0]


def test_an_idle_poll_reads_and_starts_nothing_and_markers_retire(world, home):
    for number in range(2000):
        report(home, f"old{number}", "working: settled long ago " + "x" * 500)
    (home / "state/.seen-check-gone").write_text("x")
    (home / "state/.escalated-.babysit-gone.seen").write_text("MERGED")
    watcher, records = start(world, home, FM_CHECK_INTERVAL="1h"), home / "state/.fm-guardian-watcher"
    wait_for(lambda: len(list(records.glob("old*"))) == 2000)

    def bytes_read():
        return int(Path(f"/proc/{watcher.pid}/io").read_text().split()[1])

    def faults_of_children():
        return Path(f"/proc/{watcher.pid}/stat").read_text().rpartition(")")[2].split()[8]

    wait_for(
        lambda: (before := bytes_read(), beats(home, 5), bytes_read() - before < 500)[2], "a quiet spell"
    )
    before, children = bytes_read(), faults_of_children()
    beats(home, 10)
    assert bytes_read() - before < 1000 and faults_of_children() == children

    for log in (home / "state").glob("old*"):
        log.unlink()
    wait_for(lambda: not os.listdir(records), "the records to retire")
    assert not list((home / "state").glob("*gone*")) and payloads(home) == []


def test_a_line_in_a_long_log_costs_only_its_own_bytes(world, home):
    (home / "state/t.status").write_text("working: on\n" * 200_000 + "blocked: end\n")
    watcher = start(world, home)
    wait_row(home, "blocked: end")
    counter = Path(f"/proc/{watcher.pid}/io")
    before = int(counter.read_text().split()[1])
    report(home, "t", "done: x")
    wait_row(home, "done: x")
    assert int(counter.read_text().split()[1]) - before < 1_000_000  # of 2.4 MB, with room for late imports

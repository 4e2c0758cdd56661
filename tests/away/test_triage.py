"""What is escalated, and that it is escalated once."""

import os
import time

import pytest

from fm_guardian.away import buffer, intake, log, timers, triage
from fm_guardian.away.memory import Memory
from fm_guardian.away.pace import Pace
from fm_guardian.home.layout import Home
from fm_guardian.home.queue import Wake
from fm_guardian.settings.loading import resolve
from tests.support.stand_in_agent import StandIn
from tests.support.world import age, report

DEFAULTS = resolve({}, {})


class Desk:
    """An intake, without the loop around it."""

    def __init__(self, world, *, checkout=False):
        self.path, self.seq = world.home(), 0
        self.home = Home(str(self.path))
        if checkout:
            (self.path / "bin").mkdir()
            (self.path / "bin/fm-watch-arm.sh").touch()
        self.restart()

    def restart(self):
        self.intake = intake.Intake(DEFAULTS, self.home, Pace())

    def rows(self, *payloads):
        wakes = [Wake(1, self.seq + n, text.split(":")[0], "k", text) for n, text in enumerate(payloads, 1)]
        self.seq += len(wakes)
        self.intake.take(wakes)
        self.intake.read_logs()
        return wakes

    def scan(self):
        self.intake.scan()
        self.intake.read_logs()

    def items(self):
        return [item.removesuffix(" (catch-all scan)") for item in buffer.items(self.home)]


@pytest.mark.parametrize(
    ("payload", "checkout", "ruling"),
    [
        ("heartbeat", True, ("drop", "", ())),
        ("signal: /a b/state/x.status /a b/state/y.z.turn-ended", True, ("read", "", ("x", "y.z"))),
        ("needs-decision: /h/state/x.status", True, ("read", "", ("x",))),
        ("signal: x.status: done: see a/b.status", False, ("line", "done: see a/b.status", ("x.status",))),
        ("signal: x.turn-ended: silent", False, ("escalate", "x.turn-ended: silent", ())),
        ("stale: s:fm-x", True, ("stale", "s:fm-x", ())),
        ("stale: s:fm-x (paused 9s, awaiting)", True, ("stale", "s:fm-x", ())),
        (
            "stale: s:w (idle 9s, possible wedge, escalation 1)",
            True,
            ("escalate", "s:w (idle 9s, possible wedge, escalation 1)", ()),
        ),
        ("stale: s:w (x: idle 240s)", False, ("escalate", "stale: s:w (x: idle 240s)", ())),
        ("check: /x.check.sh: merged", True, ("escalate", "check: /x.check.sh: merged", ())),
        ("check: rearm-resurface", True, ("once", "check: rearm-resurface", ())),
        ("signal: ???", True, ("once", "unknown wake: signal: ???", ())),
        ("novel: thing", True, ("once", "unknown wake: novel: thing", ())),
    ],
)
def test_rulings(payload, checkout, ruling):
    assert triage.judge(payload, DEFAULTS, checkout=checkout) == ruling


def test_skipped_prefixes_are_dropped():
    settings = resolve({}, {"FM_INJECT_SKIP": "check: noisy||stale"})
    actions = [
        triage.judge(p, settings, checkout=True).action for p in ("check: noisy 1", "stale: w", "check: a")
    ]
    assert actions == ["drop", "drop", "escalate"]


@pytest.mark.parametrize("order", ["rs rs", "sr sr", "r r s", "s s rr", "rs sr"])
def test_a_line_is_escalated_once_for_each_time_it_is_written(world, order):
    desk, written = Desk(world), 0
    for steps in order.split():
        if written < 2:
            report(desk.path, "t", "failed: \x1b again")
            written += 1
        for step in steps:
            desk.rows("signal: t.status: failed: ? again") if step == "r" else desk.scan()
            desk.intake.settle(everything=True)
            desk.restart()
    assert desk.items() == ["t.status: failed: ? again"] * 2


def test_a_row_is_enough_when_its_log_is_gone_and_is_not_taken_twice(world):
    desk = Desk(world)
    wakes = desk.rows("signal: gone.status: done: x", "odd", "check: a")
    desk.restart()
    desk.intake.take(wakes)  # the ack never happened
    desk.rows("odd")
    assert desk.items() == ["gone.status: done: x", "unknown wake: odd", "check: a"]


@pytest.mark.parametrize("written", [0, 3, 9, 14])
def test_an_append_that_a_crash_cut_short_is_completed(world, written):
    desk = Desk(world)
    (desk.path / "state" / buffer.BUFFER).write_text("old\n")
    memory = Memory(desk.home)
    memory.owed = ["first", "second!"]
    memory.save()
    (desk.path / "state" / buffer.BUFFER).write_text("old\n" + "first\nsecond!\n"[:written])
    Memory(desk.home).commit()
    Memory(desk.home).commit()
    assert desk.items() == ["old", "first", "second!"]


def test_a_line_without_its_newline_is_judged_once(world):
    desk = Desk(world, checkout=True)
    path = desk.path / "state/t.status"
    path.write_text("done: whole")
    age(path, 5)
    desk.scan()
    desk.scan()
    report(desk.path, "t", "\nfailed: next")
    desk.scan()
    assert desk.items() == ["t.status: done: whole", "t.status: failed: next"]


def test_a_log_that_cannot_be_read_is_said_once(world):
    desk = Desk(world)
    os.mkfifo(desk.path / "state/t.status")
    desk.scan()
    desk.scan()
    (item,) = desk.items()
    assert item.startswith("t.status: failed: this log cannot be read")


def test_entry_raises_a_decision_that_firstmates_watcher_has_not_seen_yet(world):
    desk = Desk(world, checkout=True)
    for task in ("heard", "unheard"):
        report(desk.path, task, "needs-decision: which?\nworking: on")
    age(desk.path / "state/.seen-heard_status", -1)
    intake.begin_stay(DEFAULTS, desk.home)
    desk.restart()
    desk.scan()
    assert desk.items() == ["unheard.status: needs-decision: which?"]


def test_a_stale_timer_escalates_only_a_worker_that_is_there_and_idle(world):
    desk = Desk(world, checkout=True)
    for task in ("idle", "busy", "recorded", "gone", "finished"):
        if task != "gone":
            StandIn.in_tmux(world, "busy" if task == "busy" else "normal", window=f"fm-{task}")
        world.task(desk.path, task, window=f"fleet:fm-{task}", harness="claude")
        desk.rows(f"stale: fleet:fm-{task}")
    (desk.path / "state/recorded.busy-state").write_text("v1 gen=g1 seq=2 state=busy\n")
    (desk.path / "state/recorded.busy-gen").write_text("g1\n")
    report(desk.path, "finished", "done: since")
    desk.intake.run_timers("")
    assert desk.items() == []
    for timer in desk.path.glob(f"state/{timers.STALE}*"):
        timer.write_text(f"{int(time.time()) - 1000}\n")
    desk.intake.run_timers("")
    (item,) = desk.items()
    assert item.endswith("s (possible wedge): fleet:fm-idle")
    assert not list(desk.path.glob(f"state/{timers.STALE}*"))


def test_the_log_is_cut_to_its_last_lines(world):
    home = Home(str(world.home()))
    settings = DEFAULTS._replace(log_max_bytes=1000, log_keep_lines=5)
    for number in range(100):
        log.note(settings, home, f"line\n{number}")
    with open(home.file(log.LOG)) as file:
        text = file.read()
    assert (len(text) < 1000, text[0], text[-8:]) == (True, "[", "line 99\n")


def test_the_lines_behind_firstmates_row_are_buffered_before_it_may_be_acknowledged(world):
    desk = Desk(world, checkout=True)
    log = desk.path / "state/t.status"
    log.write_text("working: on it\n" * 40_000 + "needs-decision: which?\n")
    desk.intake.take([Wake(1, 1, "signal", "t.status", f"signal: {log}")])
    assert desk.items() == ["t.status: needs-decision: which?"]

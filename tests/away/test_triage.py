"""What is escalated, and that it is escalated once."""

import os
import time

import pytest

from fm_guardian.away import buffer
from fm_guardian.away.intake import MEMORY, Intake
from fm_guardian.firstmate import triage as checkout_triage
from fm_guardian.firstmate.checkout import Checkout
from fm_guardian.firstmate.log_feed import LogFeed
from fm_guardian.firstmate.stale_timers import StaleTimers
from fm_guardian.home import away, triage
from fm_guardian.home.feed import FeedContext
from fm_guardian.home.layout import Home
from fm_guardian.home.queue import Wake
from fm_guardian.host.service import Service
from fm_guardian.settings.loading import resolve
from tests.support import watching
from tests.support.away import Stay
from tests.support.stand_in_agent import StandIn
from tests.support.world import age, report, wait_for

DEFAULTS = resolve({}, {})


def wake(payload, seq=1):
    """With the key that our watcher would give it."""
    subject = payload.split(": ")[1] if payload.count(": ") > 1 else "k"
    return Wake(1, seq, payload.split(":")[0], f"{subject}:tag", payload)


class Desk:
    """An intake and a checkout's sources, stepped by hand."""

    def __init__(self, world, *, checkout=False):
        self.path, self.seq = world.home(), 0
        self.home = (Checkout if checkout else Home)(str(self.path))
        self.restart()

    def restart(self):
        self.intake, self.service = Intake(self.home), Service()
        self.context = FeedContext(self.service, DEFAULTS, None, self.intake, lambda: "", None)
        self.timers = StaleTimers(self.home, self.context)

    def take(self, wakes):
        self.intake.take(wakes, lambda each: self.intake.accept(triage.judge(each, DEFAULTS)))

    def rows(self, *payloads):
        wakes = [wake(text, self.seq + n) for n, text in enumerate(payloads, 1)]
        self.seq += len(wakes)
        self.take(wakes)
        return wakes

    def scan(self):
        source = LogFeed(self.home, self.context, self.timers.match_to_status).source
        source.run_if_due()
        assert source.error is None

    def run_timers(self):
        source = self.timers.source
        source.wake()
        source.run_if_due()
        while source.due == float("inf"):  # it is looking at panes; an earlier job may wake it first
            assert self.service.wait_for(lambda: source.due < float("inf"), 60)
            source.run_if_due()
        assert source.error is None

    def items(self):
        return [item.removesuffix(" (catch-all scan)") for item in buffer.items(self.home)]


@pytest.mark.parametrize(
    ("payload", "checkout", "ruling"),
    [
        ("heartbeat", True, ("drop", "", ())),
        ("signal: /a b/state/x.status /a b/state/y.z.turn-ended", True, ("read", "", ("x", "y.z"))),
        ("needs-decision: /h/state/x.status", True, ("read", "", ("x",))),
        ("signal: x.status: done: see a/b.status", False, ("line", "done: see a/b.status", ("x",))),
        ("signal: x.turn-ended: silent", False, ("escalate", "x.turn-ended: silent", ())),
        ("stale: s:fm-x", True, ("stale", "s:fm-x", ())),
        ("stale: s:fm-x (paused 9s, awaiting)", True, ("stale", "s:fm-x", ())),
        (
            "stale: s:w (idle 9s, possible wedge, escalation 1)",
            True,
            ("wedge", "s:w (idle 9s, possible wedge, escalation 1)", ("s:w",)),
        ),
        ("stale: s:w (unread: stuck-busy x)", True, ("escalate", "s:w (unread: stuck-busy x)", ())),
        ("stale: s:w (x: idle 240s)", False, ("escalate", "stale: s:w (x: idle 240s)", ())),
        ("check: /x.check.sh: merged", True, ("escalate", "check: /x.check.sh: merged", ())),
        ("check: rearm-resurface", True, ("once", "check: rearm-resurface", ())),
        ("signal: ???", True, ("once", "unknown wake: signal: ???", ())),
        ("novel: thing", True, ("once", "unknown wake: novel: thing", ())),
    ],
)
def test_rulings(payload, checkout, ruling):
    assert (checkout_triage if checkout else triage).judge(wake(payload), DEFAULTS) == ruling


def test_skipped_prefixes_are_dropped():
    settings = resolve({}, {"FM_INJECT_SKIP": "check: noisy||stale"})
    payloads = ("check: noisy 1", "stale: w", "check: a")
    handlings = [checkout_triage.judge(wake(payload), settings).handling for payload in payloads]
    assert handlings == ["drop", "drop", "escalate"]


@pytest.mark.parametrize("own_watcher", [False, True])
def test_a_line_is_escalated_once_for_each_time_it_is_written(world, own_watcher):
    stay = Stay(world, "busy")
    if own_watcher:
        watching.start(world, stay.home)
    stay.on()
    for count in (1, 2):
        report(stay.home, "t", "failed: \x1b again")
        wait_for(lambda count=count: len(stay.buffered()) >= count, "the item")
        stay.kill()
        stay.run()
    stay.idle_for(0.3)
    assert stay.buffered() == ["t.status: failed: ? again"] * 2
    assert (watching.holder(stay.home) == stay.daemon.pid) != own_watcher


@pytest.mark.parametrize("handled", [False, True])
def test_a_last_line_from_before_the_stay_is_escalated_once_in_all(world, handled):
    stay = Stay(world)
    watching.start(world, stay.home)
    report(stay.home, "t", "needs-decision: which?")
    watching.wait_row(stay.home, "which?")
    wait_for(lambda: watching.remembered(stay.home, "t"))
    if handled:
        world.fm("wake", "ack", "--through", 1, "--home", stay.home)
    for _ in range(2):
        stay.on().settle()
        stay.fm("off")
    assert stay.heard().count("which?") == 1


def test_a_row_is_enough_when_its_log_is_gone_and_is_not_taken_twice(world):
    desk = Desk(world)
    wakes = desk.rows("signal: gone.status: done: x", "odd", "check: a")
    desk.restart()
    desk.take(wakes)  # the ack never happened
    desk.rows("odd")
    assert desk.items() == ["gone.status: done: x", "unknown wake: odd", "check: a"]


@pytest.mark.parametrize("written", [0, 3, 9, 14])
def test_an_append_that_a_crash_cut_short_is_completed(world, written):
    desk = Desk(world)
    (desk.path / "state" / buffer.BUFFER).write_text("old\n")
    (desk.path / "state" / MEMORY).write_text('{"owed": ["first", "second!"], "owed_at": 4}')
    (desk.path / "state" / buffer.BUFFER).write_text("old\n" + "first\nsecond!\n"[:written])
    Intake(desk.home).commit()
    Intake(desk.home).commit()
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
    desk.intake.begin_stay(DEFAULTS, watcher_expected=False)
    desk.restart()
    desk.scan()
    assert desk.items() == ["unheard.status: needs-decision: which?"]


def test_a_stale_timer_escalates_only_a_worker_that_is_there_and_idle(world):
    desk = Desk(world, checkout=True)
    for task in ("idle", "busy", "recorded", "gone", "finished"):
        if task != "gone":
            StandIn.in_tmux(world, "busy" if task == "busy" else "normal", window=f"fm-{task}")
        world.task(desk.path, task, window=f"fleet:fm-{task}", harness="claude")
        desk.timers.start_for_window(f"fleet:fm-{task}")
    (desk.path / "state/recorded.busy-state").write_text("v1 gen=g1 seq=2 state=busy\n")
    (desk.path / "state/recorded.busy-gen").write_text("g1\n")
    report(desk.path, "finished", "done: since")
    desk.run_timers()
    assert desk.items() == []
    for timer in desk.path.glob("state/.subsuper-stale-*"):
        timer.write_text(f"{int(time.time()) - 1000}\n")
    desk.run_timers()
    (item,) = desk.items()
    assert item.endswith("s (possible wedge): fleet:fm-idle")
    assert not list(desk.path.glob("state/.subsuper-stale-*"))


def test_the_log_is_cut_to_its_last_lines(world):
    home = Home(str(world.home()))
    settings = DEFAULTS._replace(log_max_bytes=1000, log_keep_lines=5)
    for number in range(100):
        away.log(settings, home, f"line\n{number}")
    with open(home.file(away.LOG)) as file:
        text = file.read()
    assert (len(text) < 1000, text[0], text[-8:]) == (True, "[", "line 99\n")


def test_a_stale_timer_outlasts_a_failed_look_at_its_pane(world):
    desk = Desk(world, checkout=True)
    StandIn.in_tmux(world, window="fm-idle")
    world.task(desk.path, "idle", window="fleet:fm-idle", harness="claude")
    (desk.path / "state/.subsuper-stale-idle").write_text(f"{int(time.time()) - 1000}\n")
    broken = world.script("tmux", "echo 'server exited unexpectedly' >&2; exit 1")
    desk.run_timers()
    assert desk.items() == []
    broken.unlink()
    desk.run_timers()
    (item,) = desk.items()
    assert item.startswith("stale persisted 100") and item.endswith("fleet:fm-idle")


@pytest.mark.parametrize(
    ("line", "escalated"),
    [
        ("parked: need the key", True),
        ("hand-off [at=1]:", True),
        ("working corr=xyz: on it", True),
        ("working corr=0123456789abcdef: on it", False),
        ("note: for the record", False),
        ("Reason: prose", False),
        ("https://example.invalid/x", False),
        ("10:30 is when it ran", False),
    ],
)
def test_a_checkout_escalates_a_verb_that_we_do_not_know(world, line, escalated):
    desk = Desk(world, checkout=True)
    report(desk.path, "t", line)
    desk.scan()
    assert desk.items() == ([f"t.status: {line}"] if escalated else [])


def paused_worker(world, line):
    desk = Desk(world, checkout=True)
    StandIn.in_tmux(world, window="fm-t")
    world.task(desk.path, "t", window="fleet:fm-t", harness="claude")
    report(desk.path, "t", line)
    desk.scan()
    return desk, desk.path / "state/.subsuper-paused-t"


def test_a_pause_holds_through_the_prose_after_it(world):
    desk, timer = paused_worker(world, "paused: for review\nIt may take a while.")
    desk.timers.start_for_window("fleet:fm-t")
    assert desk.timers.declares_wait("fleet:fm-t")
    assert list(desk.path.glob("state/.subsuper-[sp]*")) == [timer]


@pytest.mark.parametrize(("seconds_left", "rechecks"), [(600, 0), (-30, 1)])
def test_a_pause_is_rechecked_once_at_the_time_that_it_names(world, seconds_left, rechecks):
    until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds_left))
    desk, timer = paused_worker(world, f"paused: for the deploy until {until}")
    timer.write_text(f"{int(time.time()) - 60}\n")
    for _ in range(2):
        desk.run_timers()
    assert [item.split()[0] for item in desk.items()] == ["paused"] * rechecks

import shutil

import pytest

from fm_guardian.home.stale import Episode, TaskView, judge
from fm_guardian.host.clock import Instant
from fm_guardian.settings import load
from tests.support.fake_herdr import FakeHerdr
from tests.support.watching import beats, payloads, remembered, settle, start, stop, wait_row
from tests.support.world import report, wait_for


def wakes(*stretches):
    """Poll every 15 s through stretches of (minutes, stance, pane[, progress]). Returns (minute, reason)."""
    settings, episode, now, found = load(), Episode(), 0, []
    for minutes, stance, pane, *progress in stretches:
        for _ in range(int(minutes * 4)):
            mark = progress[0] if progress else "log.0"
            look = TaskView(stance, pane, mark, mark.partition(".")[2])
            episode, reason, _ = judge(episode, look, settings, Instant(0, now, "boot"))
            found += [(now / 60, reason)] * bool(reason)
            now += 15
    return found


@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        ([(600, "working", "idle")], [(4, "idle")]),
        ([(3, "working", "idle"), (9, "working", "idle", "more.0")], [(7, "idle")]),
        (
            [(5, "working", "idle"), (1, "working", "busy"), (5, "working", "idle")],
            [(4, "idle"), (10, "idle")],
        ),
        ([(5, "working", "idle"), (9, "working", "unknown"), (9, "working", "idle")], [(4, "idle")]),
        ([(3, "working", "idle"), (600, "working", "unknown")], []),
        ([(600, "finished", "idle"), (600, "finished", "missing"), (600, "waiting", "idle")], []),
        ([(9, "working", "shell"), (9, "working", "missing")], [(0.25, "exited")]),
        ([(9, "waiting", "missing")], [(0.25, "gone")]),
        ([(0.25, "working", "shell"), (9, "working", "busy")], []),
        ([(130, "paused", "idle")], [(60, "paused"), (120, "paused")]),
        ([(40, "paused", "busy"), (40, "paused", "idle", "log.1")], [(60, "paused")]),
        ([(1440, "working", "busy")], [(60, "busy")]),
        ([(50, "working", "busy"), (50, "working", "busy", "log.1")], []),
        ([(50, "working", "busy"), (50, "working", "busy", "more.0")], [(60, "busy")]),
    ],
)
def test_one_wake_for_each_episode(world, stretches, expected):
    assert wakes(*stretches) == expected


def test_a_reboot_restarts_the_clock_and_repeats_nothing(world):
    look = TaskView("working", "idle", "p", "")
    for said, reason in ((0, "idle"), (1, "")):
        first = judge(Episode("idle", "p", 1.0, "old", said), look, load(), Instant(0, 9000, "new"))
        assert not first.reason
        assert judge(first.episode, look, load(), Instant(0, 9300, "new")).reason == reason


CLOCK = 'while :; do printf "\\r> footer $(date +%T.%N)"; sleep 0.03; done'
SPINNER = 'while :; do printf "\\r✻ Working… ($SECONDS""s · esc to interrupt)"; sleep 0.03; done'


@pytest.fixture
def home(world):
    world.tmux("new-session", "-d", "-s", "work", "-n", "first", "sleep 600")
    return world.home()


def worker(world, home, task, body, status="working: on it", program="claude"):
    """A shell under another name, drawing in a real tmux window."""
    path = world.root / "workers" / program
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        shutil.copy("/bin/bash", path)
    world.tmux("new-window", "-d", "-t", "work:", "-n", task, path, "-c", body)
    world.task(home, task, window=f"work:{task}", harness=program)
    report(home, task, status)


def test_a_ticking_footer_starts_no_new_episode(world, home):
    worker(world, home, "stuck", CLOCK)
    worker(world, home, "stranger", CLOCK, program="some-agent")
    worker(world, home, "finished", CLOCK, "done: x")
    worker(world, home, "waits", CLOCK, "paused: for CI")
    for _ in range(2):  # nor does a restart
        watcher = start(world, home, FM_STALE_ESCALATE_SECS="0.3")
        wait_row(home, "stale:", 2)
        beats(home, 12)
        stop(watcher)
    stranger, stuck = sorted(payloads(home, "stale:"))
    assert stuck.startswith("stale: work:stuck (stuck: idle ") and stuck.endswith(
        "last status: working: on it)"
    )
    assert "stranger: idle" in stranger

    start(world, home, FM_STALE_ESCALATE_SECS="0.3", FM_PAUSE_RESURFACE_SECS="1")
    assert all("paused" in row and "wedge" not in row for row in wait_row(home, "work:waits", 2))


def test_busy_has_a_limit(world, home):
    worker(world, home, "hung", SPINNER)
    watcher = start(world, home, FM_STALE_ESCALATE_SECS="0.1")
    wait_for(lambda: remembered(home, "hung")["episode"][0] == "busy")
    beats(home, 5)
    stop(watcher)
    assert payloads(home) == []
    start(world, home, FM_BUSY_TURN_MAX_SECS="1")
    wait_row(home, "without finishing a turn")
    beats(home, 15)
    assert len(payloads(home)) == 1


def test_an_exited_agent_and_a_missing_window_match_exactly(world, home):
    worker(world, home, "fm-ab", SPINNER)
    world.task(home, "prefix", window="work:fm-a")
    world.task(home, "mate", window="work:none", kind="secondmate")
    world.task(home, "far", window="remote:far", remote_host="elsewhere")
    world.tmux("new-window", "-d", "-t", "work:", "-n", "shell", "bash", "--norc")
    world.task(home, "left", window="work:shell")
    start(world, home)
    wait_row(home, "stale:", 2)
    beats(home, 5)
    assert [row.split()[1:4] for row in sorted(payloads(home))] == [
        ["work:fm-a", "(prefix:", "gone"],
        ["work:shell", "(left:", "exited"],
    ]


def test_a_silent_turn_and_the_idle_pane_after_it_are_one_wake(world, home):
    worker(world, home, "t", CLOCK)
    worker(world, home, "again", SPINNER)
    for task in ("t", "again"):
        (home / f"state/{task}.turn-ended").touch()
    start(world, home, FM_STALE_ESCALATE_SECS="0.2", FM_SIGNAL_GRACE="3")
    wait_row(home, "nothing reported")
    beats(home, 10)
    assert [row.split()[1] for row in payloads(home)] == ["t.turn-ended:"]


def test_a_hung_tmux_delays_no_status_and_is_reported_once(world, home):
    for task in "ab":
        worker(world, home, task, SPINNER)
    server = world.tmux("display-message", "-p", "#{pid}")
    world.run("kill", "-STOP", server)
    try:
        start(world, home, FM_STALE_ESCALATE_SECS="0")
        settle(home)
        beats(home, 2)
        assert payloads(home) == []
        (row,) = wait_row(home, "stale:")
    finally:
        world.run("kill", "-CONT", server)
    assert row.startswith("stale: 2 panes cannot be read") and row.endswith(": a, b")
    wait_for(lambda: not remembered(home, "b")["blind"])
    assert payloads(home) == [row]


def test_herdr_panes(world):
    home, herdr = world.home(), FakeHerdr(world)
    herdr.pane("w1:idle", agent="claude", status="idle", screen="> ")
    herdr.pane("w1:busy", agent="claude", status="working", screen="> ")
    for task in ("idle", "busy", "gone"):
        world.task(home, task, window=f"default:w1:{task}", backend="herdr", harness="claude")
    start(world, home, FM_STALE_ESCALATE_SECS="0.2")
    wait_row(home, "stale:", 2)
    asked = len(herdr.calls())
    wait_for(lambda: len(herdr.calls()) > asked + 15, "three more surveys")
    assert [row.split()[1:4] for row in sorted(payloads(home))] == [
        ["default:w1:gone", "(gone:", "gone"],
        ["default:w1:idle", "(idle:", "idle"],
    ]

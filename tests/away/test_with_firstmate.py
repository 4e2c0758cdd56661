"""Our daemon in a checkout: firstmate's own watcher, drain, launcher and return."""

import time
from pathlib import Path

import pytest

from fm_guardian.home import meta
from fm_guardian.home.away import read_away
from fm_guardian.home.layout import Home
from fm_guardian.homes import open_home
from fm_guardian.host import proc, unit_files, units
from fm_guardian.settings import load
from tests.support.away import Stay
from tests.support.stand_in_agent import StandIn
from tests.support.watching import wake_and_drain
from tests.support.world import is_running, report, wait_for

QUICK = {"FM_POLL": 1, "FM_SIGNAL_GRACE": 1, "FM_CHECK_INTERVAL": 1}
HEADER = "FIRSTMATE_OP: v1 away-supervisor: Supervisor escalate ("


@pytest.fixture
def home(firstmate, world):
    return world.checkout(firstmate)


def watcher(stay):
    return wait_for(lambda: int(stay.read(".watch.lock/pid") or 0), "firstmate's watcher")


def children(pid):
    return [proc.read(int(each)) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def script(stay, name, *words, **options):
    return stay.world.run(stay.home / "bin" / name, *words, env={"FM_HOME": stay.home}, **options)


def test_the_daemon_drives_firstmates_watcher_and_drain(world, home):
    stay = Stay(world, home=home, **QUICK).on()
    wait_for(lambda: stay.daemon.pid in [each.pid for each in proc.ancestors(watcher(stay))], "our child")
    report(home, "api", "needs-decision: which database?")
    report(home, "api", "working: going on meanwhile")
    stay.delivered("api.status: needs-decision: which database?")
    wait_for(lambda: stay.read(".seen-api_status") and not stay.read(".wake-queue"), "its row and the ack")

    check = home / "state/ci.check.sh"
    check.write_text(f"#!/bin/sh\nrm {world.root}/red 2>/dev/null && echo turned red\n")
    check.chmod(0o700)
    script(stay, "fm-check-register.sh", "ci")
    (world.root / "red").touch()
    stay.delivered("turned red")
    stay.settle()
    assert [stay.heard().count(text) for text in ("which database", "turned red", "going on")] == [1, 1, 0]
    for digest in stay.agent.submitted():
        assert digest.startswith(f"\u2063{HEADER}")
        assert (
            script(stay, "fm-operational-input.sh", "kind", input=digest).stdout.strip() == "away-supervisor"
        )


def test_every_row_is_buffered_before_its_ack_though_the_drain_shows_only_the_newest(world, home):
    stay = Stay(world, "busy", home=home, **QUICK)
    payloads = ["check: ci: red", "check: ci: green"]
    for payload in payloads:
        world.run("bash", "-c", '. bin/fm-wake-lib.sh; fm_wake_append check ci "$0"', payload, cwd=home)
    stay.on()
    wait_for(lambda: not stay.read(".wake-queue"), "the ack")
    assert [item for item in stay.buffered() if item.startswith("check: ci:")] == payloads


def test_firstmates_return_stops_the_unit_and_shows_the_buffer_and_the_cause(world, manager, home):
    stay = Stay(world, home=home, FM_POLL=600, FM_MAX_DEFER_SECS=1)
    unit_files.write_all(load())
    assert "strip the prefix" in stay.fm("on").stderr
    daemon = stay.pid()
    assert "already running" in script(stay, "fm-afk-start.sh").stdout  # which rewrites the flag
    wait_for(lambda: read_away(Home(str(home))).ours, "the daemon to follow the flag")
    stay.agent.draft("hold it")
    report(home, "api", "done: PR ready")
    wait_for(stay.alarms, "the alarm")
    wait_for(lambda: any(each and each.comm == "sleep" for each in children(watcher(stay))), "its sleep")
    child = watcher(stay)

    shown = script(stay, "fm-afk-return.sh").stdout
    assert "catch-up escalation: api.status: done: PR ready" in shown
    (wedge,) = [line for line in shown.splitlines() if line.startswith("catch-up wedge: ")]
    assert "verdict=pending" in wedge
    assert "content_text=hold it" in wedge
    assert not (is_running(daemon) or is_running(child))
    unit = units.instance(units.DAEMON, str(home))
    wait_for(lambda: manager.show(unit, "ActiveState") == "inactive", "a clean exit")
    gone = (".afk*", ".fm-guardian-away", ".subsuper-inject-*", ".subsuper-composer-*", ".*.lock")
    assert not [path.name for pattern in gone for path in stay.state.glob(pattern)]
    assert (stay.open_alarms(), stay.agent.received()) == ([], b"")


def test_off_goes_through_firstmates_return_and_its_gate(world, home):
    stay = Stay(world, "busy", home=home, **QUICK).on()
    world.task(home, "api", kind="ship")
    report(home, "api", "blocked: no password")
    stay.streak("busy")
    shown = stay.fm("off", code=1).stdout
    assert "firstmate-actionable blocker: api [key=default] no password" in shown
    assert "catch-up escalation: api.status: blocked: no password" in shown
    assert "catch-up composer-defer: target=" in shown
    script(stay, "fm-afk-return.sh", "guard", code=4 if (home / "bin/fm-afk-contract.sh").exists() else 3)
    report(home, "api", "resolved: given")
    assert "catch-up clear" in stay.fm("off").stdout
    script(stay, "fm-afk-return.sh", "guard")


def test_rows_are_read_while_another_watcher_holds_the_lock(world, home):
    stay = Stay(world, home=home, **QUICK)
    other = world.spawn("sleep", "600")
    (stay.state / ".watch.lock").mkdir()
    (stay.state / ".watch.lock/pid").write_text(f"{other.pid}\n")
    (stay.state / ".last-watcher-beat").touch()
    stay.on().settle()
    wait_for(lambda: not stay.read(".wake-queue"), "the ack")
    assert watcher(stay) == other.pid
    other.kill()
    other.wait()
    wait_for(lambda: watcher(stay) != other.pid, "our own watcher")


def test_firstmates_daemon_is_left_alone_until_it_dies(world, real_firstmate):
    home = world.checkout(real_firstmate)
    stay = Stay(world, "busy", home=home, **QUICK)
    env = stay.env | {"FM_SUPERVISOR_TARGET": stay.agent.pane, "FM_WEDGE_ALARM_EXEC": "discard"}
    stay.agent.draft("in the way")
    theirs = world.spawn(home / "bin/fm-afk-start.sh", env=env | {"FM_HOUSEKEEPING_TICK": "1"})
    report(home, "api", "done: buffered by bash")
    wait_for(lambda: "by bash" in stay.read(".subsuper-seen-status-api"), "its buffer")
    assert "firstmate's away daemon" in stay.fm("on", "--foreground", code=1).stderr
    assert stay.json("status")["owner"] == "firstmate"
    world.run("kill", "-KILL", "--", f"-{theirs.pid}")
    theirs.wait()
    stay.agent.draft("")
    stay.agent.set_mode("normal")
    stay.on().delivered("buffered by bash")


def test_an_idle_worker_is_reported_after_its_timer_and_a_paused_one_rechecked(world, home):
    stay = Stay(world, home=home, FM_STALE_ESCALATE_SECS=2, FM_PAUSE_RESURFACE_SECS=3, **QUICK)
    for task, line in {"idle": "working: on it", "waits": "paused: for review"}.items():
        StandIn.in_tmux(world, window=f"fm-{task}")
        world.task(home, task, window=f"fleet:fm-{task}", harness="claude", kind="ship")
        report(home, task, line)
    stay.on()
    wait_for(lambda: "(possible wedge): fleet:fm-idle" in stay.heard(), "the stale timer", 120)
    wait_for(lambda: stay.heard().count("still holds): fleet:fm-waits") >= 2, "two rechecks", 120)
    assert "(possible wedge): fleet:fm-waits" not in stay.heard()


def test_a_failing_watcher_is_an_alarm(world, home):
    (home / "bin/fm-watch.sh").write_text("#!/bin/sh\necho broken >&2; exit 7\n")
    stay = Stay(world, home=home).on()
    assert "watcher keeps failing" in wait_for(stay.alarms)[0]
    assert "broken" in stay.read(".supervise-daemon.watcher.err")
    stay.settle()


def test_term_ends_it_though_the_watcher_ignores_it(world, home):
    (home / "bin/fm-watch.sh").write_text("#!/bin/bash\ntrap '' TERM; echo $$ >state/child; sleep 600\n")
    stay = Stay(world, home=home).on()
    child = int(wait_for(lambda: stay.read("child")))
    stay.fm("status")
    stay.stop()
    assert not is_running(child)


def test_a_question_that_was_drained_and_resolved_before_the_stay_is_not_repeated(world, home):
    report(home, "api", "needs-decision [key=db]: which database?")
    wake_and_drain(world, home)
    report(home, "api", "blocked [key=ci]: no runner\nresolved [key=db]: the old one")
    stay = Stay(world, home=home, **QUICK).on()
    stay.settle()
    assert [stay.heard().count(text) for text in ("which database", "no runner")] == [0, 1]


def test_a_worker_at_a_prompt_is_escalated_without_the_wait_for_a_wedge(world, home):
    stay = Stay(world, home=home, **QUICK)
    StandIn.in_tmux(world, window="fm-api", harness="claude").play("permission")
    world.task(home, "api", window="fleet:fm-api", harness="claude")
    checkout, asked_at = open_home(str(home)), time.time()
    stay.on().delivered("stale: fleet:fm-api (api: asks for permission)")
    assert checkout.has_woken_session(meta.read_task(checkout, "api"), asked_at)

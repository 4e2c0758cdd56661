"""A status line waits for somebody until a session has taken it."""

from fm_guardian.alarms import incidents
from fm_guardian.home import meta, reports
from fm_guardian.homes import open_home
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support.away import Stay
from tests.support.monitoring import configure, start_monitor, wait_line, wait_stored
from tests.support.ntfy import Ntfy
from tests.support.stand_in_agent import StandIn
from tests.support.watching import start, wait_row, wake_and_drain
from tests.support.world import report, wait_for


def waiting(home):
    opened = open_home(str(home))
    return [each.line for each in reports.waiting(opened, meta.read_tasks(opened))]


def is_alarm_open(task):
    with open_store(load(), write=False) as db:
        return any(task in repr(each) for each in incidents.open_incidents(db))


def test_the_alarm_for_a_decision_closes_when_the_session_returns_and_drains_it(world):
    home = world.home(tasks=["paint-shed"])
    with Ntfy() as phone:
        configure(world, phone, homes=[home], agents="", poll=1)
        start(world, home)
        start_monitor(world)
        report(home, "paint-shed", "needs-decision: which colour")
        wait_row(home, "which colour")
        wait_line(phone, "paint-shed", "needs a decision")

        StandIn.in_tmux(world, harness="claude", home=home, window="reeve")
        wait_stored(reeve="idle")
        assert is_alarm_open("paint-shed")
        world.fm("wake", "ack", "--through", "1", "--home", home)
        wait_for(lambda: not is_alarm_open("paint-shed"), "the alarm to close")


def test_a_line_in_a_checkout_waits_until_its_wake_is_drained(world, firstmate):
    home = world.checkout(firstmate)
    world.task(home, "api.1")
    report(home, "api.1", "blocked: no token")
    assert waiting(home) == ["blocked: no token"]
    world.run(home / "bin/fm-watch.sh", env={"FM_HOME": home, "FM_POLL": 1, "FM_SIGNAL_GRACE": 1})
    assert waiting(home) == ["blocked: no token"]
    wake_and_drain(world, home)
    assert waiting(home) == []
    report(home, "api.1", "failed: gave up")
    assert waiting(home) == ["failed: gave up"]


def test_in_away_mode_a_line_waits_until_its_digest_is_delivered(world):
    stay = Stay(world, "busy").on()
    world.task(stay.home, "api")
    report(stay.home, "api", "needs-decision: which?")
    wait_for(lambda: stay.buffered() and not stay.read(".wake-queue"), "the item")
    assert waiting(stay.home) == ["needs-decision: which?"]
    stay.agent.set_mode("normal")
    wait_for(lambda: not waiting(stay.home), "the delivery")

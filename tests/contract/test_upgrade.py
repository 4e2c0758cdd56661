"""A fleet that an earlier release guarded is upgraded in place, and loses and repeats nothing."""

import os
import sys

import pytest

from fm_guardian.host import files
from tests.contract import snapshot
from tests.contract.fleet import Fleet
from tests.support.world import queued, report, wait_for

pytestmark = pytest.mark.timeout(900)  # a tour runs the command about a hundred times
TIMERS = {
    ".subsuper-stale-idle": "(possible wedge): fleet:fm-idle",
    ".subsuper-paused-waits": "still holds): fleet:fm-waits",
}


@pytest.fixture(params=snapshot.RELEASES)
def fleet(world, request):
    return snapshot.restore(Fleet(world, sys.prefix), request.param)


class Before:
    """What had been queued, told and raised at the moment of the upgrade."""

    def __init__(self, fleet):
        self.wakes = queued(fleet.home("desk"))
        self.pages = len(fleet.lines("pages"))
        self.heard = {name: len(fleet.heard(name)) for name in fleet.agents}
        self.typed_into_capped = fleet.agents["capped"].received()
        self.timers = read_timers(fleet)
        self.incidents = open_incidents(fleet)
        assert (len(self.wakes), len(queued(fleet.home("away")))) == (4, 1)
        assert self.incidents.keys() - {"kept"} == {"away", "capped", "dead"}


def read_timers(fleet):
    return {name: fleet.state("checkout", name).read_text() for name in TIMERS}


def open_incidents(fleet):
    found = (each for each in fleet.json("alarm", "list")["incidents"] if each["closed"] is None)
    return {os.path.basename(each["home"]): (each["id"], each["kind"], each["began"]) for each in found}


def await_check_runs(fleet, name, count):
    goal = len(fleet.lines(f"{name}.runs")) + count
    wait_for(lambda: len(fleet.lines(f"{name}.runs")) >= goal, f"{count} runs of {name}")


def assert_wakes_are_kept(fleet, before):
    await_check_runs(fleet, "failing", 4)  # enough for a forgotten failure to be reported again
    report(fleet.home("desk"), "api", "done: after the upgrade")
    fleet.await_wake("desk", "after the upgrade")
    *kept, new = fleet.json("wake", "list", home="desk")["wakes"]
    fields = ("epoch", "seq", "kind", "key", "payload")
    assert [[str(wake[name]) for name in fields] for wake in kept] == before.wakes
    assert new["seq"] == kept[-1]["seq"] + 1


def assert_each_item_is_delivered_once(fleet, before):
    fleet.agents["away"].draft("")
    fleet.await_delivery("away", "still queued")
    for name in ("away", "checkout"):
        await_check_runs(fleet, f"ci-{name}", 2)
        fleet.set_probe(f"ci-{name}", "turned red")
    for name, expected in {"away": ("held back", "still queued"), "checkout": ()}.items():
        fleet.await_delivery(name, "turned red")
        report(fleet.home(name), "api", "done: the last word")
        fleet.await_delivery(name, "the last word")
        heard = fleet.heard(name)[before.heard[name] :]
        counts = dict.fromkeys((*expected, "turned red", "the last word"), 1)
        counts |= dict.fromkeys(("delivered before", "green"), 0)
        assert {text: heard.count(text) for text in counts} == counts


def assert_the_timers_run_on(fleet, before):
    assert read_timers(fleet) == before.timers
    for name, item in TIMERS.items():
        files.write(str(fleet.state("checkout", name)), "1000000000\n")  # long overdue, and never empty
        fleet.await_delivery("checkout", item)


def assert_the_pause_and_the_incident_go_on(fleet, before):
    homes = {os.path.basename(each["home"]): each for each in fleet.json("status")["homes"]}
    assert (homes["paused"]["pause"]["reason"], fleet.lines("relaunches")) == ("new disk", [])
    assert homes["dead"]["class"] == "dead"
    wait_for(lambda: "away" not in open_incidents(fleet), "the delivery to end its incident")
    assert open_incidents(fleet) == {name: each for name, each in before.incidents.items() if name != "away"}
    fleet.world.session(fleet.home("dead"))
    wait_for(lambda: any("/dead" in page for page in fleet.lines("pages")[before.pages :]), "the recovery")
    pages = fleet.lines("pages")[before.pages :]
    assert [page for page in pages if not page.startswith("Recovered")] == []


def assert_the_cap_and_the_gate_hold(fleet, before):
    status = fleet.json("away", "status", home="capped")
    assert (status["state"], status["capped"], status["tries"]) == ("on", True, 2)
    assert fleet.json("away", "off", home="capped")["escalations"] == ["api.status: done: typed twice"]
    assert fleet.agents["capped"].received() == before.typed_into_capped
    catch_up = fleet.json("away", "off", home="back")
    assert (catch_up["clear"], catch_up["escalations"]) == (False, ["api.status: blocked: no password"])


def assert_nothing_is_lost_or_repeated(fleet, before):
    fleet.await_pass()
    assert_wakes_are_kept(fleet, before)
    assert_each_item_is_delivered_once(fleet, before)
    assert_the_timers_run_on(fleet, before)
    assert_the_pause_and_the_incident_go_on(fleet, before)
    assert_the_cap_and_the_gate_hold(fleet, before)
    assert fleet.world.manager.ctl("list-units", "--failed", "--no-legend", "fm-*").stdout == ""


def test_the_released_units_run_the_new_code_before_install_is_run_again(world, fleet):
    before = Before(fleet)
    world.start_manager()
    assert_nothing_is_lost_or_repeated(fleet, before)


def test_install_takes_the_released_fleet_over(world, fleet):
    before, config = Before(fleet), world.config.read_text()
    world.start_manager()
    fleet.fm("install")
    assert world.config.read_text() == config
    assert_nothing_is_lost_or_repeated(fleet, before)


def test_a_broken_config_is_reported_by_the_released_units_on_the_last_good_channels(world, fleet):
    told = len(fleet.lines("pages"))
    world.configure("misspelt = 1\n")
    world.start_manager()
    wait_for(lambda: any("misspelt" in page for page in fleet.lines("pages")[told:]), "the alarm")


def test_the_released_files_read_whole_with_nothing_running(fleet):
    status = fleet.json("away", "status", home="away")
    assert (status["state"], status["owner"], status["target"]) == ("no-daemon", "fm-guardian", "%0")
    assert (status["items"], status["cause"]["verdict"]) == (
        ["api.status: needs-decision: held back"],
        "pending",
    )
    assert "content_text=hold it" in status["diagnostic"][2] and "WEDGED" in status["wedge"]
    assert fleet.json("away", "status", home="back")["state"] == "catch-up"
    (failing,) = fleet.json("check", "list", home="desk")["checks"]
    assert (failing["status"], failing["failures"] >= 3) == ("failing", True)
    story = {os.path.basename(each["home"]): each for each in fleet.json("report")["incidents"]}["dead"]
    assert [(each["message"], each["state"]) for each in story["told"]] == [("alarm", "sent")]


@pytest.mark.parametrize("home", ["away", "checkout"])
def test_a_released_check_stub_reports_a_change_and_nothing_else(world, fleet, home):
    stub, env = fleet.state(home, f"ci-{home}.check.sh"), {"PROBES": world.user}
    assert world.run("bash", stub, env=env).stdout == ""
    fleet.set_probe(f"ci-{home}", "turned red")
    assert "turned red" in world.run("bash", stub, env=env).stdout
    assert queued(fleet.home(home))[-1][4] == f"check: {stub}: turned red"


def test_a_released_check_stub_that_could_not_start_does_not_say_so_twice(fleet):
    assert fleet.run_stub_with_a_broken_config() == ""

"""How soon a death reaches the phone, and what alarms cost a pass. It takes about three minutes."""

import sys
import time

from benchmarks.measure import show
from fm_guardian.host import units
from tests.support.alarms import configure, count_sender_runs, deliveries, wait_until_quiet
from tests.support.ntfy import Ntfy
from tests.support.world import World, wait_for


def installed(world):
    manager = world.start_manager()
    home = world.home(tasks=["fix-login"], kind="ship")
    session = world.session(home)
    world.fm("install", "--home", home)
    return manager, session


def kill(session):
    session.kill()
    session.wait()


def time_to_the_phone():
    with World() as world, Ntfy() as phone:
        configure(world, phone.url)
        manager, session = installed(world)
        # The worst moment to die is just after a pass.
        manager.ctl("restart", units.TIMER)
        before = manager.show(units.PASS, "InactiveEnterTimestampMonotonic")
        wait_for(lambda: manager.show(units.PASS, "InactiveEnterTimestampMonotonic") != before)
        kill(session)
        killed = time.monotonic()
        took = phone.wait(timeout=600)[0].at - killed
        show("kill to phone, default settings, just after a pass", f"{took:.0f} s", "120 s", took <= 120)


def pass_seconds(manager, between=lambda: None):
    times = []
    for _ in range(4):
        between()
        start = time.monotonic()
        manager.ctl("start", units.PASS)
        times.append(time.monotonic() - start)
    return min(times)


def cost_to_a_pass():
    with World() as world, Ntfy() as phone:
        # With no wait between reminders, every pass has one to hand over.
        configure(
            world, phone.url, guardian='confirm = "0s"', timeout="5m", remind_after="0s", retry_after="0.1s"
        )
        manager, session = installed(world)
        manager.ctl("stop", units.TIMER)
        manager.ctl("start", units.PASS)
        kill(session)
        wait_for(lambda: manager.ctl("start", units.PASS) and phone.messages)
        working = hanging = float("inf")
        for _ in range(3):  # in turns, so that other load on the machine meets both
            phone.up()
            working = min(working, pass_seconds(manager, lambda: wait_until_quiet(manager)))
            wait_until_quiet(manager)
            asked = len(phone.requests)
            phone.hang()
            manager.ctl("start", units.PASS)
            wait_for(lambda asked=asked: len(phone.requests) > asked)
            hanging = min(hanging, pass_seconds(manager))
        figure = f"{hanging:.2f} s, against {working:.2f} s with one that answers ({hanging / working:.2f}x)"
        show("a pass with a hanging channel", figure, "no slower, within 25%", hanging <= 1.25 * working)

        world.configure(world.config.read_text().replace('remind_after = "0s"', ""))
        phone.up()
        wait_until_quiet(manager)
        world.fm("alarm", "send", "--now")
        assert {delivery.state for delivery in deliveries()} == {"sent"}
        runs = count_sender_runs(manager)
        quiet = pass_seconds(manager)
        imports = world.run(sys.executable, "-X", "importtime", "-m", "fm_guardian", "--from-unit").stderr
        assert "fm_guardian.alarms.dispatch" in imports
        wait_until_quiet(manager)
        started = runs() > 0
        apprise = "apprise" in imports
        figure = f"{quiet:.2f} s; sender started: {started}; Apprise imported: {apprise}"
        show("a pass with an open incident and nothing due", figure, "neither", not (started or apprise))


if __name__ == "__main__":
    cost_to_a_pass()
    time_to_the_phone()

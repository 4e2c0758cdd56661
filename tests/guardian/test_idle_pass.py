"""The short form of a pass, which runs while there is no home and nothing is wrong."""

import os
import signal
import sys

import pytest

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.guardian import memory
from fm_guardian.host import clock
from fm_guardian.settings import load
from fm_guardian.store import timeline
from fm_guardian.store.database import FILE_NAME, open_store
from tests.support.fleet import dead_home, ledger
from tests.support.monitoring import freeze_monitor, ignoring_others, start_monitor
from tests.support.ntfy import Ntfy
from tests.support.world import age, wait_for

_PASS = """
import sys
from fm_guardian.__main__ import main
code = main()
print("full" if "fm_guardian.settings" in sys.modules else "short")
sys.exit(code)
"""


def run_pass(world, **options):
    return world.run(sys.executable, "-c", _PASS, "--from-unit", **options).stdout.strip()


def configure(world, *, top="", guardian="", alarms=""):
    tell, told = ledger(world, "escalate")
    world.configure(
        f'{top}\n[guardian]\n{guardian}\n[watcher]\npoll = 0.3\n[agents]\nwatch = "all"\n'
        f'{ignoring_others(world)}\n[alarms]\nescalate_cmd = "{tell}"\n{alarms}\n'
    )
    return lambda words: any(words in summary for _, summary in told())


def become_idle(world, **config):
    was_told, monitor = configure(world, **config), start_monitor(world)
    wait_for(lambda: run_pass(world) == "short", "a short pass")
    return was_told, monitor


def test_a_short_pass_records_that_it_ran(world):
    become_idle(world)
    before = clock.now()
    assert run_pass(world) == "short"
    with open_store(load(), write=False) as db:
        last, (stretch,) = memory.last_pass(db), timeline.since(db, 0)
    assert last.boot == before.boot and last.awake > before.awake
    assert min(last.wall, stretch.last) > before.wall


def test_a_dead_monitor_gets_a_full_pass_until_it_is_back(world):
    _, monitor = become_idle(world)
    monitor.kill()
    monitor.wait(30)
    assert [run_pass(world) for _ in range(3)] == ["full"] * 3
    start_monitor(world)
    wait_for(lambda: run_pass(world) == "short", "a short pass")


def test_a_hung_monitor_is_told(world):
    was_told, monitor = become_idle(world, guardian="grace = 1")
    freeze_monitor(monitor.pid)
    wait_for(lambda: run_pass(world) == "full" and was_told("has stopped working"), "the alarm")
    os.kill(monitor.pid, signal.SIGCONT)
    wait_for(lambda: run_pass(world) == "short", "a short pass")


def test_what_is_in_the_outbox_is_sent_and_reminded_of(world):
    was_told, monitor = become_idle(world)
    freeze_monitor(monitor.pid)  # outside systemd it would send that itself
    with open_store(load()) as db:
        alarm = incidents.Alarm("/home/shop", kinds.REPAIR, "it is broken", "")
        incidents.open_incident(load(), db, alarm, clock.now())
    assert [run_pass(world) for _ in range(3)] == ["full"] * 3
    assert was_told("it is broken")


def test_a_new_home_and_a_broken_config_are_noticed_at_once(world):
    become_idle(world)
    world.configure("homes = [")
    assert run_pass(world, code=78) == "full"
    configure(world, top=f'homes = ["{dead_home(world)}"]')
    assert [run_pass(world, env={"FM_GUARDIAN_ARM_LAUNCHER": "true"}) for _ in range(3)] == ["full"] * 3


@pytest.mark.parametrize("fault", ["corrupt", "deleted", "newer", "variable", "end", "late beat"])
def test_any_other_fault_gets_a_full_pass(world, fault):
    _, monitor = become_idle(world)
    freeze_monitor(monitor.pid)
    store = f"{load().state_dir}/{FILE_NAME}"
    if fault == "corrupt":
        with open(store, "r+b") as file:
            file.write(b"x" * 4096)
    elif fault == "deleted":
        os.remove(store)
    elif fault == "newer":
        with open_store(load()) as db:
            db.execute("PRAGMA user_version = 99")
    elif fault == "variable":
        os.environ["FM_GUARDIAN_GRACE"] = "6m"
    elif fault == "end":
        write_runtime_file("ends/fm-guardian-monitor.service", "1 signal KILL\n")
    else:
        write_runtime_file("beats/fm-guardian-monitor.service", f"{monitor.pid} 1")
    assert run_pass(world) == "full"


def test_a_ping_that_is_due_gets_a_full_pass(world):
    with Ntfy() as outside:
        configure(world, alarms=f'ping_url = "http://127.0.0.1:{outside.port}/ping"')
        start_monitor(world)
        wait_for(lambda: run_pass(world) == "short", "a short pass")
        age(ping := world.run_dir / runtime_file("ping-good"), 57)
        pinged_at = ping.stat().st_mtime
        run_pass(world, env={"FM_GUARDIAN_GRACE": "6m"})  # a full one, whose permit ends with that minute
        wait_for(
            lambda: run_pass(world, env={"FM_GUARDIAN_GRACE": "6m"}) and ping.stat().st_mtime > pinged_at,
            "the next ping",
        )

"""Whether the monitor runs, and what a pass does when it does not."""

from enum import StrEnum

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import GuardianError
from fm_guardian.guardian import memory
from fm_guardian.host import clock, units
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database
from fm_guardian.store.events import Event, record
from fm_guardian.store.monitor_lock import MonitorLock, beat_overdue_after

FIX = f"Read `journalctl --user -u {units.MONITOR}`, then run `fm-guardian install`."


class MonitorState(StrEnum):
    RUNNING = "running"
    NOT_INSTALLED = "not-installed"
    DOWN = "down"
    HUNG = "hung"

    @property
    def problem(self) -> str:
        words = {MonitorState.DOWN: "is down", MonitorState.HUNG: "has stopped working"}.get(self)
        return f"the monitor {words}, so no agent is watched" if words else ""


def longest_beat(settings: Settings) -> float:
    """A monitor that has not finished a round for this long is hung."""
    return max(settings.grace, beat_overdue_after(settings))


def state_of(settings: Settings) -> MonitorState:
    """Judged by the monitor's lock, so it starts no process and needs no bus."""
    if beat := MonitorLock(settings).holder():
        return MonitorState.HUNG if beat.age > longest_beat(settings) else MonitorState.RUNNING
    return (
        MonitorState.DOWN if units.is_installed_for(units.MONITOR, settings) else MonitorState.NOT_INSTALLED
    )


def repair_command(state: MonitorState) -> str:
    return f"systemctl --user {'restart' if state is MonitorState.HUNG else 'start'} {units.MONITOR}"


def restart_if_down(settings: Settings, db: Database, state: MonitorState) -> None:
    """Start a monitor that is down. That is an alarm if it cannot be started, or is still down later."""
    missed, now = memory.monitor_missed(db), clock.now()
    if not state.problem:
        if missed:
            memory.save_monitor_missed(db, None)
        incidents.close_incident(settings, db, "", kinds.MONITOR_DOWN, now)
        return
    if missed is None or missed.boot != now.boot:
        memory.save_monitor_missed(db, missed := now)
        record(settings, db, Event("WARN", "", "restart-monitor", f"reason=monitor-{state}", words=""))
    lasted, failure = now.awake - missed.awake, _start(settings, state)
    # Passes can follow each other at once, so it gets the time of one interval to come up.
    if failure or lasted >= max(settings.interval * 0.9, 10):
        unit_failure = kinds.with_subject(kinds.UNIT, units.MONITOR)
        if not incidents.find_open(db, "", unit_failure):
            cause = f"{state.problem}: {failure}" if failure else state.problem
            incidents.open_incident(settings, db, Alarm("", kinds.MONITOR_DOWN, cause, FIX, lasted), now)


def _start(settings: Settings, state: MonitorState) -> str:
    """Start or restart it. Returns why that failed, or nothing."""
    if not units.is_installed_for(units.MONITOR, settings):
        return "it is no unit of ours, so it is not restarted"
    from fm_guardian.host import systemd

    try:
        (systemd.restart if state is MonitorState.HUNG else systemd.start)(units.MONITOR, wait=False)
    except GuardianError as error:
        return str(error)
    return ""

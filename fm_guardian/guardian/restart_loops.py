"""Restarts a hung service, logs each restart, and raises the alarm for a service that keeps ending.

Each service's unit appends a line to a file in the runtime folder when it ends, so a pass needs no bus.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.guardian.classify import HomeClass
from fm_guardian.guardian.monitor_check import MonitorState
from fm_guardian.guardian.plan import Plan, Step
from fm_guardian.host import beats, clock, files, records, units
from fm_guardian.host.text import format_duration
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database
from fm_guardian.store.events import Event, record

ENDS_IN_A_LOOP = 3
_WINDOW = 86400  # seconds for which an end counts
_SHORTEST_LOOP = 30  # seconds, or a grace if that is shorter. A quicker one meets systemd's start limit.
_STEADY_AFTER = 60  # likewise
_KEPT = 100


class ServiceEnd(NamedTuple):
    at: float
    result: str  # systemd's word for it
    status: str = ""  # an exit code, or a signal's name

    @property
    def words(self) -> str:
        known = {
            "success": "it was stopped",
            "exit-code": f"it exited {self.status}",
            "signal": f"it was killed by signal {self.status}",
            "core-dump": f"it was killed by signal {self.status}",
            "watchdog": "it stopped answering its watchdog",
        }
        return known.get(self.result, f"it ended as '{self.result}'")


class RecentEnds(NamedTuple):
    ends: tuple[ServiceEnd, ...] = ()


class KeptService(NamedTuple):
    role: str
    home: str = ""
    was_down: bool = False  # this pass had to start it, so even an orderly end was not ours
    excused: bool = False  # its home is paused, or has an alarm that explains it


def is_loop(ends: Sequence[ServiceEnd], grace: float) -> bool:
    return len(ends) >= ENDS_IN_A_LOOP and ends[-1].at - ends[0].at >= min(_SHORTEST_LOOP, grace)


def has_settled(ends: Sequence[ServiceEnd], grace: float, now: float) -> bool:
    """Whether the service has stayed up: a minute, plus twice the longest of its last runs."""
    last = ends[-ENDS_IN_A_LOOP:]
    longest_run = max((later.at - end.at for end, later in itertools.pairwise(last)), default=0)
    return not ends or now - ends[-1].at >= 2 * longest_run + min(_STEADY_AFTER, grace)


def review(settings: Settings, db: Database, plans: Sequence[Plan], monitor: MonitorState) -> None:
    open_kinds = {incident.kind: incident.home for incident in incidents.open_incidents(db)}
    # A unit with an open incident is always reviewed, so that the incident can close.
    looping = {
        kinds.subject_of(kind) for kind in open_kinds if kinds.look_up(kind).name == kinds.RESTART_LOOP
    }
    folder = runtime_file("ends")
    ended = set(os.listdir(folder)) if os.path.isdir(folder) else set()
    if not (ended or looping):
        return
    services, now = _services(plans, monitor), time.time()
    for unit in sorted(ended | looping):
        with contextlib.suppress(OSError):  # the runtime folder is full; the next pass tries again
            new = _take_ends(unit)
            if service := services.get(unit):
                has_failed = kinds.with_subject(kinds.UNIT, unit) in open_kinds
                _review_one(
                    settings, db, unit, service._replace(excused=service.excused or has_failed), new, now
                )


def replace_hung_services(settings: Settings, db: Database) -> None:
    """Restart each service that has missed its beat. With pystemd, systemd's watchdog does that."""
    for unit in beats.overdue_units():
        from fm_guardian.host import systemd

        try:
            beats.forget(unit)  # first, so that it is restarted once, however long it takes to stop
            systemd.restart(unit, wait=False)
            event = Event("WARN", "", "restart-hung", f"detail={unit} stopped beating", words=unit)
        except (GuardianError, OSError) as error:
            event = Event(
                "ERROR", "", "restart-hung", f"detail={unit}: {cause_of(error)}", words=cause_of(error)
            )
        record(settings, db, event)


def _review_one(
    settings: Settings, db: Database, unit: str, service: KeptService, new: list[ServiceEnd], now: float
) -> None:
    restarts = [end for end in new if end.result != "success"] or (new[-1:] if service.was_down else [])
    for end in restarts:
        words = f"{service.role}: {end.words}"
        record(settings, db, Event("WARN", service.home, "restarted", f"detail={words}", words=words))
    if service.excused:
        return
    name, kind = f"restarts/{unit}", kinds.with_subject(kinds.RESTART_LOOP, unit)
    os.makedirs(runtime_file("restarts"), exist_ok=True)
    before = records.load(RecentEnds, runtime_file(name)) or RecentEnds()
    ends = [end for end in (*before.ends, *restarts) if abs(now - end.at) < _WINDOW][-_KEPT:]
    if restarts:
        if is_loop(ends, settings.grace):
            lasted = ends[-1].at - ends[0].at
            cause = f"{service.role} keeps ending, {len(ends)} times in {format_duration(lasted)}"
            fix = f"See `journalctl --user -u {unit}`."
            alarm = Alarm(service.home, kind, f"{cause}: {ends[-1].words}", fix, lasted)
            incidents.open_incident(settings, db, alarm, clock.now())
        write_runtime_file(name, records.encode(RecentEnds(tuple(ends))))
    elif not service.was_down and has_settled(ends, settings.grace, now):
        was_a_loop = incidents.close_incident(settings, db, service.home, kind, clock.now())
        if was_a_loop:
            files.remove(runtime_file(name))


def _services(plans: Sequence[Plan], monitor: MonitorState) -> dict[str, KeptService]:
    found = {units.MONITOR: KeptService("the monitor", was_down=monitor is MonitorState.DOWN)}
    for plan in plans:
        home = plan.case.member.key
        excused = plan.pause is not None or plan.verdict.home_class == HomeClass.SKIP
        for template, role, step in (
            (units.WATCHER, "the watcher", Step.START_WATCHER),
            (units.DAEMON, "the away daemon", Step.START_DAEMON),
        ):
            found[units.instance(template, home)] = KeptService(role, home, step in plan.steps, excused)
    return found


def _take_ends(unit: str) -> list[ServiceEnd]:
    """Read and remove the ends that the unit noted since the last pass. A skipped start is left out."""
    taken = runtime_file("ends-taken")
    try:
        os.replace(runtime_file(f"ends/{unit}"), taken)
    except FileNotFoundError:
        return []
    rows = (line.split() for line in files.read_text(taken).splitlines()[-_KEPT:])
    ends = (ServiceEnd(int(row[0]), *row[1:3]) for row in rows if len(row) > 1 and row[0].isdecimal())
    return [end for end in ends if end.result != "exec-condition"]

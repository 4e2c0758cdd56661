"""The end of a stay: `away off`, and the daemon's part in firstmate's own return."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fm_guardian.alarms import dispatch, kinds
from fm_guardian.away import buffer, diagnosis, open_turn, retype_limit
from fm_guardian.away.intake import Intake
from fm_guardian.away.open_turn import TurnOutcome
from fm_guardian.away.typist import DigestTypist
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away, locks, meta, queue, status
from fm_guardian.home.layout import AWAY_FLAG, Home
from fm_guardian.home.session import read_session
from fm_guardian.home.status import Blocker
from fm_guardian.host import files, proc, units
from fm_guardian.host.waiting import poll_until
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings
from fm_guardian.store.events import Event, record

_STOP_WITHIN = 12


class CatchUp(NamedTuple):
    was_away: bool
    clear: bool
    wedge: str
    diagnostic: list[str]
    escalations: list[str]
    wakes: list[str]  # still queued, for the agent
    blockers: list[Blocker]
    firstmate: list[str]  # what its return printed

    @property
    def lines(self) -> list[str]:
        """For a person, in firstmate's words where its return has run."""
        if self.firstmate:
            return self.firstmate
        lines = [f"catch-up wake: {wake}" for wake in self.wakes]
        lines += [f"catch-up escalation: {item}" for item in self.escalations]
        lines += [f"open blocker: {each.task} [key={each.key}] {each.text}" for each in self.blockers]
        if self.wedge:
            lines.append(f"catch-up wedge: {self.wedge}")
        return lines


def is_under_way(home: Home) -> bool:
    """Whether a return has begun, ours or firstmate's."""
    launcher = locks.holder(home.file(away.LAUNCH_LOCK))
    return os.path.exists(home.file(away.RETURN_GATE)) or bool(
        launcher and launcher.process.argv[-1] == "stop"
    )


@contextlib.contextmanager
def launch_lock(home: Home, *, even_on_a_full_disk: bool = False) -> Iterator[None]:
    """One entry or return at a time, firstmate's included."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(locks.holding(home.file(away.LAUNCH_LOCK), 15))
        except TimeoutError as error:
            raise GuardianError(
                f"away mode is being entered or left: {cause_of(error)}", "Try again."
            ) from None
        except OSError as error:
            if not even_on_a_full_disk:
                raise GuardianError(
                    cause_of(error), f"Check that {home.state} is writable and has space."
                ) from None
        yield


def clear_alarms(settings: Settings, home: Home) -> None:
    """One that stays open is closed by the next daemon or, once the stay is over, by a pass."""
    for kind in kinds.owned_by(kinds.Owner.AWAY_DAEMON):
        dispatch.clear_alarm(settings, home.path, kind)


def hand_over(settings: Settings, home: Home) -> None:
    """Tidy up when firstmate or a person ends the stay. They show the buffer and the marker themselves."""
    if not os.path.exists(home.file(away.STAY)):
        return  # `away off` sees to it
    files.remove(home.file(away.STAY))
    open_turn.end(home)
    _mark_holdup(settings, home)
    retype_limit.clear(home)
    for name in (diagnosis.STREAK, diagnosis.CAUSE, diagnosis.DIAGNOSTIC):
        files.remove(home.file(name))
    with contextlib.suppress(OSError):
        units.remove_instance(units.instance(units.DAEMON, home.path))
    record(settings, None, Event("INFO", home.path, "away-off", "reason=returned"))
    clear_alarms(settings, home)


def leave(settings: Settings, home: Home, show: Callable[[CatchUp], None]) -> bool:
    """End the stay and show the catch-up. It is cleared once shown, and only if no blocker is open."""
    with launch_lock(home, even_on_a_full_disk=True):
        stay = away.read_away(home)
        pending = os.path.exists(home.file(away.RETURN_GATE)) or os.path.exists(home.file(away.CONTRACT))
        left_running = stay.daemon if stay.on and home.return_stops_daemon() else None
        unbuffered = [] if left_running else _end_daemon(settings, home, stay.daemon)
        _mark_holdup(settings, home)
        escalations = [*buffer.items(home), *unbuffered]
        has_catch_up = stay.on or pending or bool(escalations)
        blockers = _blockers(home) if has_catch_up else []
        diagnostic = files.read_text(home.file(diagnosis.DIAGNOSTIC)) if escalations else ""
        catch_up = CatchUp(
            was_away=stay.on,
            clear=not blockers,
            wedge=diagnosis.wedge_line(home),
            diagnostic=diagnostic.splitlines(),
            escalations=escalations,
            wakes=_wakes(home) if has_catch_up else [],
            blockers=blockers,
            firstmate=[],
        )
        if not home.return_script:
            if blockers:
                _write_gate(home)
            files.remove(home.file(AWAY_FLAG))
    if home.return_script and has_catch_up:
        with contextlib.suppress(OSError):  # the script deletes the buffer before we have shown its output
            if size := buffer.size(home):
                buffer.keep_copy(home, size)
        report = home.run_return()
        if left_running and not (
            proc.has_ended(left_running.fingerprint) or away.is_firstmates(left_running)
        ):
            _end_daemon(settings, home, left_running)  # it hangs, and the script never kills
            left_running, report = None, home.run_return()
        catch_up = catch_up._replace(firstmate=report.lines, clear=report.clear)
    if stay.on and not (left_running and stay.ours):  # our daemon logs a return that stops it
        record(settings, None, Event("INFO", home.path, "away-off", f"undelivered={len(escalations)}"))
    clear_alarms(settings, home)
    show(catch_up)
    if catch_up.clear:
        with launch_lock(home, even_on_a_full_disk=True):
            if away.flag_stamp(home) is None:  # or a new stay has taken the items over
                for name in (away.BUFFER, buffer.SINCE, away.RETURN_GATE):
                    files.remove(home.file(name))
                retype_limit.clear(home)
                diagnosis.clear(home)
    return catch_up.clear


def _end_daemon(settings: Settings, home: Home, daemon: proc.Process | None) -> list[str]:
    """Stop our daemon and finish what it had begun. Returns the items that did not fit on the disk."""
    stay = away.read_stay(home)
    files.remove(home.file(away.STAY))  # first, so that no pass starts the daemon again
    if daemon and not (home.return_script and away.is_firstmates(daemon)):
        _stop(daemon)
    units.remove_instance(units.instance(units.DAEMON, home.path))
    intake = Intake(home)
    with contextlib.suppress(OSError):
        intake.commit()
        _close_open_turn(settings, home, stay.endpoint if stay else None)
    return intake.unbuffered


def _close_open_turn(settings: Settings, home: Home, endpoint: Endpoint | None) -> None:
    """A digest whose turn failed while no daemon looked belongs in the catch-up."""
    if turn := open_turn.read(home):
        typist = DigestTypist(settings, home)
        if endpoint and typist.check_turn(endpoint, read_session(home), turn) == TurnOutcome.FAILED:
            open_turn.put_back(home, turn)
        open_turn.end(home)


def _stop(daemon: proc.Process) -> None:
    """A daemon that hangs is killed. Its items are on disk."""
    for number, patience in ((signal.SIGTERM, _STOP_WITHIN), (signal.SIGKILL, 5)):
        proc.send_signal(daemon, number)
        if poll_until(lambda: proc.has_ended(daemon.fingerprint), patience, 0.05):
            return
    raise GuardianError(
        f"the away daemon (pid {daemon.pid}) does not end", "Run `fm-guardian away off` again."
    )


def _mark_holdup(settings: Settings, home: Home) -> None:
    """Write the wedge marker even before its alarm is due, so that the return shows why items wait."""
    with contextlib.suppress(OSError):
        if buffer.size(home) and (cause := diagnosis.read(home)):
            age = max(0, time.time() - (buffer.since(home) or time.time()))
            diagnosis.mark_wedged(
                settings, home, cause, age, capped=retype_limit.is_capped(home, retype_limit.read(home))
            )
            diagnosis.publish(settings, home, cause)


def _wakes(home: Home) -> list[str]:
    try:
        return [wake.payload for wake in queue.read(home)]
    except OSError as error:  # the queue is left as it is, and must not hide the rest
        return [f"the wake queue cannot be read ({cause_of(error)})"]


def _blockers(home: Home) -> list[Blocker]:
    found = []
    for task in meta.read_tasks(home):
        try:
            found += status.open_blockers(home, task.id, end_closes=not task.is_secondmate)
        except OSError as error:
            found.append(Blocker(task.id, "unreadable", f"its log cannot be read ({cause_of(error)})"))
    return found


def _write_gate(home: Home) -> None:
    with contextlib.suppress(OSError):
        gate = f"schema\tfm-afk-return.v1\nstarted\t{int(time.time())}\nphase\tblocked\n"
        files.write(home.file(away.RETURN_GATE), gate)

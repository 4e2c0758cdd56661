"""The end of a stay: `away off`, and the daemon's part in firstmate's own return."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fm_guardian.away import buffer, cap, diagnosis, trouble
from fm_guardian.away.memory import Memory
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away, locks, meta, queue, status
from fm_guardian.home.layout import AWAY_FLAG, Home
from fm_guardian.host import files, proc, units
from fm_guardian.host.run import run
from fm_guardian.settings import Settings
from fm_guardian.store.events import Event, record

_STOP_WITHIN = 12
_RETURN_TIMEOUT = 600
_RETURN_LIMIT = 256 << 20
_GATE_KEPT = 3  # firstmate's exit code for a catch-up that is not finished


class Blocker(NamedTuple):
    task: str
    key: str
    text: str


class CatchUp(NamedTuple):
    was_away: bool
    clear: bool
    wedge: str
    diagnostic: list[str]
    escalations: list[str]
    wakes: list[str]  # still queued, for the agent
    blockers: list[Blocker]
    firstmate: list[str]  # what its return printed


def is_under_way(home: Home) -> bool:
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


def hand_over(settings: Settings, home: Home) -> None:
    """Someone else ends the stay. They show the buffer and the marker, and know nothing of our files."""
    if not os.path.exists(home.file(away.ENTRY)):
        return  # `away off` sees to it
    files.remove(home.file(away.ENTRY))
    _leave_the_cause(settings, home)
    cap.clear(home)
    for name in (diagnosis.STREAK, diagnosis.CAUSE, diagnosis.DIAGNOSTIC):
        files.remove(home.file(name))
    with contextlib.suppress(OSError):
        units.remove_instance(units.instance(units.DAEMON, home.path))
    record(settings, None, Event("INFO", home.path, "away-off", "reason=returned"))
    trouble.close_all(settings, home)


def leave(settings: Settings, home: Home, show: Callable[[CatchUp], None]) -> bool:
    """End the stay and show the catch-up. It is cleared once shown, and only if no blocker is open."""
    with launch_lock(home, even_on_a_full_disk=True):
        stay = away.read_away(home)
        pending = os.path.exists(home.file(away.RETURN_GATE)) or os.path.exists(home.file(away.CONTRACT))
        files.remove(home.file(away.ENTRY))  # first, so that no pass starts the daemon again
        if stay.daemon and not (home.is_checkout and away.is_firstmates(stay.daemon)):
            _stop(stay.daemon)
        units.remove_instance(units.instance(units.DAEMON, home.path))
        memory = Memory(home)
        with contextlib.suppress(OSError):
            if memory.owed:
                memory.commit()
        _leave_the_cause(settings, home)
        escalations = [*buffer.items(home), *memory.owed]
        concerned = stay.on or pending or bool(escalations)
        blockers = _blockers(home) if concerned else []
        catch_up = CatchUp(
            stay.on,
            not blockers,
            diagnosis.wedge_line(home),
            files.read_text(home.file(diagnosis.DIAGNOSTIC)).splitlines() if escalations else [],
            escalations,
            _wakes(home) if concerned else [],
            blockers,
            [],
        )
        if not home.is_checkout:
            if blockers:
                _keep_gate(home)
            files.remove(home.file(AWAY_FLAG))
    if home.is_checkout and concerned:
        said, clear = _firstmates_return(home)
        catch_up = catch_up._replace(firstmate=said, clear=clear)
    if stay.on:
        record(settings, None, Event("INFO", home.path, "away-off", f"undelivered={len(escalations)}"))
    trouble.close_all(settings, home)
    show(catch_up)
    if catch_up.clear:
        with launch_lock(home, even_on_a_full_disk=True):
            if away.flag_stamp(home) is None:  # or a new stay has taken the items over
                for name in (buffer.BUFFER, buffer.SINCE, away.RETURN_GATE):
                    files.remove(home.file(name))
                cap.clear(home)
                diagnosis.clear(home)
    return catch_up.clear


def _stop(daemon: proc.Process) -> None:
    """A daemon that hangs is killed. Its items are on disk."""
    for number, patience in ((signal.SIGTERM, _STOP_WITHIN), (signal.SIGKILL, 5)):
        proc.send_signal(daemon, number)
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            now = proc.read(daemon.pid)
            if now is None or not now.running or now.start_ticks != daemon.start_ticks:
                return
            time.sleep(0.05)
    raise GuardianError(
        f"the away daemon (pid {daemon.pid}) does not end", "Run `fm-guardian away off` again."
    )


def _leave_the_cause(settings: Settings, home: Home) -> None:
    """A return before the first alarm is told why, too."""
    with contextlib.suppress(OSError):
        if buffer.size(home) and (cause := diagnosis.read(home)):
            age = max(0, time.time() - (buffer.since(home) or time.time()))
            diagnosis.mark_wedged(settings, home, cause, age, capped=cap.is_capped(home, cap.read(home)))
            diagnosis.publish(settings, home, cause)


def _wakes(home: Home) -> list[str]:
    try:
        return [wake.payload for wake in queue.read(home)]
    except OSError as error:  # the queue is left as it is, and must not hide the rest
        return [f"the wake queue cannot be read ({cause_of(error)})"]


def _blockers(home: Home) -> list[Blocker]:
    found = []
    for task_id in meta.ids_in(os.listdir(home.state), ".meta"):
        try:
            found += [Blocker(task_id, *blocker) for blocker in status.open_blockers(home, task_id)]
        except OSError as error:
            found.append(Blocker(task_id, "unreadable", f"its log cannot be read ({cause_of(error)})"))
    return found


def _keep_gate(home: Home) -> None:
    with contextlib.suppress(OSError):
        gate = f"schema\tfm-afk-return.v1\nstarted\t{int(time.time())}\nphase\tblocked\n"
        files.write(home.file(away.RETURN_GATE), gate)


def _firstmates_return(home: Home) -> tuple[list[str], bool]:
    with contextlib.suppress(OSError):  # it deletes the buffer before we have shown what it printed
        if size := buffer.size(home):
            buffer.keep_copy(home, size)
    script = home.script("fm-afk-return.sh")
    result = run(
        [script], timeout=_RETURN_TIMEOUT, env=home.environment(), cwd=home.path, limit=_RETURN_LIMIT
    )
    if result.code not in (0, _GATE_KEPT):
        raise GuardianError(
            f"{script} {result.complaint}", "The catch-up is kept. Run `fm-guardian away off` again."
        )
    return files.decode(result.stdout + result.stderr).splitlines(), result.ok

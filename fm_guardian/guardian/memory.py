"""What the pass remembers about each home until the next pass."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fm_guardian.guardian.observe import Facts
from fm_guardian.home.session import SessionState, Sighting
from fm_guardian.host import records
from fm_guardian.host.clock import Instant
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database

CLOCK_SLACK = 5  # seconds by which clocks may differ before it counts as a step, or as a future date
_LAST_PASS = "pass"  # the subject of that row; a home's subject is an absolute path
_MONITOR_MISSED = "monitor"


class HomeMemory(NamedTuple):
    """The field names are the stored keys. Each timer holds the awake time in `boot` at which it started."""

    boot: str = ""
    offset: float = 0  # wall time less awake time; a suspend or a step changes it
    disturbed: float | None = None  # when the last suspend, step of the clock or reboot was noticed
    lock: str = ""  # the lock of the last session seen
    fingerprint: str = ""  # that session's process
    command: str = ""  # this and the next two are as in its `Sighting`
    harness: str = ""
    supervision: str = ""
    seen_since: float | None = None  # how long that session has been seen alive
    ended_since: float | None = None  # how long there has been no session
    gone: bool = False  # the session's death is confirmed; only a new session clears this
    lapse: str = ""  # the name of the current lapse
    lapse_since: float | None = None
    problem_since: float | None = None  # how long some file has been unreadable or unwritable
    wakes_anchor: str = ""  # changes whenever the queue makes progress
    wakes_since: float | None = None  # how long it has made none
    launcher_armed: bool = False  # `arm_launcher` has started a watcher since the session died
    logged: str = ""  # the last state written to the log
    main: str = ""  # a secondmate's main home
    mate_id: str = ""  # its id in that home
    configured: bool = False  # found through the config file
    spelling: str = ""  # its path as it was given, to find this row while its links cannot be followed
    unrecorded: bool = False  # a secondmate that only the registry knows
    missing_since: float | None = None  # how long the registry has not listed it

    @property
    def sighting(self) -> Sighting | None:
        found = Sighting(self.lock, self.fingerprint, self.command, self.harness, self.supervision)
        return found if self.lock else None


def elapsed(since: float | None, now: Instant) -> float:
    return 0 if since is None else now.awake - since


def timer_start(since: float | None, now: Instant) -> float:
    """When a timer started: `since`, or now if it was not running."""
    return now.awake if since is None else since


def beacon_is_fresh(facts: Facts, settings: Settings, now: Instant) -> bool:
    return facts.beacon is not None and -CLOCK_SLACK < now.wall - facts.beacon < settings.grace


def advance(memory: HomeMemory, facts: Facts, settings: Settings, now: Instant) -> HomeMemory:
    """The memory, updated with what this pass observed."""
    memory = _follow_clock(memory, now)
    if facts.unreadable:
        return memory
    memory = _follow_wakes(_follow_session(memory, facts, settings, now), facts, now)
    still_full = facts.nearly_full and memory.problem_since is not None
    troubled = facts.problems or ((facts.unwritable or still_full) and facts.has_work)
    return memory._replace(problem_since=timer_start(memory.problem_since, now) if troubled else None)


def _follow_clock(memory: HomeMemory, now: Instant) -> HomeMemory:
    """Notice a suspend, a step of the clock or a reboot. A reboot resets every timer."""
    offset = now.wall - now.awake
    if not memory.boot:
        return memory._replace(boot=now.boot, offset=offset)
    if memory.boot != now.boot:
        return HomeMemory(
            boot=now.boot,
            offset=offset,
            disturbed=now.awake,
            lock=memory.lock,
            fingerprint=memory.fingerprint,
            gone=memory.gone,
            logged=memory.logged,
            configured=memory.configured,
            problem_since=None if memory.problem_since is None else now.awake,
        )
    if abs(offset - memory.offset) > CLOCK_SLACK:
        return memory._replace(offset=offset, disturbed=now.awake)
    return memory


def _follow_session(memory: HomeMemory, facts: Facts, settings: Settings, now: Instant) -> HomeMemory:
    session = facts.session
    if session.sighting:
        if session.sighting.fingerprint != memory.fingerprint:
            memory = memory._replace(seen_since=None, lapse="", lapse_since=None)
        return memory._replace(
            **session.sighting._asdict(),
            seen_since=timer_start(memory.seen_since, now),
            ended_since=None,
            gone=False,
            launcher_armed=False,
        )
    if session.present:  # the probe failed, so we know nothing new
        return memory
    # A watcher that a pass started keeps the beacon fresh with no session, so that beacon counts as stale.
    stale = not beacon_is_fresh(facts, settings, now) or facts.watcher.transient
    # Our always-on watcher keeps it fresh too. Under that, a session that removed its lock has ended.
    ended = session.state == SessionState.ENDED or (bool(memory.lock) and facts.watcher.always_on)
    ended_since = timer_start(memory.ended_since, now)
    # Allow 1%, or a pass that comes a moment early would delay the alarm by a whole interval.
    confirmed = elapsed(ended_since, now) >= settings.confirm * 0.99 or (stale and not memory.lock)
    # A home that never had work or a session has not died; work may yet arrive together with a watcher.
    gone = confirmed if ended else stale and (facts.has_work or settings.relaunch_idle)
    return memory._replace(seen_since=None, ended_since=ended_since, gone=memory.gone or gone)


def _follow_wakes(memory: HomeMemory, facts: Facts, now: Instant) -> HomeMemory:
    """Time how long the queue has waited without progress."""
    wakes = facts.wakes
    if not wakes.waiting:
        return memory._replace(wakes_anchor="", wakes_since=None)
    anchor = f"{wakes.oldest_seq}@{wakes.acked_at}@{memory.fingerprint}"
    if anchor == memory.wakes_anchor:
        return memory
    # A changed anchor is progress, and restarts the timer: firstmate's ack shows only as a new oldest row.
    # A queue that we see for the first time may already have waited.
    last_progress = max(wakes.oldest_at, wakes.acked_at, facts.session.locked_at)
    waited = 0 if memory.wakes_anchor else now.wall - last_progress
    if memory.disturbed is not None:
        waited = min(waited, elapsed(memory.disturbed, now))
    return memory._replace(wakes_anchor=anchor, wakes_since=now.awake - max(0, waited))


def recall(db: Database) -> dict[str, HomeMemory]:
    """Each home's memory. A home whose row is damaged starts afresh."""

    def parse(row: dict[str, Any]) -> tuple[str, HomeMemory]:
        return str(row["subject"]), records.decode(HomeMemory, row["body"])

    return dict(db.read_rows("memory", parse, "subject NOT IN (?, ?)", _LAST_PASS, _MONITOR_MISSED))


def save(db: Database, memories: Mapping[str, HomeMemory | Instant]) -> None:
    rows = [(subject, records.encode(memory)) for subject, memory in memories.items()]
    db.executemany("INSERT OR REPLACE INTO memory (subject, body) VALUES (?, ?)", rows)


def forget(db: Database, subject: str) -> None:
    db.execute("DELETE FROM memory WHERE subject = ?", (subject,))


def save_last_pass(db: Database, now: Instant) -> None:
    last_pass(db)  # sets a damaged row aside, where writing over it would hide the damage
    save(db, {_LAST_PASS: now})


def last_pass(db: Database) -> Instant | None:
    """When the last pass finished."""
    return _instant(db, _LAST_PASS)


def monitor_missed(db: Database) -> Instant | None:
    """Since when the passes have found the monitor down."""
    return _instant(db, _MONITOR_MISSED)


def save_monitor_missed(db: Database, since: Instant | None) -> None:
    if since is None:
        forget(db, _MONITOR_MISSED)
    else:
        save(db, {_MONITOR_MISSED: since})


def _instant(db: Database, subject: str) -> Instant | None:
    found = db.read_rows("memory", lambda row: records.decode(Instant, row["body"]), "subject = ?", subject)
    return found[0] if found else None

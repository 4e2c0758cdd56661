"""What one pass tells the next about a home. Timers are moments of awake time in `boot`."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.guardian.observe import Facts
from fm_guardian.home.session import Sighting
from fm_guardian.host.clock import Instant
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database

CLOCK_SLACK = 5  # seconds; less than this is no step of the clock and no date in the future
_LAST_PASS = "pass"  # homes are keyed by absolute path


class Memory(NamedTuple):
    boot: str = ""
    offset: float = 0  # wall time less awake time; a suspend or a step changes it
    disturbed: float | None = None  # the last suspend, step or reboot
    lock: str = ""  # with `fingerprint`: the last session seen
    fingerprint: str = ""
    seen_since: float | None = None
    ended_since: float | None = None
    gone: bool = False
    lapse: str = ""
    lapse_since: float | None = None
    problem_since: float | None = None
    wakes_anchor: str = ""  # changes whenever the queue makes progress
    wakes_since: float | None = None
    launcher_armed: bool = False
    logged: str = ""  # the last state written to the log
    main: str = ""  # of a secondmate, with its id there
    mate_id: str = ""
    configured: bool = False  # found through the config file

    @property
    def sighting(self) -> Sighting | None:
        return Sighting(self.lock, self.fingerprint) if self.lock else None


def elapsed(since: float | None, now: Instant) -> float:
    return 0 if since is None else now.awake - since


def start(since: float | None, now: Instant) -> float:
    """A timer that keeps running, or starts now."""
    return now.awake if since is None else since


def beacon_is_fresh(facts: Facts, settings: Settings, now: Instant) -> bool:
    return facts.beacon is not None and -CLOCK_SLACK < now.wall - facts.beacon < settings.grace


def advance(memory: Memory, facts: Facts, settings: Settings, now: Instant) -> Memory:
    """The memory with this observation taken in."""
    memory = _follow_clock(memory, now)
    if facts.unreadable:
        return memory
    memory = _follow_wakes(_follow_session(memory, facts, settings, now), facts, now)
    troubled = facts.problems or (facts.unwritable and facts.has_work)
    return memory._replace(problem_since=start(memory.problem_since, now) if troubled else None)


def _follow_clock(memory: Memory, now: Instant) -> Memory:
    offset = now.wall - now.awake
    if not memory.boot:
        return memory._replace(boot=now.boot, offset=offset)
    if memory.boot != now.boot:
        kept = Memory(now.boot, offset, now.awake, memory.lock, memory.fingerprint, gone=memory.gone)
        return kept._replace(logged=memory.logged, configured=memory.configured)
    if abs(offset - memory.offset) > CLOCK_SLACK:
        return memory._replace(offset=offset, disturbed=now.awake)
    return memory


def _follow_session(memory: Memory, facts: Facts, settings: Settings, now: Instant) -> Memory:
    session = facts.session
    if session.sighting:
        if session.sighting.fingerprint != memory.fingerprint:
            memory = memory._replace(seen_since=None, lapse="", lapse_since=None)
        return memory._replace(
            lock=session.sighting.lock,
            fingerprint=session.sighting.fingerprint,
            seen_since=start(memory.seen_since, now),
            ended_since=None,
            gone=False,
            launcher_armed=False,
        )
    if session.present:  # the probe failed, which is no news either way
        return memory
    # A watcher that a pass armed proves nothing, even to a pass that has lost its memory of that.
    stale = not beacon_is_fresh(facts, settings, now) or facts.watcher.transient
    # Our always-on watcher keeps the beacon fresh whatever becomes of the session that removed its lock.
    ended = session.state == "ended" or (bool(memory.lock) and facts.watcher.always_on)
    ended_since = start(memory.ended_since, now)
    # A pass that comes a moment early must not cost a whole interval.
    confirmed = elapsed(ended_since, now) >= settings.confirm * 0.99 or (stale and not memory.lock)
    # A home that never had work or a session has not died; work may yet arrive together with a watcher.
    gone = confirmed if ended else stale and (facts.has_work or settings.relaunch_idle)
    return memory._replace(seen_since=None, ended_since=ended_since, gone=memory.gone or gone)


def _follow_wakes(memory: Memory, facts: Facts, now: Instant) -> Memory:
    wakes = facts.wakes
    if not wakes.waiting:
        return memory._replace(wakes_anchor="", wakes_since=None)
    anchor = f"{wakes.oldest_seq}@{wakes.acked_at}@{memory.fingerprint}"
    if anchor == memory.wakes_anchor:
        return memory
    # Firstmate's ack leaves no mark of its own, but the oldest row changes.
    waited = (
        0 if memory.wakes_anchor else now.wall - max(wakes.oldest_at, wakes.acked_at, facts.session.locked_at)
    )
    if memory.disturbed is not None:
        waited = min(waited, elapsed(memory.disturbed, now))
    return memory._replace(wakes_anchor=anchor, wakes_since=now.awake - max(0, waited))


def recall(db: Database) -> dict[str, Memory]:
    rows = db.execute("SELECT subject, body FROM memory WHERE subject != ?", (_LAST_PASS,))
    return {subject: Memory(**json.loads(body)) for subject, body in rows}


def keep(db: Database, memories: Mapping[str, Memory | Instant]) -> None:
    rows = [(subject, json.dumps(memory._asdict())) for subject, memory in memories.items()]
    db.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?)", rows)


def forget(db: Database, subject: str) -> None:
    db.execute("DELETE FROM memory WHERE subject = ?", (subject,))


def keep_last_pass(db: Database, now: Instant) -> None:
    keep(db, {_LAST_PASS: now})


def last_pass(db: Database) -> Instant | None:
    row = db.execute("SELECT body FROM memory WHERE subject = ?", (_LAST_PASS,)).fetchone()
    return Instant(**json.loads(row[0])) if row else None

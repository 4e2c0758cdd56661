"""The kinds of incident. To add one, add its name and a row to `TABLE`.

An incident's `kind` is the name that the store holds, so a released name never changes. A family is one row
for many incidents, each about its own subject: `unit-fm-guardian.service` is of the family `unit`.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.store import pause_copies

DEAD = "guardian-dead"
LAPSED = "guardian-lapsed"
UNREADABLE = "guardian-unreadable"
FILES = "guardian-files"
REPAIR = "guardian-repair"
RELAUNCHED = "guardian-relaunched"
STORE_UNUSABLE = "guardian-store"
STORE_CORRUPT = "guardian-store-corrupt"
STORE_LOST = pause_copies.STORE_LOST
PACKAGE_MISSING = "guardian-package"
CHANNEL_BROKEN = "guardian-channel"
MONITOR_DOWN = "guardian-monitor"
WATCHER_CANNOT_WRITE = "watcher-cannot-write"
KEEPER_FAILING = "watcher-keeper"
AWAY_UNDELIVERED = "away-undelivered"
AWAY_CANNOT_WRITE = "away-cannot-write"
AWAY_WATCHER = "away-watcher"
AGENT_STOP = "agent-stop"
AGENT_END = "agent-end"  # of one in no home
AGENT_LIMIT = "agent-limit"
AGENT_IDLE = "agent-idle"
AGENT_UNREADABLE = "agent-unreadable"
AGENT_RESTORED = "agent-restored"
MEMORY = "memory-low"
DEAF = "deaf"
RESTART_LOOP = "restart-loop"
UNIT = "unit"
TEST = "test"
SUMMARY = "summary"  # its headline is the title, and its cause the body

# The codes of causes that many incidents can share, with their words. The ends are events.
DISK_FULL = "disk-full"
SHARED_ENDS = {"tmux": "the tmux server died", "reboot": "the machine went down"}
SHARED_CAUSES = SHARED_ENDS | {DISK_FULL: "the disk is full"}


class Owner(StrEnum):
    """The part that raises an incident."""

    PASS = "pass"
    WATCHER = "watcher"
    KEEPER = "keeper"
    AWAY_DAEMON = "away-daemon"
    MONITOR = "monitor"
    UNIT = "unit"
    STORE = "store"
    REPORT = "report"
    TEST = "test"


class Urgency(StrEnum):
    URGENT = "urgent"  # sent as a failure
    QUIET = "quiet"  # sent as information


class AtNight(StrEnum):
    """How loud an urgent kind is in quiet hours."""

    LOUD = "loud"  # the guardian's own failure
    STOP = "stop"  # loud if it leaves no agent working or due to go on
    SILENT = "silent"


class IncidentKind(NamedTuple):
    name: str
    owner: Owner | None  # None for a kind that this release does not know
    headline: str = ""  # for a title, unless the incident has its own
    urgency: Urgency = Urgency.URGENT
    inhibits: tuple[str, ...] = ()  # kinds that would only repeat it, for the same home
    is_family: bool = False
    reminds: bool = True
    is_notice: bool = False  # it is over when it is stored, so one message says it all
    symptoms: tuple[str, ...] = ()  # kinds that it explains, and that share its messages
    at_night: AtNight = AtNight.LOUD  # ignored for a quiet kind, which is silent at any hour


TABLE = (
    IncidentKind(
        DEAD,
        Owner.PASS,
        "the session is gone",
        symptoms=(AWAY_UNDELIVERED, AWAY_WATCHER),
        at_night=AtNight.STOP,
    ),
    IncidentKind(LAPSED, Owner.PASS, "supervision has lapsed", at_night=AtNight.STOP),
    IncidentKind(UNREADABLE, Owner.PASS, "cannot be read"),
    IncidentKind(FILES, Owner.PASS, "its files cannot be used"),
    IncidentKind(REPAIR, Owner.PASS, "a repair failed"),
    IncidentKind(RELAUNCHED, Owner.PASS, "was relaunched", Urgency.QUIET, is_notice=True),
    IncidentKind(STORE_UNUSABLE, Owner.PASS, "the store cannot be used"),
    IncidentKind(STORE_CORRUPT, Owner.PASS, "the database was corrupt"),
    IncidentKind(STORE_LOST, Owner.STORE, "the store was deleted or damaged", is_notice=True),
    IncidentKind(PACKAGE_MISSING, Owner.PASS, "a package is missing"),
    IncidentKind(CHANNEL_BROKEN, Owner.PASS, "the config is broken"),
    IncidentKind(MONITOR_DOWN, Owner.PASS, "the monitor is down"),
    IncidentKind(RESTART_LOOP, Owner.PASS, "a service keeps ending", is_family=True),
    IncidentKind(WATCHER_CANNOT_WRITE, Owner.WATCHER, "the watcher cannot write", inhibits=(FILES,)),
    IncidentKind(KEEPER_FAILING, Owner.KEEPER, "the watcher keeps failing"),
    IncidentKind(AWAY_UNDELIVERED, Owner.AWAY_DAEMON, "updates are not delivered", at_night=AtNight.STOP),
    IncidentKind(AWAY_CANNOT_WRITE, Owner.AWAY_DAEMON, "the away daemon cannot write", inhibits=(FILES,)),
    IncidentKind(AWAY_WATCHER, Owner.AWAY_DAEMON, "the watcher keeps failing"),
    IncidentKind(AGENT_STOP, Owner.MONITOR, "has stopped", at_night=AtNight.STOP),
    IncidentKind(AGENT_END, Owner.MONITOR, "has ended", reminds=False, at_night=AtNight.STOP),
    IncidentKind(AGENT_LIMIT, Owner.MONITOR, "at its usage limit", Urgency.QUIET, reminds=False),
    IncidentKind(AGENT_IDLE, Owner.MONITOR, "is idle", Urgency.QUIET, reminds=False),
    IncidentKind(AGENT_UNREADABLE, Owner.MONITOR, "cannot be read", Urgency.QUIET, reminds=False),
    IncidentKind(AGENT_RESTORED, Owner.MONITOR, "was restored", Urgency.QUIET, is_notice=True),
    IncidentKind(MEMORY, Owner.MONITOR, "memory is about to run out", at_night=AtNight.SILENT),
    IncidentKind(DEAF, Owner.MONITOR, "answers cannot be heard", is_family=True),
    IncidentKind(UNIT, Owner.UNIT, "a unit failed", inhibits=(LAPSED,), is_family=True),
    IncidentKind(SUMMARY, Owner.REPORT, "summary", Urgency.QUIET, is_notice=True),
    IncidentKind(TEST, Owner.TEST, "test alarm", Urgency.QUIET),
)

_SINGLE = {row.name: row for row in TABLE if not row.is_family}
_FAMILIES = [row for row in TABLE if row.is_family]
# A kind from another release is given to the service that its first word names, so that a pass can close it.
_OWNER_BY_FIRST_WORD = {"watcher": Owner.WATCHER, "away": Owner.AWAY_DAEMON}


def look_up(kind: str) -> IncidentKind:
    """The row of a stored kind. One that this release does not know is urgent, and inhibits nothing."""
    if kind in _SINGLE:
        return _SINGLE[kind]
    for family in _FAMILIES:
        if kind.startswith(f"{family.name}-"):
            return family
    return IncidentKind(kind, _OWNER_BY_FIRST_WORD.get(kind.partition("-")[0]))


def with_subject(family: str, subject: str) -> str:
    """The stored kind of one member of a family."""
    return f"{family}-{subject}"


def subject_of(kind: str) -> str:
    """What a member of a family is about, such as a unit's name. Empty for any other kind."""
    row = look_up(kind)
    return kind.removeprefix(f"{row.name}-") if row.is_family else ""


def is_quiet(kind: str) -> bool:
    return look_up(kind).urgency is Urgency.QUIET


def owned_by(owner: Owner) -> tuple[str, ...]:
    """The stored kinds that this part raises. Families are left out, since they need a subject."""
    return tuple(name for name, row in _SINGLE.items() if row.owner == owner)


def is_inhibited(kind: str, open_kinds: Iterable[str]) -> bool:
    """Whether one of a home's open incidents makes an alarm of this kind needless."""
    name = look_up(kind).name
    return any(name in look_up(other).inhibits for other in open_kinds)

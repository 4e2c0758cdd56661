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
AGENT_RESTORED = "agent-restored"
RESTART_LOOP = "restart-loop"
UNIT = "unit"
TEST = "test"
SUMMARY = "summary"  # its cause is the title, and then the lines of the body

# The origin of an incident, by the cause of an agent's crash that takes other agents with it.
SHARED_ENDS = {"tmux": "the tmux server died", "reboot": "the machine went down"}
DISK_FULL = "the disk is full"  # the origin of what cannot be written for want of room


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


class IncidentKind(NamedTuple):
    name: str
    owner: Owner | None  # None for a kind that this release does not know
    urgency: Urgency = Urgency.URGENT
    inhibits: tuple[str, ...] = ()  # kinds that would only repeat it, for the same home
    is_family: bool = False
    reminds: bool = True
    is_notice: bool = False  # it is over when it is stored, so one message says it all
    symptoms: tuple[str, ...] = ()  # kinds that it explains, which are sent only if they outlast it


TABLE = (
    IncidentKind(DEAD, Owner.PASS, symptoms=(AWAY_UNDELIVERED, AWAY_WATCHER)),
    IncidentKind(LAPSED, Owner.PASS),
    IncidentKind(UNREADABLE, Owner.PASS),
    IncidentKind(FILES, Owner.PASS),
    IncidentKind(REPAIR, Owner.PASS),
    IncidentKind(STORE_UNUSABLE, Owner.PASS),
    IncidentKind(STORE_CORRUPT, Owner.PASS),
    IncidentKind(STORE_LOST, Owner.STORE, is_notice=True),
    IncidentKind(PACKAGE_MISSING, Owner.PASS),
    IncidentKind(CHANNEL_BROKEN, Owner.PASS),
    IncidentKind(MONITOR_DOWN, Owner.PASS),
    IncidentKind(RESTART_LOOP, Owner.PASS, is_family=True),
    IncidentKind(WATCHER_CANNOT_WRITE, Owner.WATCHER, inhibits=(FILES,)),
    IncidentKind(KEEPER_FAILING, Owner.KEEPER),
    IncidentKind(AWAY_UNDELIVERED, Owner.AWAY_DAEMON),
    IncidentKind(AWAY_CANNOT_WRITE, Owner.AWAY_DAEMON, inhibits=(FILES,)),
    IncidentKind(AWAY_WATCHER, Owner.AWAY_DAEMON),
    IncidentKind(AGENT_STOP, Owner.MONITOR, is_family=True),
    IncidentKind(AGENT_END, Owner.MONITOR, is_family=True, reminds=False),
    IncidentKind(AGENT_LIMIT, Owner.MONITOR, Urgency.QUIET, is_family=True, reminds=False),
    IncidentKind(AGENT_IDLE, Owner.MONITOR, Urgency.QUIET, is_family=True, reminds=False),
    IncidentKind(AGENT_RESTORED, Owner.MONITOR, Urgency.QUIET, is_family=True, is_notice=True),
    IncidentKind(UNIT, Owner.UNIT, inhibits=(LAPSED,), is_family=True),
    IncidentKind(SUMMARY, Owner.REPORT, Urgency.QUIET, is_notice=True),
    IncidentKind(TEST, Owner.TEST, Urgency.QUIET),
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


def agent_name(kind: str) -> str:
    """The agent that an incident is about. Empty if it is about none."""
    return subject_of(kind).partition("/")[0] if look_up(kind).owner is Owner.MONITOR else ""


def owned_by(owner: Owner) -> tuple[str, ...]:
    """The stored kinds that this part raises. Families are left out, since they need a subject."""
    return tuple(name for name, row in _SINGLE.items() if row.owner == owner)


def is_inhibited(kind: str, open_kinds: Iterable[str]) -> bool:
    """Whether one of a home's open incidents makes an alarm of this kind needless."""
    name = look_up(kind).name
    return any(name in look_up(other).inhibits for other in open_kinds)

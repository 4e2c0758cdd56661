"""All the reading a pass does about one home. It writes nothing and starts no process."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.fleet import Member
from fm_guardian.home import locks, meta, queue
from fm_guardian.home.away import Away, read_away
from fm_guardian.home.layout import AUTOARM, AWAY_FLAG, BEACON, DAEMON_LOCK, KEEPER_LOCK, WATCH_LOCK, Home
from fm_guardian.home.relaunching import MateHold, MateHoldReason
from fm_guardian.home.session import Session, SessionState, Sighting, read_session
from fm_guardian.host import deadline, files, proc, units
from fm_guardian.host.text import MOST_LISTED
from fm_guardian.settings import Settings

HUNG = "state-dir-hangs"
# What a wake needs, with room to spare: a lock's folder and files, the counter, the row and a cursor.
_ROOM_BLOCKS, _ROOM_FILES = 16, 16


class WatcherFacts(NamedTuple):
    pid: int = 0  # of the watch lock's live holder
    proven: bool = False  # it passes the extra checks of the `persistent` and `extension` models
    keeper: bool = False
    transient: bool = False  # one that a pass started
    always_on: bool = False  # our unit is enabled for this home
    set_up: bool = False  # that unit has been told its home; someone may have disabled it since


class WaitingWakes(NamedTuple):
    waiting: int = 0
    oldest_seq: int = 0
    oldest_at: float = 0
    acked_at: float = 0


class Facts(NamedTuple):
    unreadable: str = ""  # a reason, when nothing else here is known
    problems: tuple[str, ...] = ()  # why it is unreadable, or which files are
    unwritable: str = ""
    nearly_full: bool = False  # its disk has too little room to be sure of a wake
    has_work: bool = False
    tasks: int = 0
    waiting_tasks: tuple[str, ...] = ()  # "id (verb)"; read only when there is no session
    session: Session = Session(SessionState.ABSENT)
    model: str = AUTOARM
    beacon: float | None = None
    watcher: WatcherFacts = WatcherFacts()
    wakes: WaitingWakes = WaitingWakes()
    away: Away = Away()
    unparsed: bool = False  # some of `problems` are files in an unknown format, so repairs are not safe
    mate_hold: MateHold | None = None  # for a secondmate with no session

    @property
    def away_state(self) -> str:
        if not self.away.on:
            return "off"
        if self.away.returning:
            return "returning"
        return "on" if self.away.daemon else "no-daemon"

    @property
    def watcher_state(self) -> str:
        if self.watcher.keeper:
            return "keeper"
        if not self.watcher.pid:
            return "none"
        return "transient" if self.watcher.transient else "running"


def observe_all(
    members: Sequence[Member], settings: Settings, known: Mapping[str, Sighting | None]
) -> list[Facts]:
    """The facts of each home. One that hangs holds the others up for one deadline at most."""
    results = deadline.read_each(
        lambda member: observe(member, settings, known.get(member.key)), members, lambda member: member.key
    )
    return [
        _hung(member) if isinstance(facts, Exception) else facts
        for member, facts in zip(members, results, strict=True)
    ]


def _hung(member: Member) -> Facts:
    return Facts(HUNG, (f"{member.home.state} hangs: no answer within {deadline.READ_TIMEOUT:g} s",))


def observe(member: Member, settings: Settings, known: Sighting | None) -> Facts:
    if member.hung:
        return _hung(member)
    if member.remote_host:
        return Facts()
    if member.problem:
        return Facts("unresolved-record", (member.problem,))
    try:
        return _read(member, settings, known)
    except (FileNotFoundError, NotADirectoryError) as error:
        return Facts("no-state-dir", (cause_of(error),))
    except Exception as error:  # one bad home never stops the pass
        return Facts("unreadable-state-dir", (cause_of(error),))


def _read(member: Member, settings: Settings, known: Sighting | None) -> Facts:
    home = member.home
    names = os.listdir(home.state)
    tasks = meta.read_tasks(home, names)  # one that cannot be read still counts as work
    problems = [task.problem for task in tasks if task.problem]
    session = read_session(home, known)
    if session.state == SessionState.UNKNOWN and not session.process:  # a failing probe could hide a death
        problems.append(session.detail)
    away = read_away(home) if AWAY_FLAG in names or DAEMON_LOCK in names else Away()
    recorded_harness = member.task.get("harness") if member.task else ""
    # Under an away daemon the watcher rests between wakes, as it does for `autoarm`.
    model = AUTOARM if away.daemon else home.supervision_model(session, recorded_harness, settings)
    watcher, wakes, unparsed = WatcherFacts(), WaitingWakes(), list[str]()
    try:
        unparsed = home.unparsed_files(names)
        watcher = _watcher(home, names, model, session)
        wakes = _wakes(home) if queue.QUEUE in names else wakes
    except OSError as error:
        problems.append(cause_of(error))
    mate_hold = None if session.present else _mate_hold(member, session, settings)
    if mate_hold and mate_hold.reason == MateHoldReason.UNREADABLE and not member.main_hangs:
        problems.append(mate_hold.detail)
    space, unattended = os.statvfs(home.state), [] if session.present else tasks[:MOST_LISTED]
    return Facts(
        problems=(*problems, *unparsed),
        unparsed=bool(unparsed),
        mate_hold=mate_hold,
        unwritable=_why_unwritable(home.state, space),
        nearly_full=_has_less_room(space, _ROOM_BLOCKS, _ROOM_FILES),
        has_work=bool(tasks) or meta.has_sources(home, names),
        tasks=len(tasks),
        waiting_tasks=tuple(_task_with_verb(home, task.id) for task in unattended),
        session=session,
        model=model,
        beacon=files.mtime(home.file(BEACON)),
        watcher=watcher,
        wakes=wakes,
        away=away,
    )


def _mate_hold(member: Member, session: Session, settings: Settings) -> MateHold | None:
    if member.main is None or member.task is None:
        return None
    if member.main_hangs:
        return MateHold(MateHoldReason.UNREADABLE, f"its main home {member.main.path} hangs")
    try:
        unparsed = member.main.unparsed_files(os.listdir(member.main.state))
    except OSError as error:
        unparsed = [cause_of(error)]
    if unparsed:
        return MateHold(MateHoldReason.UNREADABLE, unparsed[0])
    return member.main.mate_hold(member.task, session.locked_at, settings)


def _task_with_verb(home: Home, task: str) -> str:
    """The id, and its last verb if that is one plain word. Free text might quote a pane."""
    from fm_guardian.home import status

    line = status.last_line(home, task)
    verb = status.verb(line) if ":" in line else ""
    return f"{task} ({verb})" if verb.replace("-", "").isalpha() and len(verb) <= 20 else task


def _watcher(home: Home, names: list[str], model: str, session: Session) -> WatcherFacts:
    holder = locks.holder(home.file(WATCH_LOCK)) if WATCH_LOCK in names else None
    keeper = locks.holder(home.file(KEEPER_LOCK)) if KEEPER_LOCK in names else None
    ours = keeper or holder
    unit = units.instance(units.WATCHER, home.path)
    enabled = units.is_enabled(unit)
    return WatcherFacts(
        pid=holder.process.pid if holder else 0,
        proven=home.watcher_is_proven(model, holder, session),
        keeper=keeper is not None,
        transient=ours is not None and proc.unit_of(ours.process.pid) == units.fleet_unit(home.path),
        always_on=not home.has_own_watcher and enabled,
        set_up=enabled or (not home.has_own_watcher and units.has_instance(unit)),
    )


def _wakes(home: Home) -> WaitingWakes:
    if not (rows := queue.read(home, limit=1)):
        return WaitingWakes()
    return WaitingWakes(queue.count(home), rows[0].seq, rows[0].epoch, queue.last_ack(home) or 0)


def _why_unwritable(folder: str, space: os.statvfs_result) -> str:
    if not os.access(folder, os.W_OK):
        return f"{folder} is not writable"
    return f"the disk that holds {folder} is full" if _has_less_room(space, 1, 1) else ""


def _has_less_room(space: os.statvfs_result, blocks: int, inodes: int) -> bool:
    """A file system that gives a total of 0 does not count that."""
    return bool((space.f_blocks and space.f_bavail < blocks) or (space.f_files and space.f_favail < inodes))

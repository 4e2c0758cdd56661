"""The plan for a whole fleet. It only reads, so `--list`, `status` and a pass all start here."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from fm_guardian import fleet
from fm_guardian.errors import cause_of
from fm_guardian.guardian import memory, monitor_check
from fm_guardian.guardian.classify import Case
from fm_guardian.guardian.memory import HomeMemory
from fm_guardian.guardian.monitor_check import MonitorState
from fm_guardian.guardian.observe import Facts, observe_all
from fm_guardian.guardian.plan import Plan, plan
from fm_guardian.home.layout import Home
from fm_guardian.home.meta import Task, read_task
from fm_guardian.host import clock, deadline, units
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, attempts, pauses, restores
from fm_guardian.store.agent_rows import AgentRow
from fm_guardian.store.database import Database, StoreError, open_store
from fm_guardian.store.pauses import Pause


class StoredState(NamedTuple):
    """What the store holds about each home, by its key."""

    memories: Mapping[str, HomeMemory] = {}
    history: Mapping[str, list[attempts.RelaunchAttempt]] = {}
    pauses: Mapping[str, Pause] = {}
    may_relaunch: bool = False  # only with the real store, which counts the attempts
    agents: Sequence[AgentRow] = ()
    monitor: MonitorState = MonitorState.NOT_INSTALLED
    restored_at: Mapping[str, float] = {}  # of a session, if that was within `grace`


def recall(settings: Settings, db: Database) -> StoredState:
    """Read what a pass needs. Live agents are left out while no monitor keeps their states current."""
    monitor, agents = monitor_check.state_of(settings), agent_rows.current(db)
    if monitor is not MonitorState.RUNNING:
        agents = [row.without_monitor() for row in agents if row.ended]
    return StoredState(
        memories=memory.recall(db),
        history=attempts.by_home(db),
        pauses=pauses.active(db, clock.now().wall),
        may_relaunch=True,
        agents=agents,
        monitor=monitor,
        restored_at=restores.sessions_back(db, clock.now().wall - settings.grace),
    )


def recall_or_blank(settings: Settings) -> tuple[StoredState, StoreError | None]:
    """What is stored; or only the pauses, with the reason why the store cannot be read."""
    try:
        with open_store(settings, write=False) as db:
            return recall(settings, db), None
    except Exception as error:
        return StoredState(pauses=pauses.from_copy(settings, clock.now().wall)), as_store_error(error)


def as_store_error(error: Exception) -> StoreError:
    """Any error as a StoreError. Damage that SQLite misses, such as a renamed column, can raise anything."""
    if isinstance(error, StoreError):
        return error
    hint = "Run `fm-guardian doctor`. If this lasts, move the database away to start afresh."
    return StoreError(f"what it holds makes no sense ({cause_of(error)})", hint)


def members(settings: Settings, flag: str | None, stored: StoredState) -> list[fleet.Member]:
    named = fleet.named_homes(flag, settings)
    others = [*settings.homes, settings.main_home, settings.home]
    others += (stored.memories.get(key, HomeMemory()).main for key in fleet.resolved(named))
    found = [_as_remembered(one, stored) for one in fleet.discover(named, filter(None, others))]
    found = list({member.key: member for member in found}.values())
    return [*found, *_remembered_mates(found, stored)]


def _as_remembered(member: fleet.Member, stored: StoredState) -> fleet.Member:
    """Give a home whose path cannot be resolved its last key, so it keeps its incidents and its pause."""
    if member.remote_host or not (member.hung or member.problem):
        return member
    for key, known in stored.memories.items():
        if member.main and member.task:
            same = (known.main, known.mate_id) == (member.main.path, member.task.id)
        else:
            same = known.spelling == member.spelling
        if same and _is_local_home(key):
            return member._replace(home=Home(key))
    return member


def _is_local_home(key: str) -> bool:
    return os.path.isabs(key) and not key.endswith(".meta")


def _remembered_mates(found: list[fleet.Member], stored: StoredState) -> Iterator[fleet.Member]:
    """Known secondmates that were not found, though nothing says that they were torn down.

    Their main home hangs, or their record is empty, as a spawn that crashed leaves it.
    """
    by_key = {member.key: member for member in found}
    for key, known in stored.memories.items():
        if key in by_key or known.main not in by_key:
            continue
        main = by_key[known.main]
        try:
            task = None if main.hung else deadline.read_in(main.key, partial(_record_of, main.home, known))
        except (OSError, ValueError):
            task = None
        if task and not task.get("kind"):
            problem = task.problem or f"{task.id}.meta is incomplete"
            yield fleet.Member(Home(key), main.home, task, problem=problem)
        elif (main.hung or deadline.is_hung(main.key)) and _is_local_home(key):
            mate = fleet.Member(Home(key), main.home, Task(known.mate_id, {}), spelling=key, main_hangs=True)
            yield from fleet.open_all([mate._replace(unrecorded=known.unrecorded)])


def _record_of(main: Home, mate: HomeMemory) -> Task | None:
    return read_task(main, mate.mate_id) if os.access(main.state, os.X_OK) else None


def survey(settings: Settings, flag: str | None, stored: StoredState) -> list[Plan]:
    configured = fleet.from_config(flag, settings)
    keeps_watchers = configured and units.is_installed_for(units.WATCHER, settings)
    found = members(settings, flag, stored)
    observed = observe_all(found, settings, {key: known.sighting for key, known in stored.memories.items()})
    now = clock.now()
    agents_of: dict[str, list[AgentRow]] = {}
    for row in stored.agents:
        agents_of.setdefault(row.home, []).append(row)

    def plan_for(member: fleet.Member, facts: Facts, past: StoredState) -> Plan:
        before = past.memories.get(member.key, HomeMemory())
        known = memory.advance(before, facts, settings, now)._replace(
            main=member.main.path if member.main else "",
            mate_id=member.task.id if member.task else "",
            configured=configured or before.configured,
            spelling=member.spelling if configured or not before.configured else before.spelling,
            unrecorded=member.unrecorded,
            missing_since=None,
        )
        case = Case(
            member,
            facts,
            known,
            past.history.get(member.key, ()),
            settings,
            now,
            past.may_relaunch,
            agents=agents_of.get(member.key, ()) if past.agents else (),
            monitor_problem=stored.monitor.problem,
            restored_at=stored.restored_at.get(member.key, 0),
            keeps_watchers=keeps_watchers,
        )
        return plan(case, pauses.covering(stored.pauses, member.key))

    plans = []
    for member, facts in zip(found, observed, strict=True):
        try:
            plans.append(plan_for(member, facts, stored))
        except Exception as error:  # one bad home never stops the pass
            unjudged = Facts("unreadable-state-dir", (cause_of(error),))
            plans.append(plan_for(member, unjudged, stored._replace(history={}, agents=())))
    return plans

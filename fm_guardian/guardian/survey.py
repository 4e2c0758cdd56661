"""The plan for a whole fleet. It only reads, so `--list`, `status` and a pass all start here."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fm_guardian import fleet
from fm_guardian.guardian import memory, monitor_check
from fm_guardian.guardian.classify import Case
from fm_guardian.guardian.memory import HomeMemory
from fm_guardian.guardian.monitor_check import MonitorState
from fm_guardian.guardian.observe import observe
from fm_guardian.guardian.plan import Plan, plan
from fm_guardian.home.layout import Home, canonical
from fm_guardian.home.meta import read_task
from fm_guardian.host import clock
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, attempts, pauses, restores
from fm_guardian.store.agent_rows import AgentRow
from fm_guardian.store.database import Database, StoreError, open_store
from fm_guardian.store.pauses import Pause
from fm_guardian.store.restores import RestorePlan


class StoredState(NamedTuple):
    """What the store holds about each home, by its key."""

    memories: Mapping[str, HomeMemory] = {}
    history: Mapping[str, list[attempts.RelaunchAttempt]] = {}
    pauses: Mapping[str, Pause] = {}
    may_relaunch: bool = False  # only with the real store, which counts the attempts
    agents: Sequence[AgentRow] = ()
    monitor: MonitorState = MonitorState.NOT_INSTALLED
    restore_plans: Mapping[str, RestorePlan] = {}  # by the agent's fingerprint
    restored_at: Mapping[str, float] = {}  # of a session, if that was within `grace`


def recall(settings: Settings, db: Database) -> StoredState:
    """With no monitor at work, the stored state of a live agent is out of date, and is left out."""
    monitor = monitor_check.state_of(settings)
    return StoredState(
        memories=memory.recall(db),
        history=attempts.by_home(db),
        pauses=pauses.active(db, clock.now().wall),
        may_relaunch=True,
        agents=[row for row in agent_rows.current(db) if row.ended or monitor is MonitorState.RUNNING],
        monitor=monitor,
        restore_plans=restores.plans(db) if monitor is MonitorState.RUNNING else {},
        restored_at=restores.sessions_back(db, clock.now().wall - settings.grace),
    )


def recall_or_blank(settings: Settings) -> tuple[StoredState, StoreError | None]:
    """What is stored; or only the pauses, with the reason why the store cannot be read."""
    try:
        with open_store(settings, write=False) as db:
            return recall(settings, db), None
    except StoreError as error:
        return StoredState(pauses=pauses.from_copy(settings, clock.now().wall)), error


def members(settings: Settings, flag: str | None, stored: StoredState) -> list[fleet.Member]:
    named = fleet.named_homes(flag, settings)
    remembered = (stored.memories.get(canonical(spelling), HomeMemory()).main for spelling in named)
    others = (*settings.homes, settings.main_home, settings.home, *remembered)
    found = fleet.discover(named, filter(None, others))
    return [*found, *_with_blank_records(found, stored)]


def _with_blank_records(found: list[fleet.Member], stored: StoredState) -> Iterator[fleet.Member]:
    """Known secondmates whose record is empty. A spawn that crashed leaves one so; it is not a teardown."""
    keys = {member.key for member in found}
    for key, known in stored.memories.items():
        if key not in keys and known.main in keys:
            main = Home(known.main)
            task = read_task(main, known.mate_id) if os.access(main.state, os.X_OK) else None
            if task and not task.get("kind"):
                yield fleet.Member(
                    Home(key), main, task, problem=task.problem or f"{task.id}.meta is incomplete"
                )


def survey(settings: Settings, flag: str | None, stored: StoredState) -> list[Plan]:
    configured = fleet.from_config(flag, settings)
    plans = []
    for member in members(settings, flag, stored):
        before = stored.memories.get(member.key, HomeMemory())
        facts = observe(member, settings, before.sighting)
        now = clock.now()
        known = memory.advance(before, facts, settings, now)._replace(
            main=member.main.path if member.main else "",
            mate_id=member.task.id if member.task else "",
            configured=configured or before.configured,
        )
        case = Case(
            member,
            facts,
            known,
            stored.history.get(member.key, ()),
            settings,
            now,
            stored.may_relaunch,
            agents=[row for row in stored.agents if row.home == member.key],
            monitor_problem=stored.monitor.problem,
            restore_plans=stored.restore_plans,
            restored_at=stored.restored_at.get(member.key, 0),
        )
        plans.append(plan(case, pauses.covering(stored.pauses, member.key)))
    return plans

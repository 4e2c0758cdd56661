"""The plan for a whole fleet. It only reads, so `--list`, `status` and a pass all start here."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fm_guardian.guardian import attempts, fleet, memory
from fm_guardian.guardian.classify import Case
from fm_guardian.guardian.memory import Memory
from fm_guardian.guardian.observe import observe
from fm_guardian.guardian.plan import Plan, plan
from fm_guardian.home.layout import Home
from fm_guardian.home.meta import read_task
from fm_guardian.host import clock
from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.database import Database, StoreError, open_store
from fm_guardian.store.pauses import Pause


class Past(NamedTuple):
    memories: Mapping[str, Memory] = {}
    history: Mapping[str, list[attempts.Attempt]] = {}
    pauses: Mapping[str, Pause] = {}
    usable: bool = False  # the real store is there to count a relaunch in


def recall(db: Database) -> Past:
    return Past(memory.recall(db), attempts.by_home(db), pauses.active(db, clock.now().wall), True)


def recall_or_blank(settings: Settings) -> tuple[Past, StoreError | None]:
    try:
        with open_store(settings, write=False) as db:
            return recall(db), None
    except StoreError as error:
        return Past(), error


def members(settings: Settings, flag: str | None, past: Past) -> list[fleet.Member]:
    named = fleet.named_homes(flag, settings)
    remembered = (past.memories.get(Home.at(spelling).path, Memory()).main for spelling in named)
    others = (*settings.homes, settings.main_home, settings.home, *remembered)
    found = fleet.discover(named, filter(None, others))
    return [*found, *_with_blank_records(found, past)]


def _with_blank_records(found: list[fleet.Member], past: Past) -> Iterator[fleet.Member]:
    """A spawn writes a record in place, so a crash can leave it empty. That is no teardown."""
    keys = {member.key for member in found}
    for key, known in past.memories.items():
        if key not in keys and known.main in keys:
            main = Home(known.main)
            task = read_task(main, known.mate_id) if os.access(main.state, os.X_OK) else None
            if task and not task.get("kind"):
                yield fleet.Member(
                    Home(key), main, task, problem=task.problem or f"{task.id}.meta is incomplete"
                )


def survey(settings: Settings, flag: str | None, past: Past) -> list[Plan]:
    configured = fleet.from_config(flag, settings)
    plans = []
    for member in members(settings, flag, past):
        before = past.memories.get(member.key, Memory())
        facts = observe(member, settings, before.sighting)
        now = clock.now()
        known = memory.advance(before, facts, settings, now)._replace(
            main=member.main.path if member.main else "",
            mate_id=member.task.id if member.task else "",
            configured=configured or before.configured,
        )
        case = Case(member, facts, known, past.history.get(member.key, ()), settings, now, past.usable)
        plans.append(plan(case, past.pauses.get(member.key)))
    return plans

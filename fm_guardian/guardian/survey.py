"""The plan for a whole fleet. It only reads, so `--list`, `status` and a pass all start here."""

from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.guardian import attempts, fleet, memory
from fm_guardian.guardian.classify import Case
from fm_guardian.guardian.memory import Memory
from fm_guardian.guardian.observe import observe
from fm_guardian.guardian.plan import Plan, plan
from fm_guardian.home.layout import Home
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
    return fleet.discover(named, filter(None, others))


def survey(settings: Settings, flag: str | None, past: Past) -> list[Plan]:
    configured = fleet.named_homes(flag, settings) is settings.homes
    plans = []
    for member in members(settings, flag, past):
        before = past.memories.get(member.key, Memory())
        facts = observe(member, settings, before.sighting)
        now = clock.now()
        known = memory.advance(before, facts, settings, now)._replace(
            main=member.main.path if member.main else "", configured=configured or before.configured
        )
        case = Case(member, facts, known, past.history.get(member.key, ()), settings, now, past.usable)
        plans.append(plan(case, past.pauses.get(member.key)))
    return plans

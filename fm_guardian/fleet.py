"""Discovery: which homes a pass covers, and the role of each."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fm_guardian.errors import GuardianError, UsageError, cause_of
from fm_guardian.firstmate import registry
from fm_guardian.home import meta
from fm_guardian.home.layout import Home
from fm_guardian.homes import open_home
from fm_guardian.settings import Settings


class Member(NamedTuple):
    home: Home  # for a record that cannot be resolved, that record's path
    main: Home | None = None  # set for a secondmate
    task: meta.Task | None = None  # its record in the main home
    remote_host: str = ""
    problem: str = ""  # why the record names no home

    @property
    def main_can_spawn(self) -> bool:
        return self.main is not None and self.main.can_spawn

    @property
    def key(self) -> str:
        """Unique in a fleet: another host may use the same path."""
        return f"{self.remote_host}:{self.home.path}" if self.remote_host else self.home.path


def named_homes(flag: str | None, settings: Settings) -> tuple[str, ...]:
    single = settings.main_home or settings.home
    named = (flag,) if flag else settings.named_homes or ((single,) if single else settings.homes)
    if not named and settings.watch != "all":
        raise UsageError(
            "no home to guard",
            "Run `fm-guardian install --home PATH`, or name one with --home or FM_HOME."
            " For agents with no home: `fm-guardian install --agents`.",
        )
    return named


def from_config(flag: str | None, settings: Settings) -> bool:
    """Whether a pass covers the whole configured fleet, rather than homes named for this run."""
    return named_homes(flag, settings) is settings.homes


def discover(named: Iterable[str], other_mains: Iterable[str] = ()) -> list[Member]:
    """The named homes and their secondmates. A secondmate of any main home we know of keeps that role."""
    wanted = [open_home(spelling) for spelling in named]
    mates: dict[str, Member] = {}
    mates_of: dict[Home, list[Member]] = {}
    for main in dict.fromkeys([*map(open_home, other_mains), *wanted]):
        if main.path not in mates:
            found = (mate for mate in secondmates(main) if mate.key != main.path)
            mates_of[main] = [mates.setdefault(mate.key, mate) for mate in found]
    members: dict[str, Member] = {}
    for home in wanted:
        for member in [mates[home.path]] if home.path in mates else [Member(home), *mates_of[home]]:
            members.setdefault(member.key, member)
    return list(members.values())


def secondmates(main: Home) -> Iterator[Member]:
    try:
        tasks = meta.read_tasks(main)
    except OSError:
        return  # observing the main home meets the same error, and reports it
    yield from (_resolve(main, task) for task in tasks if task.is_secondmate)
    with contextlib.suppress(OSError):
        yield from _without_a_record(main, {task.id for task in tasks})


def _without_a_record(main: Home, recorded: set[str]) -> Iterator[Member]:
    """The local secondmates that only the registry knows, as long as they have work."""
    for mate_id in registry.listed_ids(main):
        if mate_id not in recorded:
            mate = _resolve(main, meta.Task(mate_id, {"kind": "secondmate"}))
            with contextlib.suppress(OSError):
                if not (mate.problem or mate.remote_host) and meta.ids_in(
                    os.listdir(mate.home.state), ".meta"
                ):
                    yield mate


def secondmate(main: Home, mate_id: str) -> Member:
    """The local secondmate with that id."""
    mates = {mate.task.id: mate for mate in secondmates(main) if mate.task}
    if mate_id not in mates:
        raise GuardianError(
            f"{main.path} has no secondmate {mate_id}", f"It has: {', '.join(mates) or 'none'}."
        )
    if mates[mate_id].remote_host:
        raise GuardianError(f"{mate_id} lives on {mates[mate_id].remote_host}", "Relaunch it there.")
    if mates[mate_id].problem:
        raise GuardianError(mates[mate_id].problem, "Repair the record.")
    return mates[mate_id]


def _resolve(main: Home, task: meta.Task) -> Member:
    place, host = task.get("home"), task.get("remote_host")
    record = Home(main.file(f"{task.id}.meta"))
    if not place:
        try:
            listed = registry.look_up(main, task.id)
            place, host = listed.home, host or listed.host
        except (GuardianError, OSError) as error:
            problem = f"the record of {task.id} has no home=, and {cause_of(error)}"
            return Member(record, main, task, host, problem)
    if host:
        return Member(Home(place), main, task, host)
    if not os.path.isabs(os.path.expanduser(place)):
        return Member(record, main, task, "", f"the home of {task.id} is not an absolute path: {place}")
    return Member(open_home(place), main, task)

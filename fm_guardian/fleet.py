"""Discovery: which homes a pass covers, and the role of each."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fm_guardian.errors import GuardianError, UsageError, cause_of
from fm_guardian.firstmate import registry
from fm_guardian.home import meta
from fm_guardian.home.layout import Home
from fm_guardian.homes import open_home
from fm_guardian.host import deadline
from fm_guardian.settings import Settings


class Member(NamedTuple):
    home: Home  # for a record that cannot be resolved, that record's path
    main: Home | None = None  # set for a secondmate
    task: meta.Task | None = None  # its record in the main home
    remote_host: str = ""
    problem: str = ""  # why the record names no home
    spelling: str = ""  # how the config, the command or the record names it
    hung: bool = False  # its path does not answer, so `home` may have links in it
    unrecorded: bool = False  # a secondmate that only the registry knows
    main_hangs: bool = False  # so this secondmate is known only from an earlier pass

    @property
    def main_can_spawn(self) -> bool:
        return self.main is not None and self.main.can_spawn

    def relaunch_command(self, settings: Settings) -> str:
        """The command with which a person relaunches this secondmate. Empty if there is none."""
        import shlex

        if self.main and self.task and (self.main.can_spawn or settings.relaunch_cmd):
            return shlex.join(["fm-guardian", "relaunch", self.task.id, "--home", self.main.path])
        return ""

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
    """The named homes and their secondmates. A secondmate of any main home we know of keeps that role.

    Every read has a deadline, and a home that fails or hangs is still returned.
    """
    named = list(named)
    spellings = dict.fromkeys([*other_mains, *named])
    opened = {main.spelling: main for main in open_all([_unopened(each) for each in spellings])}
    mains = list(dict.fromkeys(main.home for main in opened.values() if not (main.hung or main.problem)))
    mates: dict[str, Member] = {}
    mates_of: dict[Home, list[Member]] = {}
    for main, found in zip(mains, _secondmates_of(mains), strict=True):
        if main.path not in mates:
            mates_of[main] = [mates.setdefault(mate.key, mate) for mate in found if mate.key != main.path]
    members: dict[str, Member] = {}
    for one in (opened[spelling] for spelling in named):
        for member in [mates[one.key]] if one.key in mates else [one, *mates_of.get(one.home, ())]:
            members.setdefault(member.key, member)
    return list(members.values())


def open_all(members: Sequence[Member]) -> list[Member]:
    """The members, with each local home's links resolved and its kind known."""
    local = [member for member in members if member.spelling]
    homes = iter(deadline.read_each(lambda one: open_home(one.spelling), local, lambda one: one.home.path))
    return [_storable(_opened(member, next(homes)) if member.spelling else member) for member in members]


def resolved(spellings: Iterable[str]) -> list[str]:
    """The key of each home, even of one whose path does not answer."""
    return [member.key for member in open_all([_unopened(spelling) for spelling in spellings])]


def _unopened(spelling: str) -> Member:
    with contextlib.suppress(ValueError):  # a NUL in a user's name; opening the home reports it
        return Member(Home(os.path.abspath(os.path.expanduser(spelling))), spelling=spelling)
    return Member(Home(spelling), spelling=spelling)


def _opened(member: Member, home: Home | Exception) -> Member:
    if isinstance(home, deadline.HungError):
        return member._replace(hung=True)
    if isinstance(home, Exception):
        return member._replace(problem=f"its path cannot be followed: {cause_of(home)}")
    return member._replace(home=home)


def _storable(member: Member) -> Member:
    """The store holds only UTF-8, so a path that is not gets a readable name, and a problem."""
    if member.home.path.isascii():
        return member
    readable = member.home.path.encode(errors="backslashreplace").decode()
    if readable == member.home.path:
        return member
    return member._replace(home=Home(readable), problem=member.problem or "its path is not UTF-8")


def secondmates(main: Home) -> list[Member]:
    return _secondmates_of([main])[0]


def _secondmates_of(mains: Sequence[Home]) -> list[list[Member]]:
    """Each home's secondmates. One that cannot be read has none: observing it meets and reports the error."""
    listings = deadline.read_each(_listed_by, mains, lambda main: main.path)
    listed = open_all([mate for found in listings if not isinstance(found, Exception) for mate in found])
    unrecorded = [mate for mate in listed if mate.unrecorded]
    work = deadline.read_each(_has_records, unrecorded, lambda mate: mate.home.path)
    busy = {
        mate.key
        for mate, found in zip(unrecorded, work, strict=True)
        if found is True or isinstance(found, deadline.HungError)
    }
    by_main: dict[Home | None, list[Member]] = {main: [] for main in mains}
    for mate in listed:
        if not mate.unrecorded or mate.key in busy:
            by_main[mate.main].append(mate)
    return [by_main[main] for main in mains]


def _listed_by(main: Home) -> list[Member]:
    """The secondmates in its records, then the local ones that only its registry knows. It reads no other."""
    tasks = meta.read_tasks(main)
    found = [_locate(main, task) for task in tasks if task.is_secondmate]
    recorded = {task.id for task in tasks}
    with contextlib.suppress(OSError):
        for mate_id in registry.listed_ids(main):
            if mate_id not in recorded:
                mate = _locate(main, meta.Task(mate_id, {"kind": "secondmate"}))
                if mate.spelling:
                    found.append(mate._replace(unrecorded=True))
    return found


def _has_records(mate: Member) -> bool:
    return bool(meta.ids_in(os.listdir(mate.home.state), ".meta"))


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


def _locate(main: Home, task: meta.Task) -> Member:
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
    if "\0" in place or not os.path.isabs(os.path.expanduser(place)):
        return Member(record, main, task, "", f"the home of {task.id} is not an absolute path: {place}")
    return _unopened(place)._replace(main=main, task=task)

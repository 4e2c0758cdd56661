"""Hears of headless runs and jobs: from new processes, and from inotify on the folders of their records."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from inotify_simple import flags

from fm_guardian.agents import transcripts
from fm_guardian.agents.agent import Observation
from fm_guardian.agents.registry import PROGRAMS
from fm_guardian.agents.runs import CATCH_UP, Runs, Written
from fm_guardian.host import files, proc, records
from fm_guardian.host.deadline import read_in
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import Change, FileChanges
from fm_guardian.host.service import Service
from fm_guardian.observe.roster import Departure, Roster
from fm_guardian.observe.signs import Newcomers
from fm_guardian.settings import Settings
from fm_guardian.store.database import FILE_NAME

_MEMORY_FILE = f"{FILE_NAME}-runs.json"  # beside the store, so that it is purged with that
_APPEARS = flags.CREATE | flags.MOVED_TO
_GAP = 0.05  # seconds between two looks, at least
_BRISK, _BRISK_FOR = 0.1, 30  # after a run with no transcript, so as to see the next while it runs
_BUSY, _CALM = 1, 5  # between looks while a run lasts, and while only a job or a doubtful run does
_SEARCH_EVERY = 60  # all processes, since one may become a run long after it started
_SAVE_AFTER = 2  # in which the round has stored what a look found
_LONGEST_RUN = 86400
_MOST_CONFIGS, _MOST_FOLDERS, _MOST_AT_ONCE = 64, 4096, 500


class RunMemory(NamedTuple):
    """What the next monitor needs to know."""

    read_until: float
    configs: tuple[tuple[str, str], ...] = ()  # each a program and its config folder


class _Folder(NamedTuple):
    harness: str
    config_dir: str
    path: str
    depth: int | None  # how far below it the transcripts' folders are; None for that of the pid files


class _Reading(NamedTuple):
    seen: list[Observation]
    watch: list[tuple[_Folder, str, float]]  # each with the nearest folder that exists, and what is new there
    written: set[Written]


class RunWatch:
    """It has its own inotify, since it follows thousands of folders, and for other events."""

    def __init__(
        self,
        service: Service,
        executor: Executor,
        settings: Settings,
        roster: Roster,
        report: Callable[[list[Observation]], None],
    ) -> None:
        self._executor, self._report, self._changes = executor, report, FileChanges(service)
        self._settings, self._roster, self._path = settings, roster, f"{settings.state_dir}/{_MEMORY_FILE}"
        self._saved, now = RunMemory(0), time.time()
        with contextlib.suppress(OSError, records.DamagedRecordError):
            self._saved = records.load(RunMemory, self._path) or self._saved
        since = min(now, max(self._saved.read_until or now, now - CATCH_UP))
        self._runs = Runs(settings, [each.observation for each in roster.agents.values()], since)
        self._newcomers, self._pids = Newcomers(), set[int]()
        self._written: set[Written] = set()
        self._followed_elsewhere: set[str] = set()  # the transcripts of agents in terminals
        self._dropped: list[str] = []
        self._configs: dict[tuple[str, str], None] = {}  # oldest first, as are the listeners
        self._listeners: dict[tuple[_Folder, str], Callable[[Change], None]] = {}
        self._watched: set[_Folder] = set()
        self._unlisted: dict[_Folder, float] = {}  # each with the time since which its transcripts are new
        self._search_at = 0.0
        self._unsaved = self._found_at = now  # the first and last look that found something, since a save
        home = {"HOME": os.path.expanduser("~")}
        for name, program in PROGRAMS.items():
            for environ in (home, {**os.environ, **home}) if program.records else ():
                self._learn(name, program.records.config_dir(environ) if program.records else "", since)
        self._defaults = set(self._configs)
        for harness, config_dir in self._saved.configs:
            self._learn(harness, config_dir, since)
        self._look_soon()

    def follow(self, roster: Roster, settings: Settings) -> None:
        self._roster, self._settings = roster, settings
        let_go = (Departure.DISMISSED, Departure.EXPIRED)
        self._dropped += [each.agent.fingerprint for each, why in roster.departed if why in let_go]
        live = [each.agent for each in roster.agents.values() if not each.status.ended]
        self._followed_elsewhere = {each.transcript for each in live if not each.is_job}
        for each in live:
            self._learn(each.harness, each.config_dir, time.time())

    def notice(self, pids: Collection[int]) -> None:
        """These processes are new."""
        if pids:
            self._pids.update(pids)
            self._look_soon()

    def close(self) -> None:
        self._executor.cancel(self)
        self._changes.close()

    def _learn(self, harness: str, config_dir: str, since: float) -> None:
        program = PROGRAMS.get(harness)
        if not (program and program.runs and program.records and os.path.isabs(config_dir)):
            return
        if (harness, config_dir) not in self._configs:
            self._configs[harness, config_dir], self._unsaved = None, self._unsaved or time.time()
            for name, depth in ((program.runs.folder, program.runs.depth), (program.records.pid_files, None)):
                if name:
                    self._unlisted[_Folder(harness, config_dir, f"{config_dir}/{name}", depth)] = since
            self._look_soon()

    def _changed(self, folder: _Folder, watched: str, change: Change) -> None:
        path, lately = f"{watched}/{change.name}", time.time() - _SAVE_AFTER
        if not change.name or (watched != folder.path and f"{folder.path}/".startswith(f"{path}/")):
            self._watched.discard(folder)
            self._unlisted.setdefault(folder, lately)
        elif watched != folder.path:
            return
        elif folder.depth is None:
            self._pids.update(filter(None, [proc.parse_pid(change.name.partition(".")[0])]))
        elif folder.depth:
            self._unlisted.setdefault(folder._replace(path=path, depth=folder.depth - 1), lately)
        elif path in self._followed_elsewhere:
            return
        elif path.endswith(".jsonl"):
            self._written.add(Written(folder.harness, folder.config_dir, path))
        self._look_soon(_GAP if self._executor.is_running(self) else 0)

    def _look_soon(self, after: float = 0) -> None:
        self._executor.submit(self, self._begin, self._take, after=after)

    def _begin(self) -> Callable[[], _Reading]:
        runs, now = self._runs, time.time()
        runs.settings = self._settings
        while self._dropped:
            runs.failing.pop(self._dropped.pop(), None)
        is_astir = self._written or self._unlisted or time.monotonic() - runs.fleeting_at < _BRISK_FOR
        pids: set[int] | None = {*self._pids, *(self._newcomers.candidates() if is_astir else ())}
        if time.monotonic() >= self._search_at:
            pids, self._search_at = None, time.monotonic() + _SEARCH_EVERY
        written = [self._written.pop() for _ in range(min(len(self._written), _MOST_AT_ONCE))]
        unlisted = [(folder, since, folder in self._watched) for folder, since in self._unlisted.items()]
        others = [each.observation for each in self._roster.agents.values() if not each.agent.is_series]
        self._pids, self._unlisted, memory = set(), {}, None
        if self._unsaved and now - self._unsaved >= _SAVE_AFTER and not self._written:
            memory = RunMemory(self._unsaved, tuple(self._configs))
            self._unsaved = now if self._found_at > memory.read_until else 0
        if written:
            self._found_at, self._unsaved = now, self._unsaved or now

        def work() -> _Reading:
            runs.meet(pids, others)
            reading = _Reading(runs.look(written, others), [], set())
            for each in unlisted:
                with contextlib.suppress(OSError):
                    _explore(*each, reading)
            if memory:
                with contextlib.suppress(OSError):  # a later monitor then reads more again
                    records.save(self._path, memory, sync=False)
            return reading

        return work

    def _take(self, reading: _Reading) -> None:
        self._written |= reading.written
        for each in reading.watch:
            self._watch(*each)
        runs, now = self._runs, time.monotonic()
        for run in runs.live.values():
            self._learn(run.agent.harness, run.agent.config_dir, run.agent.started_at)
        self._drop_oldest()
        if reading.seen:
            self._report(reading.seen)
        if self._written or self._unlisted:
            self._look_soon(_GAP)
        elif now - runs.fleeting_at < _BRISK_FOR:
            self._look_soon(_BRISK)
        elif runs.waiting or self._unsaved or any(each.is_certain for each in runs.live.values()):
            self._look_soon(_BUSY)
        else:
            self._look_soon(_CALM if runs.live or runs.jobs.live else self._search_at - now)

    def _watch(self, folder: _Folder, nearest: str, since: float) -> None:
        """For a folder that does not exist yet, the nearest one tells when it comes."""
        is_new, is_there = (folder, nearest) not in self._listeners, nearest == folder.path
        listener = self._listeners.setdefault(
            (folder, nearest), functools.partial(self._changed, folder, nearest)
        )
        events = _APPEARS | flags.CLOSE_WRITE if is_there and not folder.depth else _APPEARS
        if self._changes.watch(nearest, listener, events) and (is_new or is_there):
            self._unlisted[folder] = since
            if is_there:
                self._watched.add(folder)

    def _drop_oldest(self) -> None:
        """Each run of a loop may have a new folder, or a new config folder."""
        gone = []
        if len(self._configs) > _MOST_CONFIGS:
            used = {(each.agent.harness, each.agent.config_dir) for each in self._roster.agents.values()}
            for config in [each for each in self._configs if each not in used | self._defaults][:1]:
                del self._configs[config]
                gone = [key for key in self._listeners if key[0][:2] == config]
        elif len(self._listeners) > _MOST_FOLDERS:
            gone = [key for key in self._listeners if key[0].depth == 0][
                : len(self._listeners) - _MOST_FOLDERS
            ]
        for key in gone:
            self._changes.unwatch(self._listeners.pop(key))
            self._watched.discard(key[0])
            self._unlisted.pop(key[0], None)


def _explore(folder: _Folder, since: float, is_watched: bool, reading: _Reading) -> None:
    """A folder is watched first and listed then, so that nothing comes between the two."""

    def work() -> None:
        if not is_watched:
            nearest = folder.path
            while not os.path.isdir(nearest) and nearest != "/":
                nearest = os.path.dirname(nearest)
            is_top = os.path.dirname(folder.path) == folder.config_dir
            if nearest == folder.path or is_top:
                reading.watch.append((folder, nearest, since))
        elif folder.depth:
            with os.scandir(folder.path) as entries:
                below = [(files.mtime(each.path) or 0, each.path) for each in entries if each.is_dir()]
            for _, path in sorted(below)[-_MOST_FOLDERS:]:
                reading.watch.append((folder._replace(path=path, depth=folder.depth - 1), path, since))
        elif folder.depth == 0 and (files.mtime(folder.path) or 0) > since - _LONGEST_RUN:
            paths = transcripts.written_since(folder.path, since - 1)
            reading.written.update(Written(folder.harness, folder.config_dir, path) for path in paths)

    read_in(folder.config_dir, work)

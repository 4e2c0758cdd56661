"""Taking turns with firstmate's own relauncher of secondmates, through its locks and its ledger."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.firstmate import features
from fm_guardian.home import locks
from fm_guardian.home.layout import KEEPER_LOCK, WATCH_LOCK, Home
from fm_guardian.home.meta import Task
from fm_guardian.home.relaunching import Launching, MateHold, MateHoldReason, RelaunchWithdrawn
from fm_guardian.home.session import read_session
from fm_guardian.host import files
from fm_guardian.host.text import printable
from fm_guardian.panes.backends import BACKENDS

MOST_ATTEMPTS, WINDOW = 3, 3600  # firstmate's limit
_HOME_LOCK = ".secondmate-relaunch.lock"
_HOME_LOCK_WAIT = 150  # its spawn has 120 s
_THEIR_HARNESSES = ("claude", "codex", "opencode", "pi", "pi-signed", "grok", "kimi", "omp")
_ENTRY = re.compile(r"(\d{1,11})\t(attempt|relaunched|failed|rearmed)")


class Ledger(NamedTuple):
    attempts: tuple[int, ...] = ()  # their times, since the count was last reset
    last_failed: bool = False
    problem: str = ""


class RelauncherFacts(NamedTuple):
    ledger: Ledger = Ledger()
    gave_up: bool = False  # its own marker says so
    locked: bool = False  # someone is probing, relaunching or controlling this mate
    watching: bool = False  # a watcher runs that would relaunch it


def parse_ledger(text: str) -> Ledger:
    ledger = Ledger()
    for line in filter(None, map(str.strip, text.splitlines())):
        if not (entry := _ENTRY.fullmatch(line)):
            return Ledger(problem="it has a line in an unknown format")
        if entry[2] == "rearmed":
            ledger = Ledger()
        elif entry[2] == "attempt":
            ledger = Ledger((*ledger.attempts[-MOST_ATTEMPTS:], int(entry[1])))
        else:
            ledger = ledger._replace(last_failed=entry[2] == "failed")
    return ledger


def decide(facts: RelauncherFacts, locked_at: float, now: float, grace: float) -> MateHold | None:
    """Why we must not relaunch this dead mate now. `locked_at`: when a session last took its lock. Pure."""
    ledger = facts.ledger
    if ledger.problem:
        return MateHold(MateHoldReason.UNREADABLE, ledger.problem)
    if facts.locked:
        return MateHold(MateHoldReason.LOCKED, "firstmate holds its relaunch lock")
    if _is_starting(ledger, locked_at, now, grace):
        return MateHold(MateHoldReason.STARTING, "firstmate has just relaunched it")
    if facts.gave_up or sum(now - at < WINDOW for at in ledger.attempts) >= MOST_ATTEMPTS:
        return MateHold(
            MateHoldReason.GAVE_UP, f"firstmate gave up after {MOST_ATTEMPTS} relaunches in an hour"
        )
    if facts.watching:
        return MateHold(MateHoldReason.THEIR_TURN, "firstmate's watcher is about to relaunch it")
    return None


def hold(main: Home, mate: Task, locked_at: float, grace: float) -> MateHold | None:
    if not features.RELAUNCHES_MATES.found_in(main):
        return None
    try:
        facts = RelauncherFacts(
            ledger=_read_ledger(main, mate),
            gave_up=os.path.exists(main.file(f".secondmate-relaunch-bound-{mate.id}")),
            locked=any(_is_held(path) for path in (_mate_lock(main, mate), _control_lock(main, mate))),
            watching=_watcher_would_relaunch(main, mate),
        )
    except OSError as error:
        return MateHold(MateHoldReason.UNREADABLE, cause_of(error))
    return decide(facts, locked_at, time.time(), grace)


def obstacle(main: Home, mate: Task) -> str:
    """Why `fm-spawn.sh` cannot be ours to call for this mate; empty if it can."""
    if mate.backend not in BACKENDS:
        return f"only firstmate can relaunch a secondmate on the backend '{printable(mate.backend, 40)}'"
    return "this checkout has no bin/fm-spawn.sh" if "fm-spawn.sh" in features.missing_scripts(main) else ""


@contextlib.contextmanager
def turn(main: Home, mate: Task, mate_home: Home, grace: float) -> Iterator[Launching]:
    """Keep firstmate from this mate until the block ends. The launch itself goes inside the given context.

    Raises RelaunchWithdrawn if firstmate is quicker. Our attempt goes into its ledger, so there is one limit.
    """
    if not features.RELAUNCHES_MATES.found_in(main):
        yield contextlib.nullcontext
        return
    lock = locks.Lock(_mate_lock(main, mate))
    if _is_held(_control_lock(main, mate)) or not lock.take():
        raise RelaunchWithdrawn("firstmate holds its relaunch lock")
    attempted = False

    @contextlib.contextmanager
    def launching() -> Iterator[None]:
        nonlocal attempted
        with locks.holding(main.file(_HOME_LOCK), _HOME_LOCK_WAIT):
            _note(main, mate, "attempt")
            attempted = True
            with _lent(lock) if features.SPAWN_TAKES_MATE_LOCK.found_in(main) else contextlib.nullcontext():
                yield

    try:
        ledger = _read_ledger(main, mate)
        if ledger.problem:
            raise RelaunchWithdrawn(ledger.problem)
        if _is_starting(ledger, read_session(mate_home).locked_at, time.time(), grace):
            raise RelaunchWithdrawn("firstmate has just relaunched it")
        outcome = "failed"
        try:
            yield launching
            outcome = "relaunched"
        finally:
            if attempted:
                _note(main, mate, outcome)
    finally:
        lock.release()


@contextlib.contextmanager
def _lent(lock: locks.Lock) -> Iterator[None]:
    """Let go of the mate's lock while a spawn that takes it runs. If firstmate got it first, it goes on."""
    lock.release()
    try:
        yield
    except Exception:
        if _is_held(lock.path):
            raise RelaunchWithdrawn("firstmate holds its relaunch lock") from None
        raise
    lock.take()


def _is_starting(ledger: Ledger, locked_at: float, now: float, grace: float) -> bool:
    """Whether the last attempt is recent, has not failed, and has not yet brought a session."""
    if not ledger.attempts or ledger.last_failed:
        return False
    return locked_at < ledger.attempts[-1] and abs(now - ledger.attempts[-1]) < grace


def _watcher_would_relaunch(main: Home, mate: Task) -> bool:
    """Whether a watcher runs that would relaunch this mate. The keeper's never does."""
    if not mate.get("window") or mate.get("harness") not in _THEIR_HARNESSES:
        return False
    return not _is_held(main.file(KEEPER_LOCK)) and _is_held(main.file(WATCH_LOCK))


def _is_held(lock: str) -> bool:
    """Whether someone holds the lock. One that names no pid may be in a later format, so it counts."""
    if not os.path.lexists(lock):
        return False
    return locks.holder(lock) is not None or (os.path.exists(lock) and not locks.field(lock, "pid").isdigit())


def _mate_lock(main: Home, mate: Task) -> str:
    return main.file(f".secondmate-liveness-{mate.id}.lock")


def _control_lock(main: Home, mate: Task) -> str:
    return main.file(f".control-{mate.id}.lock")


def _ledger_path(main: Home, mate: Task) -> str:
    return main.file(f".secondmate-relaunch-{mate.id}")


def _read_ledger(main: Home, mate: Task) -> Ledger:
    path = _ledger_path(main, mate)
    ledger = parse_ledger(files.read_text(path))
    return ledger._replace(problem=f"{path}: {ledger.problem}") if ledger.problem else ledger


def _note(main: Home, mate: Task, word: str) -> None:
    files.append(_ledger_path(main, mate), f"{int(time.time())}\t{word}\n")

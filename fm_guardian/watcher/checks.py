"""One check: run it, compare what it printed with what was last queued, and queue the difference."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import checks, queue
from fm_guardian.home.checks import Check
from fm_guardian.home.layout import Home
from fm_guardian.host import files, run
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.watcher import sidecars
from fm_guardian.watcher.ledger import Ledger

OUTPUT_LIMIT = 64 << 10
FAILURES = 3  # in a row, before they are a wake
_SHOWN = 2000
_FIRSTMATE_TIMEOUT = 30
# Runs the verified bytes, not the file, which may have changed since. Its stdin is empty.
_RUN_SCRIPT = ("bash", "-c", "exec bash /dev/fd/3 3<&0 </dev/null")


class State(NamedTuple):
    seen: str = ""  # the output that was last queued
    failures: int = 0  # runs in a row that told us nothing
    reported: str = ""  # the trouble that was last queued: "failing", or a digest of a refusal
    problem: str = ""  # the last such trouble, in words


def answered(result: run.Result) -> bool:
    """Whether a run told us the state. Many programs print theirs and then exit with a code for it."""
    return not result.timed_out and (result.ok or bool(result.stdout.strip()))


def judge(before: State, check: Check, result: run.Result | None, timeout: float) -> tuple[State, list[str]]:
    """The next state, and what must be said. `result` is None for a check that may not run."""
    if result is None:
        tag = files.short_hash(check.script + os.fsencode(check.refusal))
        text = f"not run, because {check.refusal}; register a check with `fm-guardian check add`"
        return State(before.seen, 0, tag, check.refusal), [text] * (before.reported != tag)

    # Output counts whatever the exit status: a check that spoke may never say it again.
    output = "\n".join(line.rstrip() for line in result.text.strip().splitlines())
    notes = [f"cut at {OUTPUT_LIMIT} bytes"] * result.truncated + [result.outcome] * (not result.ok)
    said = printable(output, _SHOWN) + (f" ({'; '.join(notes)})" if notes else "")
    news = [said] if output and output != before.seen else []
    if answered(result):
        return State(output), news  # silence clears the marker: an edge-triggered check may repeat itself

    failures = before.failures + 1
    problem = f"timed out after {timeout:g}s" if result.timed_out else result.outcome
    due = result.timed_out or failures >= FAILURES
    if due and before.reported != "failing" and not news:
        count = "" if result.timed_out else f"failed {failures} times in a row: it "
        news = [f"{count}{problem}, so its state is unknown; try `fm-guardian check run {check.name}`"]
    reported = "failing" if due or before.reported == "failing" else ""
    return State(output or before.seen, failures, reported, problem), news


def read_state(home: Home, name: str) -> State:
    seen = files.read_text(home.file(checks.SEEN + name)).strip()
    try:
        stored = json.loads(files.read_text(home.file(checks.TROUBLE + name)))
        return State(seen, int(stored["failures"]), str(stored["reported"]), str(stored["problem"]))
    except (ValueError, TypeError, KeyError):
        return State(seen)


def execute(home: Home, check: Check, timeout: float, stopping: Callable[[], bool]) -> run.Result:
    """Run it in a process group of its own, which does not outlive it."""
    env = home.environment()
    env.pop(checks.STUB_VARIABLE, None)
    try:
        child = run.Child(
            check.argv or _RUN_SCRIPT,
            env=env,
            cwd=check.cwd or home.path,
            stdin=b"" if check.argv else check.script,
            limit=OUTPUT_LIMIT,
        )
    except OSError as error:
        return run.Result(run.NOT_STARTED, not_started=printable(cause_of(error), 300))
    deadline = time.monotonic() + timeout
    try:
        while (
            not stopping() and (left := deadline - time.monotonic()) > 0 and not child.poll(min(left, 0.25))
        ):
            pass
    finally:
        result = child.finish(kill_leftovers=True)
    return result


def record(ledger: Ledger, check: Check, result: run.Result | None, timeout: float) -> None:
    """Queue what is new, then move the markers. Needs `checks.guard`."""
    home, path = ledger.home, checks.path_of(ledger.home, check.name)
    if not os.path.lexists(path) and not (result and result.stdout.strip()):
        return  # removed meanwhile. One that removes itself still gets its last word.
    ledger.settle(path)
    before = read_state(home, check.name)
    after, news = judge(before, check, result, timeout)
    rows = [("check", _key(home, check.name), f"check: {printable(path)}: {text}") for text in news]
    ledger.commit(path, rows, lambda: _write_state(home, check.name, before, after))


def run_one(settings: Settings, home: Home, name: str) -> int:
    """`check run`: print what was queued. From a stub, that is what wakes firstmate's watcher."""
    from_stub = checks.STUB_VARIABLE in os.environ
    timeout = _within_firstmate(settings) if from_stub else settings.check_timeout
    result, wakes = run_now(home, name, timeout)
    _print(wakes, checks.path_of(home, name), for_firstmate=from_stub and home.is_checkout)
    if from_stub or answered(result):
        return 0
    raise GuardianError(f"the check {name} {result.complaint}", "`fm-guardian check list` shows its command.")


def run_now(home: Home, name: str, timeout: float) -> tuple[run.Result, list[queue.Wake]]:
    """Run one check and the catch-all, in a process that has nothing else to do."""
    check = checks.find(home, name)
    if check.refusal:
        raise GuardianError(
            f"the check {name} is not registered: {check.refusal}",
            "Register a command with `fm-guardian check add NAME -- CMD...`.",
        )
    stopped: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stopped.append(received))
    result = execute(home, check, timeout, lambda: bool(stopped))
    if stopped and result.timed_out and not result.stdout.strip():
        raise SystemExit(128 + stopped[0])

    ledger = Ledger(home, 10)
    try:
        with checks.guard(home):
            record(ledger, check, result, timeout)
            sidecars.sweep(ledger)
            for subject in ledger.owed():
                ledger.settle(subject)
    except OSError as error:
        raise GuardianError(
            f"the check {name} could not be recorded ({cause_of(error)})",
            "Its marker has not moved, so the next run reports the same change.",
        ) from None
    return result, ledger.queued


def _key(home: Home, name: str) -> str:
    """Firstmate queues what a stub prints under the stub's path, and its drain shows one row for each key.

    So that key makes one row of ours and theirs, unless an earlier change is still waiting under it.
    """
    path = checks.path_of(home, name)
    if home.is_checkout and all(wake.key != path for wake in queue.read(home)):
        return path
    return queue.own_key(printable(name + checks.SCRIPT))


def _print(wakes: list[queue.Wake], path: str, *, for_firstmate: bool) -> None:
    for wake in wakes:
        # Printed, any other row would hide the one under our path. The downtime marker announces those.
        stream = sys.stderr if for_firstmate and wake.key != path else sys.stdout
        print(wake.payload.removeprefix(f"check: {printable(path)}: "), file=stream)


def _within_firstmate(settings: Settings) -> float:
    """Firstmate kills a slow stub without a word, so our deadline must come first."""
    theirs = settings.check_timeout if "FM_CHECK_TIMEOUT" in os.environ else _FIRSTMATE_TIMEOUT
    return min(settings.check_timeout, max(theirs - 3, theirs / 2))


def _write_state(home: Home, name: str, before: State, after: State) -> None:
    if after.seen != before.seen:
        files.write(home.file(checks.SEEN + name), after.seen + "\n")
    if not after.problem:
        files.remove(home.file(checks.TROUBLE + name))
    elif after[1:] != before[1:]:
        trouble = {"failures": after.failures, "reported": after.reported, "problem": after.problem}
        files.write(home.file(checks.TROUBLE + name), json.dumps(trouble))

"""One check: run it, compare what it printed with what was last queued, and queue the difference."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import checks, queue
from fm_guardian.home.checks import Check
from fm_guardian.home.layout import Home
from fm_guardian.host import files, records, run
from fm_guardian.host.service import Service
from fm_guardian.host.text import printable
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings
from fm_guardian.watcher import sidecars
from fm_guardian.watcher.wake_writer import WakeWriter

OUTPUT_LIMIT = 64 << 10
FAILURES = 3  # in a row, before they are a wake
_SHOWN = 2000
_FIRSTMATE_TIMEOUT = 30
# Runs the verified bytes, not the file, which may have changed since. Its stdin is empty.
_RUN_SCRIPT = ("bash", "-c", "exec bash /dev/fd/3 3<&0 </dev/null")


class CheckRecord(NamedTuple):
    seen: str = ""  # the output that was last queued
    failures: int = 0  # runs in a row that told us nothing
    reported: str = ""  # the trouble that was last queued: "failing", or the hash of a refusal
    problem: str = ""  # the last such trouble, in words


class _CheckTrouble(NamedTuple):
    """The stored part of a CheckRecord, other than `seen`."""

    failures: int = 0
    reported: str = ""
    problem: str = ""


def answered(result: run.Result) -> bool:
    """Whether a run told us the state. Many programs print theirs and then exit with a code for it."""
    return not result.timed_out and (result.ok or bool(result.stdout.strip()))


def judge(
    before: CheckRecord, check: Check, result: run.Result | None, timeout: float
) -> tuple[CheckRecord, list[str]]:
    """The next state, and what must be said. `result` is None for a check that may not run."""
    if result is None:
        tag = files.short_hash(check.script + os.fsencode(check.refusal))
        text = f"not run, because {check.refusal}; register a check with `fm-guardian check add`"
        return CheckRecord(before.seen, 0, tag, check.refusal), [] if before.reported == tag else [text]

    # Output counts whatever the exit status: a check that spoke may never say it again.
    output = "\n".join(line.rstrip() for line in result.text.strip().splitlines())
    notes = [f"cut at {OUTPUT_LIMIT} bytes"] if result.truncated else []
    if not result.ok:
        notes.append(result.outcome)
    said = printable(output, _SHOWN) + (f" ({'; '.join(notes)})" if notes else "")
    news = [said] if output and output != before.seen else []
    if answered(result):
        return CheckRecord(output), news  # silence clears the marker, so the same output is news again

    failures = before.failures + 1
    problem = f"timed out after {timeout:g}s" if result.timed_out else result.outcome
    due = result.timed_out or failures >= FAILURES
    if due and before.reported != "failing" and not news:
        count = "" if result.timed_out else f"failed {failures} times in a row: it "
        news = [f"{count}{problem}, so its state is unknown; try `fm-guardian check run {check.name}`"]
    reported = "failing" if due or before.reported == "failing" else ""
    return CheckRecord(output or before.seen, failures, reported, problem), news


def read_state(home: Home, name: str) -> CheckRecord:
    seen = files.read_text(home.file(checks.SEEN + name)).strip()
    trouble = records.load(_CheckTrouble, home.file(checks.TROUBLE + name)) or _CheckTrouble()
    return CheckRecord(seen, trouble.failures, trouble.reported, trouble.problem)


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
    try:
        poll_until(lambda: child.poll(min(timeout, 0.25)) or stopping(), timeout, 0)
    finally:
        result = child.finish(kill_leftovers=True)
    return result


def record(writer: WakeWriter, check: Check, result: run.Result | None, timeout: float) -> None:
    """Queue what is new, then move the markers. Needs `checks.guard`."""
    home, path = writer.home, checks.path_of(writer.home, check.name)
    if not os.path.lexists(path) and not (result and result.stdout.strip()):
        return  # it was removed meanwhile. The output of one that removes itself is still queued.
    writer.flush(path)
    before = read_state(home, check.name)
    after, news = judge(before, check, result, timeout)
    rows = [queue.Row("check", _key(home, check.name), f"check: {printable(path)}: {text}") for text in news]
    writer.commit(path, rows, lambda: _write_state(home, check.name, before, after))


def run_one(settings: Settings, home: Home, name: str) -> int:
    """`check run`: print what was queued. From a stub, that is what wakes firstmate's watcher."""
    from_stub = checks.STUB_VARIABLE in os.environ
    timeout = _within_firstmate(settings) if from_stub else settings.check_timeout
    result, wakes = run_now(home, name, timeout)
    path = checks.path_of(home, name)
    for wake in wakes:
        stream = sys.stdout if not from_stub or home.stub_prints(wake, path) else sys.stderr
        print(wake.payload.removeprefix(f"check: {printable(path)}: "), file=stream)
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
    service = Service()
    service.stop_on_signals()
    result = execute(home, check, timeout, lambda: service.stopping)
    if service.stopping and result.timed_out and not result.stdout.strip():
        raise SystemExit(128 + service.stop_signal)
    writer = WakeWriter(home, 10)
    try:
        with checks.guard(home):
            record(writer, check, result, timeout)
            sidecars.sweep(writer)
            writer.flush_all()
    except OSError as error:
        raise GuardianError(
            f"the check {name} could not be recorded ({cause_of(error)})",
            "Its marker has not moved, so the next run reports the same change.",
        ) from None
    return result, writer.queued


def _key(home: Home, name: str) -> str:
    shared = home.shared_check_key(checks.path_of(home, name))
    return shared or queue.own_key(printable(name + checks.SCRIPT))


def _within_firstmate(settings: Settings) -> float:
    """Firstmate kills a slow stub without a word, so our deadline must come first."""
    theirs = settings.check_timeout if "FM_CHECK_TIMEOUT" in os.environ else _FIRSTMATE_TIMEOUT
    return min(settings.check_timeout, max(theirs - 3, theirs / 2))


def _write_state(home: Home, name: str, before: CheckRecord, after: CheckRecord) -> None:
    if after.seen != before.seen:
        files.write(home.file(checks.SEEN + name), after.seen + "\n")
    if not after.problem:
        files.remove(home.file(checks.TROUBLE + name))
    elif after._replace(seen=before.seen) != before:
        trouble = _CheckTrouble(after.failures, after.reported, after.problem)
        records.save(home.file(checks.TROUBLE + name), trouble)

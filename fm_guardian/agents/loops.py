"""Finds a loop: the same tool call with the same failing result, again and again, and nothing between."""

import json
import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fm_guardian.agents import transcripts
from fm_guardian.agents.messages import quoted
from fm_guardian.agents.transcripts import MALFORMED, JsonObject
from fm_guardian.host.files import short_hash

LOOP_AFTER = 15  # failures in a row
_FIRST_WINDOW, _LAST_WINDOW = 64 << 10, 64 << 20  # bytes at a transcript's end in which a start is sought
_COMPARED = 16 << 10  # characters at each end of a result
_DESCRIPTIONS = ("description", "justification", "instruction")  # the model's words about its call
_INCIDENTAL = (
    r"(?i)(?<!\d)\d+(\.\d+)? ?([mµun]?s|secs?|(milli)?seconds?|m|min(utes?)?|h)(?![a-z])"
    r"|\d\d?[:_]\d\d[:_]\d\d([.,_]\d+)?|\d{4}-\d\d-\d\d|\b1\d{9}(\d{3})?(\.\d+)?\b"
    r"|(\bpg?id|process|\(node|shell_?id|duration\w*|elapsed|time(_seconds)?|token.count)\W{1,4}[\d.]+"
    r"|chunk.id\W+\w+|\b0x[\da-f]{6,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
    r"|(saved to|full output[^/\n]{0,20}):? /\S+|/tmp/\S+|\(\d+\) panicked"
)


class Call(NamedTuple):
    name: str
    arguments: object


class Result(NamedTuple):
    failed: bool
    content: object = ""
    at: float = 0


Step = Call | Result
BREAK = Result(failed=False)  # a prompt or the end of a turn, which ends a loop as a success does
StepsOf = Callable[[JsonObject], Iterable[Step]]


class Streak(NamedTuple):
    """The failures in a row of an agent's last call."""

    call: str = ""  # a hash, like `result`
    words: str = ""  # the call, for a person
    is_running: bool = False
    result: str = ""
    failures: int = 0
    looped_at: float = 0  # when it became a loop
    failed_at: float = 0
    is_whole: bool = False  # what came before it was seen

    @property
    def is_loop(self) -> bool:
        return self.failures >= LOOP_AFTER

    def is_loop_since(self, started_at: float) -> bool:
        """A process that resumes a conversation does not inherit its loop."""
        return self.is_loop and self.failed_at >= started_at


class Trail(NamedTuple):
    """How far an agent's calls have been read."""

    source: str = ""
    offset: int = 0
    last_id: str = ""  # in a database
    streak: Streak = Streak()


def after(streak: Streak, step: Step) -> Streak:
    """Pure. An edit is another call, so it ends a streak. One call counts as one failure at most."""
    if isinstance(step, Call):
        given = step.arguments
        if isinstance(given, dict):
            given = {name: value for name, value in given.items() if name not in _DESCRIPTIONS}
        if (call := short_hash(json.dumps([step.name, given], sort_keys=True))) == streak.call:
            return streak._replace(is_running=True)
        words = quoted(given if isinstance(given, str) else transcripts.call_words(step.name, given))
        return Streak(call, words, is_running=True, is_whole=streak.is_whole or bool(streak.call))
    if step is BREAK or (streak.is_running and not step.failed):
        return Streak(is_whole=True)
    if not streak.is_running:
        return streak
    result = _gist(step.content)
    failures = streak.failures + 1 if result == streak.result else 1
    looped_at = step.at if failures == LOOP_AFTER else streak.looped_at
    is_whole = streak.is_whole or failures <= streak.failures
    return Streak(streak.call, streak.words, False, result, failures, looped_at, step.at, is_whole)


def follow(path: str, steps_of: StepsOf, trail: Trail) -> Trail:
    """Read what was appended. A new transcript is read from as far back as its streak goes."""
    info = os.stat(path)
    source, window = f"{path} {info.st_ino}", _FIRST_WINDOW
    if trail.source == source and 0 <= info.st_size - trail.offset <= _LAST_WINDOW:
        return _read_on(path, steps_of, trail) if info.st_size > trail.offset else trail
    while True:
        trail = _read_on(path, steps_of, Trail(source, max(0, info.st_size - window)), is_mid_line=True)
        is_enough = trail.streak.is_whole or (trail.streak.is_loop and window >= transcripts.TAIL_LIMIT)
        if is_enough or window >= min(info.st_size, _LAST_WINDOW):
            return trail
        window *= 4


def _read_on(path: str, steps_of: StepsOf, trail: Trail, *, is_mid_line: bool = False) -> Trail:
    streak, offset = trail.streak, trail.offset
    lines = transcripts.lines_from(path, offset)
    if is_mid_line and offset:
        _, offset = next(lines, (b"", offset))
    for line, end in lines:
        offset = end
        try:
            for step in steps_of(transcripts.parse(line)):
                streak = after(streak, step)
        except MALFORMED:  # it may have been an edit
            streak = after(streak, BREAK)
    return trail._replace(offset=offset, streak=streak)


def _gist(content: object) -> str:
    """A hash of a result, without its durations, times and ids."""
    blocks = content if isinstance(content, list) else [content]
    text = "\n".join(str(each.get("text", each) if isinstance(each, dict) else each) for each in blocks)
    head, tail = (re.sub(_INCIDENTAL, "", end) for end in (text[: 2 * _COMPARED], text[-2 * _COMPARED :]))
    return short_hash(ascii(head[:_COMPARED] + tail[-_COMPARED:]))

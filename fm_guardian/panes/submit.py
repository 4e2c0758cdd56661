"""The only route into a pane: check, paste once, read back, send Enter alone, confirm."""

import re
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from fm_guardian.errors import GuardianError
from fm_guardian.panes.composer import ComposerReading
from fm_guardian.panes.ghosts import ATTACHMENT
from fm_guardian.panes.look import DRIVERS, TypingCheck, look
from fm_guardian.panes.model import Endpoint, KeysRefused, PaneError
from fm_guardian.panes.screen import blanked
from fm_guardian.settings import Settings

MAX_BYTES = 750  # past about 800 characters Claude wraps a paste in tags, and a prefix is no longer first
MARK = "\u2063"
_PATIENCE = 3.0  # seconds for a slow agent to draw, beyond `confirm_wait`
_QUEUED = 20.0  # for one that has taken the Enter and keeps the text until it is ready, as Codex does
_STEP = 0.1
_LEAST_SCROLLED = 40
_LIVE = ("", "busy", "pending", "unknown")  # the causes under which the agent still has the keys


class Outcome(NamedTuple):
    """
    delivered    the agent took the text
    deferred     nothing was sent; `cause` is the look's
    unconfirmed  the text was typed; `cause` is not-shown, mismatch, still-pending or the look's
    failed       the call named by `cause`, paste or enter, failed; the text may be in the composer
    """

    state: Literal["delivered", "deferred", "unconfirmed", "failed"]
    cause: str
    detail: str
    look: TypingCheck  # the read that decided
    enters: int = 0


def submit(
    endpoint: Endpoint,
    text: str,
    pid: int,
    settings: Settings,
    before_typing: Callable[[], object] | None = None,
) -> Outcome:
    """Type one line for the agent `pid`. If `before_typing` raises, nothing is typed."""
    check_text(text)
    seen = look(endpoint, settings, pid)
    if seen.cause:
        return Outcome("deferred", seen.cause, seen.detail, seen)
    if before_typing:
        before_typing()
    endpoint = _pinned(endpoint, seen)
    try:
        DRIVERS[endpoint.backend].paste(endpoint, seen.occupant.pane, text, seen.harness)
    except KeysRefused as refusal:
        return Outcome("deferred", str(refusal), "the pane changed just before the paste", seen)
    except PaneError as error:
        return Outcome("failed", "paste", str(error), seen)
    time.sleep(settings.confirm_wait)  # an Enter in the same burst would be part of the paste
    seen = _watch(endpoint, pid, settings, _PATIENCE, lambda now: holds(now.reading, text, just_typed=True))
    if seen.cause in _LIVE and seen.reading.verdict == "empty":
        return Outcome("unconfirmed", "not-shown", "the text did not appear in the composer", seen)
    return _send(endpoint, text, pid, settings, seen)


def finish(endpoint: Endpoint, text: str, pid: int, settings: Settings) -> Outcome:
    """Submit text that an earlier run left in the composer. Any other content is deferred as `not-ours`."""
    check_text(text)
    seen = look(endpoint, settings, pid)
    if seen.cause not in ("", "pending"):
        return Outcome("deferred", seen.cause, seen.detail, seen)
    if not holds(seen.reading, text):
        return Outcome("deferred", "not-ours", "the composer does not hold that text", seen)
    return _send(_pinned(endpoint, seen), text, pid, settings, seen)


def check_text(text: str) -> None:
    """Refuse a line that an agent would take for anything but a message."""
    shown = text.replace(MARK, "").strip()
    if not shown or not text.replace(MARK, "").isprintable():
        problem = "is blank, or holds a line break or control character"
    elif len(text.encode()) > MAX_BYTES:
        problem = f"is longer than {MAX_BYTES} bytes"
    elif shown[0] in "/!#@$&?-":
        problem = f"starts with '{shown[0]}', which would make it a command"
    elif re.search(r"(^|\s)@\S*$|\\$", shown):
        problem = "ends in @word or a backslash, which would take the Enter"
    else:
        return
    raise GuardianError(f"the text for the pane {problem}", "Give one short line with a fixed start and end.")


def holds(reading: ComposerReading, text: str, *, just_typed: bool = False) -> bool:
    """Whether the composer holds this text and nothing else.

    The end of a scrolled text, or a collapsed paste that gives no length, could be anybody's.
    They count only when we have just pasted into a composer that was empty.
    """
    if reading.verdict != "pending":
        return False
    shown, wanted = ("".join(blanked(each).split()) for each in (reading.text, text))
    if shown == wanted:
        return True
    if ATTACHMENT.fullmatch(shown) and shown.lower().startswith("[paste"):
        if length := re.search(r"(\d+) char", reading.text):
            return int(length[1]) in (len(text), len(blanked(text)), len(text.encode()))
        lines = re.search(r"(\+?\d+) line", reading.text)
        return just_typed and (not lines or lines[1] in ("1", "+0"))
    return just_typed and len(shown) >= _LEAST_SCROLLED and wanted.endswith(shown)


def _pinned(endpoint: Endpoint, seen: TypingCheck) -> Endpoint:
    """A window's name can come to mean another pane between two steps."""
    return endpoint._replace(target=seen.occupant.pane) if endpoint.backend == "tmux" else endpoint


def _send(endpoint: Endpoint, text: str, pid: int, settings: Settings, seen: TypingCheck) -> Outcome:
    was_busy = seen.reading.busy
    tries, enters = max(1, settings.confirm_tries), 0

    def ours(now: TypingCheck) -> bool:
        return now.cause in _LIVE and holds(now.reading, text, just_typed=True)

    def taken(now: TypingCheck) -> bool:
        started = now.reading.verdict == "unknown" and now.reading.busy and not was_busy
        return now.cause in _LIVE and (now.reading.verdict == "empty" or started)

    def queued(now: TypingCheck) -> bool:
        return ours(now) and now.reading.busy and not was_busy

    limit = time.monotonic() + _QUEUED
    while enters < tries and ours(seen):
        try:
            DRIVERS[endpoint.backend].enter(endpoint, seen.occupant.pane)
        except KeysRefused as refusal:
            return Outcome("unconfirmed", str(refusal), "the pane changed just before Enter", seen, enters)
        except PaneError as error:
            return Outcome("failed", "enter", str(error), seen, enters)
        enters += 1
        seen = _watch(endpoint, pid, settings, settings.confirm_wait, taken)
        if queued(seen):
            seen = _watch(endpoint, pid, settings, limit - time.monotonic(), lambda now: not queued(now))
        if not taken(seen) and (enters == tries or not ours(seen)):
            seen = _watch(endpoint, pid, settings, _PATIENCE, taken)
        if taken(seen):
            return Outcome("delivered", "", "", seen, enters)
    if ours(seen):
        return Outcome("unconfirmed", "still-pending", "Enter left the text in the composer", seen, enters)
    if seen.cause in _LIVE and seen.reading.verdict == "pending":
        return Outcome("unconfirmed", "mismatch", "the composer holds other text than ours", seen, enters)
    return Outcome("unconfirmed", seen.cause, seen.detail, seen, enters)


def _watch(
    endpoint: Endpoint, pid: int, settings: Settings, wait: float, done: Callable[[TypingCheck], bool]
) -> TypingCheck:
    """The first look that settles the matter, or the last one."""
    deadline = time.monotonic() + wait
    while True:
        seen = look(endpoint, settings, pid)
        if done(seen) or seen.cause in ("target-lost", "not-the-agent") or time.monotonic() >= deadline:
            return seen
        time.sleep(_STEP)

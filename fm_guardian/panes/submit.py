"""The only route into a pane: check, paste once, read back, send Enter alone, confirm."""

import re
import time
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.errors import GuardianError
from fm_guardian.host.waiting import poll_until
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.composer import ComposerReading
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, KeysRefused, PaneError, TypingCause
from fm_guardian.panes.placeholder import ATTACHMENT
from fm_guardian.panes.reasons import ComposerVerdict
from fm_guardian.panes.screen import blanked
from fm_guardian.settings import Settings

MAX_BYTES = 750  # past about 800 characters Claude wraps a paste in tags, and a prefix is no longer first
MARK = "\u2063"
_DRAW_WAIT = 3.0  # seconds for a slow agent to draw, beyond `confirm_wait`
_QUEUE_WAIT = 20.0  # for one that has taken the Enter and keeps the text until it is ready, as Codex does
_LEAST_SCROLLED = 40  # characters of a scrolled text that must be in sight


class SubmitState(StrEnum):
    DELIVERED = "delivered"  # the agent took the text
    DEFERRED = "deferred"  # nothing was sent
    UNCONFIRMED = "unconfirmed"  # the text was typed, but was not seen to be taken
    FAILED = "failed"  # the call to paste or to enter failed; the text may be in the composer


class Submission(NamedTuple):
    state: SubmitState
    cause: str  # a TypingCause, unless the caller has put in a cause of its own
    detail: str
    look: TypingCheck  # the check that decided
    enters: int = 0


class Typist:
    """Types one line for one agent. `check` looks at a pane, and says whether that agent may be typed to."""

    def __init__(
        self, endpoint: Endpoint, text: str, check: Callable[[Endpoint], TypingCheck], settings: Settings
    ) -> None:
        check_text(text)
        self._endpoint, self._text, self._check, self._settings = endpoint, text, check, settings

    def submit(self, before_typing: Callable[[], object] | None = None) -> Submission:
        """If `before_typing` raises, nothing is typed."""
        seen = self._check(self._endpoint)
        if seen.cause:
            return Submission(SubmitState.DEFERRED, seen.cause, seen.detail, seen)
        if before_typing:
            before_typing()
        self._pin(seen)
        try:
            backend_of(self._endpoint.backend).paste(
                self._endpoint, seen.occupant.pane, self._text, force_brackets=seen.needs_paste
            )
        except KeysRefused as refusal:
            return Submission(SubmitState.DEFERRED, refusal.cause, _refused(refusal, "the paste"), seen)
        except PaneError as error:
            return Submission(SubmitState.FAILED, TypingCause.PASTE, str(error), seen)
        time.sleep(self._settings.confirm_wait)  # an Enter in the same burst would be part of the paste
        seen = self._watch(_DRAW_WAIT, lambda now: holds(now.reading, self._text, just_typed=True))
        if seen.agent_has_keys and seen.reading.verdict is ComposerVerdict.EMPTY:
            detail = "the text did not appear in the composer"
            return Submission(SubmitState.UNCONFIRMED, TypingCause.NOT_SHOWN, detail, seen)
        return self._press_enter(seen)

    def finish(self) -> Submission:
        """Submit text that an earlier run left in the composer. Any other content is deferred."""
        seen = self._check(self._endpoint)
        if seen.cause not in (TypingCause.NONE, TypingCause.PENDING):
            return Submission(SubmitState.DEFERRED, seen.cause, seen.detail, seen)
        if not holds(seen.reading, self._text):
            detail = "the composer does not hold that text"
            return Submission(SubmitState.DEFERRED, TypingCause.NOT_OURS, detail, seen)
        self._pin(seen)
        return self._press_enter(seen)

    def _pin(self, seen: TypingCheck) -> None:
        """Address the pane by its id from now on. A window's name can come to mean another pane."""
        self._endpoint = backend_of(self._endpoint.backend).pinned(self._endpoint, seen.occupant.pane)

    def _press_enter(self, seen: TypingCheck) -> Submission:
        was_busy = seen.reading.busy
        tries, enters = max(1, self._settings.confirm_tries), 0

        def taken(now: TypingCheck) -> bool:
            started = now.reading.verdict is ComposerVerdict.UNKNOWN and now.reading.busy and not was_busy
            return now.agent_has_keys and (now.reading.verdict is ComposerVerdict.EMPTY or started)

        def queued(now: TypingCheck) -> bool:
            return self._shows_our_text(now) and now.reading.busy and not was_busy

        queue_deadline = time.monotonic() + _QUEUE_WAIT
        while enters < tries and self._shows_our_text(seen):
            try:
                backend_of(self._endpoint.backend).enter(self._endpoint, seen.occupant.pane)
            except KeysRefused as refusal:
                detail = _refused(refusal, "Enter")
                return Submission(SubmitState.UNCONFIRMED, refusal.cause, detail, seen, enters)
            except PaneError as error:
                return Submission(SubmitState.FAILED, TypingCause.ENTER, str(error), seen, enters)
            enters += 1
            seen = self._watch(self._settings.confirm_wait, taken)
            if queued(seen):
                seen = self._watch(queue_deadline - time.monotonic(), lambda now: not queued(now))
            if not taken(seen) and (enters == tries or not self._shows_our_text(seen)):
                seen = self._watch(_DRAW_WAIT, taken)
            if taken(seen):
                return Submission(SubmitState.DELIVERED, TypingCause.NONE, "", seen, enters)
        return Submission(SubmitState.UNCONFIRMED, *self._why_unconfirmed(seen), seen, enters)

    def _why_unconfirmed(self, seen: TypingCheck) -> tuple[TypingCause, str]:
        if self._shows_our_text(seen):
            return TypingCause.STILL_PENDING, "Enter left the text in the composer"
        if seen.agent_has_keys and seen.reading.verdict is ComposerVerdict.PENDING:
            return TypingCause.MISMATCH, "the composer holds other text than ours"
        return seen.cause, seen.detail

    def _shows_our_text(self, seen: TypingCheck) -> bool:
        return seen.agent_has_keys and holds(seen.reading, self._text, just_typed=True)

    def _watch(self, wait: float, done: Callable[[TypingCheck], bool]) -> TypingCheck:
        """Check the pane until `done` holds, the agent is gone or the time is up. Returns the last check."""
        gone = (TypingCause.TARGET_LOST, TypingCause.NOT_THE_AGENT)
        return poll_until(
            lambda: self._check(self._endpoint), wait, done=lambda seen: done(seen) or seen.cause in gone
        )


def check_text(text: str) -> None:
    if problem := text_problem(text):
        raise GuardianError(
            f"the text for the pane {problem}", "Give one short line with a fixed start and end."
        )


def as_message(text: str) -> str:
    """A person's text as one line. It loses the mark, which says that a program wrote it."""
    return " ".join(text.replace(MARK, "").split())


def text_problem(text: str) -> str:
    """Why an agent would take the line for anything but a message. Empty if it would not."""
    shown = text.replace(MARK, "").strip()
    if not shown or not text.replace(MARK, "").isprintable():
        return "is blank, or holds a line break or control character"
    if len(text.encode()) > MAX_BYTES:
        return f"is longer than {MAX_BYTES} bytes"
    if shown[0] in "/!#@$&?-":
        return f"starts with '{shown[0]}', which would make it a command"
    if re.search(r"(^|\s)@\S*$|\\$", shown):
        return "ends in @word or a backslash, which would take the Enter"
    return ""


def holds(reading: ComposerReading, text: str, *, just_typed: bool = False) -> bool:
    """Whether the composer holds this text and nothing else.

    The end of a scrolled text, or a collapsed paste that gives no length, could be anybody's.
    They count only when we have just pasted into a composer that was empty.
    """
    if reading.verdict is not ComposerVerdict.PENDING:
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


def _refused(refusal: KeysRefused, step: str) -> str:
    if refusal.cause is TypingCause.TOO_LATE:
        return f"the server answered too late, so {step} was dropped"
    return f"the pane changed just before {step}"

"""Sending an agent one line, or the key that closes its limit menu, through the guarded route of `panes`."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Protocol

from fm_guardian.agents.look import look
from fm_guardian.agents.messages import MessageTime
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.screens import judge_screen
from fm_guardian.agents.states import AgentState
from fm_guardian.errors import GuardianError
from fm_guardian.host.waiting import poll_until
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, PaneError, TypingCause
from fm_guardian.panes.screen import plain_text
from fm_guardian.panes.submit import MARK, Submission, SubmitState, Typist
from fm_guardian.settings import Settings

DOORBELL = "doorbell"  # the cause of a deferral when a home could not record the text
_MENU_CLOSES_WITHIN = 5


class Doorbell(Protocol):
    """A home, as far as typing needs it."""

    def needs_doorbell(self, harness: str) -> bool: ...

    def ring_doorbell(self, digest: str) -> str: ...


class Leftover(Enum):
    """What a look for earlier text in the composer found."""

    FOUND = auto()  # and Enter was sent
    BLOCKED = auto()  # something else is in the way
    GONE = auto()  # the composer is empty


def deliver(
    endpoint: Endpoint,
    text: str,
    pid: int,
    settings: Settings,
    *,
    record: Callable[[str], object],
    undo: Callable[[], object] = lambda: None,
    home: Doorbell | None = None,
) -> Submission:
    """Store, type and confirm one line, so that no crash can lead to typing it twice.

    `record` gets the line just before the first key; if it raises, nothing is typed. `undo` is called if
    the pane then changed, and nothing was typed after all. Text that `home` has marked goes through its
    doorbell, for an agent that would strip the mark.
    """
    if home and text.startswith(MARK):
        seen = look(endpoint, settings, pid)  # first, so that a deferral leaves no record in the home
        if seen.cause:
            return deferred(seen)
        try:
            text = home.ring_doorbell(text) if home.needs_doorbell(seen.harness) else text
        except GuardianError as error:
            return deferred(seen, DOORBELL, str(error))
    recorded = []
    submission = submit(endpoint, text, pid, settings, lambda: recorded.append(record(text)))
    if recorded and submission.state is SubmitState.DEFERRED:
        undo()
    return submission


def finish_leftover(
    endpoint: Endpoint, text: str, pid: int, settings: Settings
) -> tuple[Leftover, Submission]:
    """Send Enter for a line that `deliver` recorded and did not confirm, if it is still in the composer."""
    finished = finish(endpoint, text, pid, settings)
    if finished.state is not SubmitState.DEFERRED:
        return Leftover.FOUND, finished
    return (Leftover.BLOCKED, deferred(finished.look)) if finished.look.cause else (Leftover.GONE, finished)


def deferred(seen: TypingCheck, cause: str = "", detail: str = "") -> Submission:
    """Nothing was typed: for the look's own reason, unless another is given."""
    return Submission(SubmitState.DEFERRED, cause or seen.cause, detail or seen.detail, seen)


def submit(
    endpoint: Endpoint,
    text: str,
    pid: int,
    settings: Settings,
    before_typing: Callable[[], object] | None = None,
) -> Submission:
    """Type one line for the agent `pid`. If `before_typing` raises, nothing is typed."""
    typist = _typist(endpoint, text, pid, settings)
    with keyboard(pid) as is_ours:
        return typist.submit(before_typing) if is_ours else _taken(endpoint, pid, settings)


def finish(endpoint: Endpoint, text: str, pid: int, settings: Settings) -> Submission:
    """Submit text that an earlier run left in the composer. Any other content is deferred as `not-ours`."""
    typist = _typist(endpoint, text, pid, settings)
    with keyboard(pid) as is_ours:
        return typist.finish() if is_ours else _taken(endpoint, pid, settings)


def close_limit_menu(
    endpoint: Endpoint, pid: int, settings: Settings, before_key: Callable[[], object]
) -> bool:
    """Send one key, if the screen shows a limit menu that we know. True once the composer is back, empty."""
    seen = look(endpoint, settings, pid)
    if not (key := limit_menu_key(seen, settings)):
        return False
    before_key()
    try:
        backend_of(endpoint.backend).press(endpoint, seen.occupant.pane, key)
    except PaneError:
        return False
    return poll_until(lambda: not look(endpoint, settings, pid).cause, _MENU_CLOSES_WITHIN)


def limit_menu_key(seen: TypingCheck, settings: Settings) -> str | None:
    """The key is read from the menu's own words, since its items and their order vary."""
    program = program_of(seen.harness)
    if seen.capture is None or not program.screen.closes_limit_menu:
        return None
    if not seen.agent_has_keys and seen.cause is not TypingCause.BLOCKED:
        return None
    status = judge_screen(seen.capture, program, MessageTime(time.time()), settings)
    if status.state is not AgentState.LIMITED or not status.menu_open:
        return None
    keys: list[str] = re.findall(program.screen.closes_limit_menu, plain_text(seen.capture.screen))
    return keys[-1].lower() if keys else None


def _typist(endpoint: Endpoint, text: str, pid: int, settings: Settings) -> Typist:
    return Typist(endpoint, text, lambda pane: look(pane, settings, pid), settings)


@contextlib.contextmanager
def keyboard(pid: int) -> Iterator[bool]:
    """Keep the monitor and an away daemon from typing for one agent at once. False if the other is at it.

    The lock is on the agent's folder in /proc, so it needs no disk and leaves nothing behind.
    """
    with contextlib.ExitStack() as held:
        is_ours = True
        try:
            folder = os.open(f"/proc/{pid}", os.O_RDONLY)
            held.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_ours = False
        except OSError:  # it has gone, as the look at its pane will say
            pass
        yield is_ours


def _taken(endpoint: Endpoint, pid: int, settings: Settings) -> Submission:
    seen = look(endpoint, settings, pid)
    return deferred(seen._replace(cause=TypingCause.BUSY, detail="another text is being typed"))

"""Answering the request that waits, and interrupting a turn. Each acts once, and is then confirmed."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fm_guardian.agents import dialogs, finding, own_records
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.dialogs import Dialog
from fm_guardian.agents.look import look
from fm_guardian.agents.reader import AgentReader, AgentSighting
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.request import AnswerResult, Choice, Effect, Verdict
from fm_guardian.agents.screen_view import find_dialog
from fm_guardian.agents.states import UNKNOWN_STATUS, AgentState, AgentStatus
from fm_guardian.agents.submit import keyboard
from fm_guardian.agents.transcripts import MALFORMED
from fm_guardian.host.deadline import read_in
from fm_guardian.host.waiting import poll_until
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import KeysRefused, PaneError, ShownRows, TypingCause
from fm_guardian.panes.screen import exact_rows
from fm_guardian.settings import Settings

_CONFIRMED_WITHIN = 10  # seconds
_STEADY_WITHIN = 3  # seconds in which a key that the backend held back is offered again
_BETWEEN_ESCAPES = 0.3  # seconds; sooner, two would be read as one key with Alt
_NO_AGENT = (TypingCause.TARGET_LOST, TypingCause.UNREADABLE, TypingCause.NOT_THE_AGENT)
_KEYS_GO_ASTRAY = (TypingCause.COPY_MODE, TypingCause.INPUT_OFF, TypingCause.SYNCHRONIZED)
NO_ROUTE = "it has no pane, and we type into no terminal that we cannot read"
_TAKEN = AnswerResult(Effect.NONE, "something else is being typed for it")
_HELD_BACK = AnswerResult(Effect.NONE, "its screen keeps changing, or somebody is typing there")


class _RefusedError(Exception):
    """Nothing is sent, for this reason."""


class _Look(NamedTuple):
    pane: TypingCheck | None  # None for an agent that has none
    status: AgentStatus
    dialog: Dialog | None


def answer(
    agent: Agent, digest: str, choice: Choice, settings: Settings, before_effect: Callable[[], object]
) -> AnswerResult:
    """Answer the request with that digest, if it still waits. If `before_effect` raises, nothing is sent."""

    def waiting() -> tuple[TypingCheck | None, Dialog]:
        pane, _, dialog = _look(agent, settings)
        if dialog is None or dialog.request.digest != digest:
            raise _RefusedError("that request no longer waits")
        if dialog.request.doubt and choice.verdict is not Verdict.DENY:
            raise _RefusedError(f"it can only be denied: {dialog.request.doubt}")
        if choice not in dialog.keys:
            raise _RefusedError("its dialog has no such answer")
        if pane and pane.cause in _KEYS_GO_ASTRAY and not dialog.send:
            raise _RefusedError(pane.detail)
        return pane, dialog

    def send() -> Dialog | None:
        pane, dialog = waiting()
        if dialog.send is None:
            return dialog if pane and _press(agent, pane, dialog.keys[choice], dialog.rows) else None
        with contextlib.suppress(OSError, *MALFORMED):  # it may have been sent, which the records will tell
            if not dialog.send(choice):
                raise _RefusedError("its daemon did not take the answer")
        return dialog

    with keyboard(agent.pid) as is_ours:
        if not is_ours:
            return _TAKEN
        try:
            takes_keys_at = waiting()[1].deaf_for + time.monotonic()
            before_effect()
            time.sleep(max(0, takes_keys_at - time.monotonic()))
            sent = poll_until(send, _STEADY_WITHIN)
        except _RefusedError as refusal:
            return AnswerResult(Effect.NONE, str(refusal))
        return _confirm(agent, sent, choice, settings) if sent else _HELD_BACK


def interrupt(agent: Agent, settings: Settings, before_effect: Callable[[], object]) -> AnswerResult:
    """Send Esc into a turn that runs with no dialog. If `before_effect` raises, nothing is sent."""
    escapes = program_of(agent.harness).answers.escapes

    def running() -> TypingCheck:
        pane, status, _ = _look(agent, settings)
        assert pane
        if status.state is AgentState.ASKING:
            raise _RefusedError("it waits at a dialog")
        if pane.cause in _KEYS_GO_ASTRAY:
            raise _RefusedError(pane.detail)
        if not (status.in_turn and pane.cause is TypingCause.BUSY and pane.reading.place):
            raise _RefusedError("it shows no running turn")
        return pane

    def send() -> bool:
        pane = running()
        return _press(agent, pane, "esc", pane.reading.place)  # a dialog would take the composer's place

    def has_stopped() -> bool:
        with contextlib.suppress(_RefusedError):
            status = _look(agent, settings).status
            return status.state is AgentState.IDLE or status.failed
        return False

    if not agent.backend:
        return _through_daemon(agent, "no turn runs", lambda daemon: daemon.interrupt(agent, before_effect))
    if not escapes:
        return AnswerResult(Effect.NONE, f"no key is known to interrupt {agent.harness}")
    with keyboard(agent.pid) as is_ours:
        if not is_ours:
            return _TAKEN
        try:
            running()
            before_effect()
            if not poll_until(send, _STEADY_WITHIN):
                return _HELD_BACK
        except _RefusedError as refusal:
            return AnswerResult(Effect.NONE, str(refusal))
        for _ in range(escapes - 1):
            time.sleep(_BETWEEN_ESCAPES)
            with contextlib.suppress(_RefusedError):
                poll_until(send, _STEADY_WITHIN)
        if poll_until(has_stopped, _CONFIRMED_WITHIN, 0.25):
            return AnswerResult(Effect.DONE)
        return AnswerResult(Effect.UNCONFIRMED, "Esc was sent, but its turn has not ended")


def say_without_keys(agent: Agent, text: str, before_effect: Callable[[], object]) -> AnswerResult:
    """Start a turn of an agent that has no pane. If `before_effect` raises, nothing is sent."""
    return _through_daemon(agent, "it is not at rest", lambda daemon: daemon.say(agent, text, before_effect))


def _through_daemon(agent: Agent, if_refused: str, act: Callable[[dialogs.Daemon], bool]) -> AnswerResult:
    """Raises OSError if the daemon fails, which may be after it has acted."""
    if (daemon := dialogs.daemon_of(agent)) is None:
        is_unproven = agent.terminal and program_of(agent.harness).answers.has_daemon
        return AnswerResult(Effect.NONE, "nothing proves its conversation yet" if is_unproven else NO_ROUTE)
    if finding.live_process(agent) is None:
        return AnswerResult(Effect.NONE, "it has ended")
    before = own_records.last_turn(agent)
    with dialogs.asking_daemon():
        if not act(daemon):
            return AnswerResult(Effect.NONE, if_refused)
    if poll_until(lambda: own_records.last_turn(agent) != before, _CONFIRMED_WITHIN):
        return AnswerResult(Effect.DONE)
    return AnswerResult(Effect.UNCONFIRMED, "its daemon took it, but its records do not show that")


def _look(agent: Agent, settings: Settings) -> _Look:
    """Its pane, and then its records, with nothing kept from an earlier look."""
    pane = look(agent.endpoint, settings, agent.pid) if agent.backend else None
    process = finding.live_process(agent)
    if process is None:
        raise _RefusedError("it has ended")
    if pane and pane.cause in _NO_AGENT:
        raise _RefusedError(pane.detail)
    reader = AgentReader(settings, [Observation(agent, UNKNOWN_STATUS)])
    root = finding.AgentRoot(process, agent.harness, in_foreground=True)
    (seen,) = reader.observe([AgentSighting(root, capture=pane.capture if pane else None)])
    return _Look(pane, seen.status, reader.dialog_of(agent))


def _press(agent: Agent, pane: TypingCheck, key: str, rows: Sequence[int]) -> bool:
    """False only if the backend says that it sent nothing."""
    assert pane.capture
    shown = ShownRows(pane.capture.screen, rows)
    try:
        backend_of(agent.backend).press(agent.endpoint, pane.occupant.pane, key, shown)
    except PaneError as error:
        return not isinstance(error, KeysRefused)
    return True


def _submit_form(agent: Agent, title: str, settings: Settings) -> bool:
    """Press Enter if the dialog at the foot of its screen has that title. False if nothing was sent."""
    pane = look(agent.endpoint, settings, agent.pid)
    if pane.capture is None or pane.cause in _NO_AGENT:
        return False
    rows = exact_rows(pane.capture.screen)
    form = find_dialog(rows, title)
    if form is None or not form.text.startswith(title):
        return False
    return _press(agent, pane, "enter", range(form.top, len(rows)))


def _confirm(agent: Agent, dialog: Dialog, choice: Choice, settings: Settings) -> AnswerResult:
    form = dialog.denial_form if choice.verdict is Verdict.DENY else ""

    def recorded() -> Effect | None:
        nonlocal form
        if form and _submit_form(agent, form, settings):
            form = ""
        with contextlib.suppress(OSError, *MALFORMED):  # a record may be half written
            return read_in(agent.config_dir or agent.cwd, lambda: dialog.confirm(choice), agent.fingerprint)
        return None

    match poll_until(recorded, _CONFIRMED_WITHIN):
        case Effect.DONE:
            return AnswerResult(Effect.DONE)
        case Effect.OVERTAKEN:
            return AnswerResult(Effect.OVERTAKEN, "it was given another answer first")
    return AnswerResult(Effect.UNCONFIRMED, "the answer was sent, but its records do not show it")

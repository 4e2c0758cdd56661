"""The dialog that an agent waits at, as its program's module in `answering` reads it."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, cast

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.request import AgentRequest, Choice, Effect
from fm_guardian.agents.transcripts import MALFORMED
from fm_guardian.host.deadline import read_in
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.model import Capture, PaneError
from fm_guardian.panes.screen import Screen

_LONGEST_TEXT = 64 << 10  # bytes


class Dialog(NamedTuple):
    """A request, and how to answer it. Its functions may raise OSError, or any of `MALFORMED`."""

    request: AgentRequest
    keys: Mapping[Choice, str]  # each possible choice, and its key: `esc`, `enter`, a digit or a letter
    rows: Sequence[int]  # of the screen. A key is sent only while they are unchanged
    # From the records: DONE, OVERTAKEN, or None while they show no answer. It is polled.
    confirm: Callable[[Choice], Effect | None]
    # A route with no race, used in place of the keys. False if it sent nothing.
    send: Callable[[Choice], bool] | None = None
    by_colour: Callable[[Screen], str] | None = None  # a doubt that only the screen's colours can raise
    denial_form: str = ""  # the title of a form that a denial may open, and that Enter submits
    deaf_for: float = 0  # seconds for which it may still ignore a key, since it has only just opened


# A program's `read_dialog`, from the screen's rows. None if they show no permission, question or plan.
DialogReader = Callable[[Agent, list[str]], Dialog | None]


class Daemon(Protocol):
    """The routes with no keys, of a program whose daemon runs its turns. Each may raise OSError."""

    def read_waiting(self, agent: Agent) -> Dialog | None: ...

    def say(self, agent: Agent, text: str, before_effect: Callable[[], object]) -> bool:
        """Start a turn. False, with nothing sent, unless its conversation is open and at rest."""

    def interrupt(self, agent: Agent, before_effect: Callable[[], object]) -> bool:
        """False, with nothing sent, unless a turn runs."""


def daemon_of(agent: Agent) -> Daemon | None:
    rules = program_of(agent.harness).answers
    if not (rules.has_daemon and agent.conversation):
        return None
    return cast(Daemon, importlib.import_module(f"{__package__}.answering.{rules.module}"))


@contextlib.contextmanager
def asking_daemon() -> Iterator[None]:
    """An answer that we cannot read is an OSError, like any other failure of a daemon."""
    try:
        yield
    except MALFORMED:
        raise OSError("its daemon's answer is not in a form that we know") from None


def read_from_daemon(agent: Agent) -> Dialog | None:
    """For an agent with no pane. Raises OSError if its daemon cannot tell."""
    if (daemon := daemon_of(agent)) is None:
        return None
    with asking_daemon():
        dialog = read_in(agent.config_dir, lambda: daemon.read_waiting(agent), agent.fingerprint)
    return dialog and dialog._replace(request=dialog.request._replace(doubt=_doubt(agent, dialog, None)))


def read(agent: Agent, capture: Capture) -> Dialog | None:
    """For an agent that is asking. None if its dialog is no request, or could not be read."""
    module = program_of(agent.harness).answers.module
    if not module:
        return None
    read_dialog: DialogReader = importlib.import_module(f"{__package__}.answering.{module}").read_dialog
    try:
        screen = Screen(capture.screen)
        rows = screen.rows
        dialog = read_in(agent.config_dir or agent.cwd, lambda: read_dialog(agent, rows), agent.fingerprint)
    except (OSError, *MALFORMED):
        return None
    if dialog is None:
        return None
    return dialog._replace(request=dialog.request._replace(doubt=_doubt(agent, dialog, screen)))


def effect_of(choice: Choice, given: Choice | None) -> Effect | None:
    """What came of our choice, from the answer that the dialog is known to have got."""
    if given is None:
        return None
    is_ours = given.verdict is choice.verdict and given.label.split() == choice.label.split()
    return Effect.DONE if is_ours else Effect.OVERTAKEN


def rows_now(agent: Agent) -> list[str]:
    """Its screen, to confirm an answer that is not yet recorded."""
    try:
        return Screen(backend_of(agent.backend).capture(agent.endpoint, agent.pane).screen).rows
    except PaneError:
        raise OSError("its pane could not be read") from None


def _doubt(agent: Agent, dialog: Dialog, screen: Screen | None) -> str:
    if dialog.request.doubt:
        return dialog.request.doubt
    if len(dialog.request.text.encode(errors="replace")) > _LONGEST_TEXT:
        return f"it is longer than {_LONGEST_TEXT >> 10} KB"
    if not (dialog.send or backend_of(agent.backend).CHECKS_AS_IT_SENDS):
        return f"in {agent.backend}, a key could reach the next dialog"
    return dialog.by_colour(screen) if dialog.by_colour and screen else ""

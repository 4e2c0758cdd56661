"""Sending an agent one line, through the guarded route of `panes.submit`."""

from collections.abc import Callable

from fm_guardian.agents.look import look
from fm_guardian.panes.model import Endpoint
from fm_guardian.panes.submit import Submission, Typist
from fm_guardian.settings import Settings


def submit(
    endpoint: Endpoint,
    text: str,
    pid: int,
    settings: Settings,
    before_typing: Callable[[], object] | None = None,
) -> Submission:
    """Type one line for the agent `pid`. If `before_typing` raises, nothing is typed."""
    return _typist(endpoint, text, pid, settings).submit(before_typing)


def finish(endpoint: Endpoint, text: str, pid: int, settings: Settings) -> Submission:
    """Submit text that an earlier run left in the composer. Any other content is deferred as `not-ours`."""
    return _typist(endpoint, text, pid, settings).finish()


def _typist(endpoint: Endpoint, text: str, pid: int, settings: Settings) -> Typist:
    return Typist(endpoint, text, lambda pane: look(pane, settings, pid), settings)

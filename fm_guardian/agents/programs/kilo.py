"""Kilo. It descends from OpenCode, and has that program's screens, log and database."""

import re

from fm_guardian.agents.messages import failure
from fm_guardian.agents.programs import opencode
from fm_guardian.agents.resuming.kilo import RESUME
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus

_BASE = opencode.PROGRAM
_TOAST_ROWS = 10  # from the top


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """A limit may show only in a toast, between two bars."""
    found = (re.search(r"^.{4,}┃  ([^┃]*)┃$", row) for row in view.screen.rows[:_TOAST_ROWS])
    stop = failure(" ".join(each[1] for each in found if each), view.shown)
    return stop if stop.state is AgentState.LIMITED else opencode.last_stop(view)


PROGRAM = _BASE._replace(
    name="kilo",
    executable="kilo",
    other_names="kilocode",
    package="@kilocode/cli",
    marks=(b"--user-agent=kilo/",),
    resume=RESUME,
    command_line=_BASE.command_line._replace(
        helper_commands=(
            *_BASE.command_line.helper_commands,
            *("pr", "plug", "console", "cloud", "roll-call", "profile", "remote", "daemon", "config"),
            *("worktree", "help"),
        ),
        value_flags=RESUME.syntax.value_flags,
        fork_flags=("--fork", "--cloud-fork"),
    ),
    screen=_BASE.screen._replace(last_stop=_last_stop, conversation_title=r"Kilo CLI \| ", titles_late=True),
)

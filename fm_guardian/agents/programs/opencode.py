"""OpenCode. Its screen and its log are read. Its database gives its calls and its tokens."""

import re

from fm_guardian.agents.messages import failure, finished_turn
from fm_guardian.agents.opencode_records import logged_calls, logged_conversation, logged_turn, usage_since
from fm_guardian.agents.program import AgentProgram, AnswerRules, CommandLine, ScreenRules, TokenRules
from fm_guardian.agents.resuming.opencode import RESUME
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentStatus, StateCause, TerminalMark
from fm_guardian.panes.profiles import Profile
from fm_guardian.panes.screen import grey_level, is_red

_WRAPPED = r"(?<=\S)\n(?!\n|[-*•] |\w{1,2}[.)] )"  # the end of a row, within a paragraph or a list's item


def last_stop(view: ScreenView) -> AgentStatus | None:
    rows, place = view.screen.rows, view.composer
    floor = next((found for row in rows[place.stop :] if (found := re.match(r" *╹▀+", row))), None)
    history = [row[: floor.end() if floor else None].strip() for row in rows[: place.start]]  # no sidebar
    return _failure(view, history) or _question(history)


def _question(history: list[str]) -> AgentStatus | None:
    """The question that its last reply ends with. A row that starts with `▣` follows each turn."""
    above, sign, summary = "\n".join(history).rpartition("\n▣ ")
    if not sign or re.search("┃|interrupted", summary):
        return None
    reply = re.split(r"(?m)^[┃▣].*", above)[-1]
    status = finished_turn(re.sub(_WRAPPED, " ", reply))
    return status if status.cause else None


def _failure(view: ScreenView, history: list[str]) -> AgentStatus | None:
    """The last block of the history, if its bar is an error's. Prompts and tools' output have bars too."""
    filled = [at for at, row in enumerate(history) if row]
    last = max((at for at in filled if history[at].startswith("┃")), default=None)
    after = [history[at] for at in filled if last is not None and at > last]
    if last is None or (
        after and not (after[0].startswith("▣") and len(after) <= 2)
    ):  # the turn's last row can wrap
        return None
    if not _is_error_bar(view, last, filled[-len(after)] if after else None):
        return None
    first = last
    while first and history[first - 1].startswith("┃"):
        first -= 1
    return failure(" ".join(row[1:].partition("┃")[0] for row in history[first : last + 1]), view.shown)


def _is_error_bar(view: ScreenView, row: int, summary: int | None) -> bool:
    """A theme's red may be another colour. A prompt's bar has its agent's, and a tool's the background's."""
    screen = view.screen
    colour = screen.first_style(row).colour
    if is_red(colour) or summary is None or "interrupted" in screen.rows[summary]:
        return is_red(colour)
    agents = (screen.first_style(at).colour for at in (summary, view.composer.start))
    return grey_level(colour) is None and colour not in ((), screen.style_at(row, 0).background, *agents)


PROGRAM = AgentProgram(
    name="opencode",
    executable="opencode",
    other_names="opencode-cli",
    package="opencode-ai",
    marks=(b"--user-agent=opencode/",),
    profile=Profile(
        shapes=("left-bar",),
        placeholder=r'Ask anything(\.\.\.|…)( "[^"]*")?',
        busy_text=r"esc interrupt",
        # A long retry message is drawn over the progress bar, and pushes the hint off the row.
        busy_footer=r"esc (again to )?interrupt|[■⬝].*|.*\[retrying( in .*| attempt.*)?",
        overlay=r"\w {8,}+esc(/enter)?(\s\s|$)",
        needs_paste=True,
    ),
    logged_conversation=logged_conversation,
    logged_turn=logged_turn,
    logged_calls=logged_calls,
    resume=RESUME,
    answers=AnswerRules("opencode", escapes=2),
    command_line=CommandLine(
        helper_commands=(
            *(
                "serve",
                "web",
                "acp",
                "mcp",
                "auth",
                "providers",
                "agent",
                "upgrade",
                "uninstall",
                "db",
            ),
            *("session", "models", "stats", "export", "import", "github", "plugin", "debug", "completion"),
        ),
        helper_flags=("--version", "--help"),
        run_commands=("run",),
        value_flags=RESUME.syntax.value_flags,
        resume_words=("--session", "-s"),
        fork_flags=("--fork",),
    ),
    screen=ScreenRules(
        last_stop=last_stop,
        dialogs={
            StateCause.PERMISSION: r"△ Permission required|△ Always allow|△ Reject permission",
            StateCause.QUESTION: r"Type your own answer|esc dismiss",
        },
        conversation_title=r"OC \| ",
        marks=(TerminalMark.ALTERNATE_SCREEN,),
    ),
    tokens=TokenRules(since=usage_since),
)

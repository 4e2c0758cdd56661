"""OpenCode. Its records are in a database that even a reader writes to, so only its screen is read."""

import re

from fm_guardian.agents.messages import failure
from fm_guardian.agents.program import AgentProgram, CommandLine, ScreenRules
from fm_guardian.agents.resume import FlagFate, FlagValues, ResumeRules, flags
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentStatus, StateCause, TerminalMark
from fm_guardian.panes.profiles import Profile
from fm_guardian.panes.screen import indent, is_red


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """The last block of the history, if its bar is red. A prompt and a tool's output have the same bar."""
    rows, place = view.screen.rows, view.composer
    floor = next((found for row in rows[place.stop :] if (found := re.match(r" *╹▀+", row))), None)
    history = [row[: floor.end() if floor else None].strip() for row in rows[: place.start]]  # no sidebar
    filled = [at for at, row in enumerate(history) if row]
    last = max((at for at in filled if history[at].startswith("┃")), default=None)
    after = [history[at] for at in filled if last is not None and at > last]
    if last is None or (
        after and not (after[0].startswith("▣") and len(after) <= 2)
    ):  # the turn's last row can wrap
        return None
    if not is_red(view.screen.style_at(last, indent(rows[last])).colour):
        return None
    first = last
    while first and history[first - 1].startswith("┃"):
        first -= 1
    return failure(" ".join(row[1:].partition("┃")[0] for row in history[first : last + 1]), view.shown)


_RESUME = ResumeRules(
    reopen="--session",
    flags={
        **flags("--print-logs --pure --mdns --auto --mini --no-replay", FlagValues.NONE),
        **flags(
            "--log-level --port --hostname --mdns-domain -m --model --agent --replay-limit", FlagValues.ONE
        ),
        **flags("--cors", FlagValues.ONE_OR_MANY),
        **flags("-c --continue", FlagValues.NONE, FlagFate.DROP),
        **flags("-s --session --prompt", FlagValues.ONE, FlagFate.DROP),
        **flags("--fork", FlagValues.NONE, FlagFate.REFUSE),
    },
    variable_prefixes=("OPENCODE_",),
    public_variables=r"OPENCODE_(DISABLE_\w+|CONFIG|CONFIG_DIR)",
)

PROGRAM = AgentProgram(
    name="opencode",
    executable="opencode",
    other_names="opencode-cli",
    package="opencode-ai",
    profile=Profile(
        shapes=("left-bar",),
        placeholder=r'Ask anything(\.\.\.|…)( "[^"]*")?',
        busy_text=r"esc interrupt",
        # A long retry message is drawn over the progress bar, and pushes the hint off the row.
        busy_footer=r"esc (again to )?interrupt|[■⬝].*|.*\[retrying( in .*| attempt.*)?",
        overlay=r"\w {8,}+esc(/enter)?(\s\s|$)",
        needs_paste=True,
    ),
    resume=_RESUME,
    command_line=CommandLine(
        helper_commands=(
            "run",
            "serve",
            "web",
            "acp",
            "mcp",
            "auth",
            "upgrade",
            "session",
            "models",
            "stats",
        ),
        helper_flags=("--version", "--help"),
        value_flags=("-m", "--model", "-s", "--session", "--agent", "--prompt"),
        resume_words=("--session", "-s"),
        fork_flags=("--fork",),
    ),
    screen=ScreenRules(
        last_stop=_last_stop,
        dialogs={
            StateCause.PERMISSION: r"△ Permission required|△ Always allow",
            StateCause.QUESTION: r"Type your own answer|esc dismiss",
        },
        conversation_title=r"OC \| ",
        marks=(TerminalMark.ALTERNATE_SCREEN,),
    ),
)

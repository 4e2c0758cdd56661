"""OpenCode."""

from fm_guardian.agents.program import AgentProgram
from fm_guardian.panes.profiles import Profile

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
)

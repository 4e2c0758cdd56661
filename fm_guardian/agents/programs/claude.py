"""Claude Code."""

from fm_guardian.agents.program import AgentProgram, SupervisionModel
from fm_guardian.panes.profiles import INTERRUPT_HINT, Profile

PROGRAM = AgentProgram(
    name="claude",
    executable="claude",
    other_names="claude-code",
    package="claude-code",
    supervision=SupervisionModel.AUTOARM,
    strips_mark=True,
    profile=Profile(
        shapes=("ruled", "box", "bare"),
        glyphs="❯>",
        placeholder=r'Try "[^"]*"|Press up to edit queued messages',
        busy_text=r"esc to interrupt|…\s+\(\d+[smh]",
        busy_footer=INTERRUPT_HINT,
        busy_status=r"[·✢✳✶✻✽*] (\w[^…]{0,120}…( +\(| *$)|.*(retrying in \d|esc to interrupt\)))",
        busy_last_entry=r"● (\w[^…]{0,120}…( +\(.*)? *$|.* · retrying in \d)",  # with prefersReducedMotion
        elsewhere=r"^❯ (describe a task for a new session|Message @\S+…$)",
        mode_row=r"^  (-- [A-Z]+ --|⏵⏵ |⏸ |\? for shortcuts)",
    ),
)

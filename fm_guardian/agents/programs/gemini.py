"""Gemini CLI."""

from fm_guardian.agents.program import AgentProgram
from fm_guardian.panes.profiles import SPINNER_ROW, Profile

PROGRAM = AgentProgram(
    name="gemini",
    executable="gemini",
    other_names="gemini-cli",
    package="gemini-cli",
    profile=Profile(
        shapes=("ruled", "box"),
        glyphs=">*",  # `*` is its prompt when it approves everything
        placeholder=r"Type your message( or @path/to/file)?",
        busy_text=r"esc to cancel",
        busy_status=rf"{SPINNER_ROW}| ?[^\s>✦].*\(esc to cancel, \d+[smh][\d sm]*\)",
        needs_paste=True,
    ),
)

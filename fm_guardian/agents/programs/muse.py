"""Muse, from descriptions alone."""

from fm_guardian.agents.program import AgentProgram
from fm_guardian.panes.profiles import UNCAPTURED

PROGRAM = AgentProgram(
    name="muse",
    executable="muse",
    other_names="muse-bin(-.*)?",
    profile=UNCAPTURED._replace(busy_text=r"esc to interrupt"),
)

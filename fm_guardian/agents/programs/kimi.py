"""Kimi, from descriptions alone."""

from fm_guardian.agents.program import AgentProgram
from fm_guardian.panes.profiles import UNCAPTURED

PROGRAM = AgentProgram(
    name="kimi",
    executable="kimi",
    other_names="kimi[- ](cli|code)",
    profile=UNCAPTURED._replace(busy_text=r"^\s*[\U0001f311-\U0001f318]\s+·\s"),
)

"""Grok, from descriptions alone."""

from fm_guardian.agents.program import AgentProgram
from fm_guardian.panes.profiles import UNCAPTURED

PROGRAM = AgentProgram(
    name="grok",
    executable="grok",
    other_names="grok-cli",
    profile=UNCAPTURED._replace(busy_text=r"Ctrl\+c:cancel"),
)

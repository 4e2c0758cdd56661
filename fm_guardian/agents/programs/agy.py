"""agy, from descriptions alone."""

from fm_guardian.agents.program import AgentProgram
from fm_guardian.panes.profiles import UNCAPTURED

PROGRAM = AgentProgram(
    name="agy",
    executable="agy",
    profile=UNCAPTURED._replace(busy_text=r"esc to cancel"),
)

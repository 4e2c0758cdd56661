"""agy, from descriptions alone."""

from fm_guardian.agents.program import AgentProgram, SupervisionModel
from fm_guardian.panes.profiles import UNCAPTURED

PROGRAM = AgentProgram(
    name="agy",
    executable="agy",
    supervision=SupervisionModel.AUTOARM,
    profile=UNCAPTURED._replace(busy_text=r"esc to cancel"),
)

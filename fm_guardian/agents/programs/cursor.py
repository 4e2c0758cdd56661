"""Cursor's agent, from descriptions alone."""

from fm_guardian.agents.program import AgentProgram, SupervisionModel
from fm_guardian.panes.profiles import UNCAPTURED

PROGRAM = AgentProgram(
    name="cursor",
    executable="cursor-agent",
    profile=UNCAPTURED._replace(busy_text=r"ctrl\+c to stop", parks_cursor=True),
    supervision=SupervisionModel.AUTOARM,
)

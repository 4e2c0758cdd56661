"""omp, a fork of Pi, from descriptions alone."""

from fm_guardian.agents.program import AgentProgram, SupervisionModel
from fm_guardian.panes.profiles import UNCAPTURED

PROGRAM = AgentProgram(
    name="omp",
    executable="omp",
    profile=UNCAPTURED._replace(shapes=(*UNCAPTURED.shapes, "separated"), busy_text=r"Working(\.\.\.|…)"),
    supervision=SupervisionModel.EXTENSION,
)

"""Pi."""

from fm_guardian.agents.program import AgentProgram, SupervisionModel
from fm_guardian.panes.profiles import SPINNER_ROW, Profile

PROGRAM = AgentProgram(
    name="pi",
    executable="pi",
    other_names="pi-launcher",
    package="pi-coding-agent",
    profile=Profile(shapes=("separated",), busy_text=r"Working(\.\.\.|…)", busy_status=SPINNER_ROW),
    supervision=SupervisionModel.EXTENSION,
)

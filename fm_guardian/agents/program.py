"""The description of one agent program."""

from enum import StrEnum
from typing import NamedTuple

from fm_guardian.panes.profiles import Profile


class SupervisionModel(StrEnum):
    """How an agent keeps firstmate's watcher running."""

    PERSISTENT = "persistent"
    AUTOARM = "autoarm"
    EXTENSION = "extension"


class AgentProgram(NamedTuple):
    name: str  # its harness name, in records and in our output
    executable: str
    profile: Profile
    other_names: str = ""  # a pattern for what else its process, script or install folder is called
    package: str = ""  # the folder that its script is installed in
    supervision: SupervisionModel = SupervisionModel.PERSISTENT
    strips_mark: bool = False  # it removes U+2063 from what is pasted

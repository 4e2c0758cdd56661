"""Whether the machine or the user manager is going down."""

from fm_guardian.host import units
from fm_guardian.host.run import run

_TIMEOUT = 2.0


def is_under_way() -> bool:
    """It asks through `systemctl`, which still reaches a user manager whose bus has already stopped."""
    if _state("--system") == "stopping":
        return True
    return units.in_unit() and _state("--user") == "stopping"


def _state(manager: str) -> str:
    return run(["systemctl", manager, "is-system-running"], timeout=_TIMEOUT).text.strip()

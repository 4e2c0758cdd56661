"""Firstmate's doorbell: a digest is put in a file, and the agent is only told to read it.

It is for agents that strip the invisible start of the prefix, and would take a digest for the captain.
"""

from fm_guardian.errors import GuardianError
from fm_guardian.firstmate import script
from fm_guardian.home.layout import Home
from fm_guardian.host.run import run
from fm_guardian.panes.submit import MARK, check_text

PREFIX = f"{MARK}FIRSTMATE_OP: v1 away-supervisor: "  # marks a message as not from the captain
_SCRIPT = "fm-operational-input.sh"
_TIMEOUT = 10


def ring(home: Home, digest: str) -> str:
    """Record the digest, and return the line to type in its place."""
    result = run(
        [script(home.path, _SCRIPT), "record", "away-supervisor"],
        timeout=_TIMEOUT,
        env=home.environment(),
        cwd=home.path,
        stdin=digest.removeprefix(PREFIX).encode(),
    )
    if not result.ok:
        raise GuardianError(f"{_SCRIPT} record {result.complaint}")
    line = result.text.strip()
    check_text(line)
    return line

"""Restoring Kilo. It differs from OpenCode in its agents, its variables and two flags."""

from fm_guardian.agents.resume import FlagFate, FlagValues, flags
from fm_guardian.agents.resuming import opencode

RESUME = opencode.RESUME._replace(
    syntax=opencode.SYNTAX._replace(
        flags={
            **opencode.SYNTAX.flags,
            **flags("--cloud-fork", FlagValues.BOOLEAN, FlagFate.DROP),
            **flags("--worktree", FlagValues.ONE, FlagFate.WORKTREE),
        }
    ),
    modes=opencode.RESUME.modes._replace(order=("ask", "plan", "code", "code auto")),
    variable_prefixes=("KILO_", "KILOCODE_"),
    public_variables=r"KILO_(DISABLE_\w+|CONFIG|CONFIG_DIR)",
)

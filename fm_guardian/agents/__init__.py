"""Finding, pinning and judging agents, with one file in `programs/` for each agent program."""

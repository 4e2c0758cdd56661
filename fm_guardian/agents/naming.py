"""Names for agents: short, unique and stable."""

import itertools
import os
import re
from collections.abc import Callable

from fm_guardian.agents.agent import Agent

_LONGEST = 32


def assign(agents: list[Agent], task_of: Callable[[Agent], str]) -> dict[str, str]:
    """A name for each fingerprint: the task's id, else a window name that someone chose, else the folder's.

    An agent keeps its name, unless a task's id takes its place. Of namesakes, the oldest has no number.
    """
    tasks = {agent.fingerprint: task_of(agent) for agent in agents}
    names: dict[str, str] = {}
    taken: set[str] = set()

    def precedence(agent: Agent) -> tuple[bool, bool, float, int]:
        return not tasks[agent.fingerprint], not agent.name, agent.started_at, agent.pid

    for agent in sorted(agents, key=precedence):
        task = tasks[agent.fingerprint]
        wanted = (
            task or agent.name or _shortened(agent.window_name, os.path.basename(agent.cwd), agent.harness)
        )
        numbered = (f"{wanted}-{number}" for number in itertools.count(2))
        names[agent.fingerprint] = next(
            each for each in itertools.chain([wanted], numbered) if each not in taken
        )
        taken.add(names[agent.fingerprint])
    return names


def _shortened(*choices: str) -> str:
    """The first choice that gives one word which needs no quoting, and is not taken for an option."""
    words = (re.sub(r"[^\w.+-]+", "-", choice)[:_LONGEST].strip("-.") for choice in choices)
    return next(filter(None, words), "agent")

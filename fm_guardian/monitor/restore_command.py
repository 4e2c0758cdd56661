"""What a restore executes: its words and its variables, and whether they are what the agent had.

It runs the user's login shell, direnv and the program's `--help`, so it belongs in a thread.
"""

import functools
from typing import NamedTuple

from fm_guardian.agents import environment, resume, variables
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.environment import RebuiltVariables
from fm_guardian.agents.launch import Launch, LaunchSecrets
from fm_guardian.agents.resume import FlagFate, FlagValues
from fm_guardian.errors import GuardianError
from fm_guardian.host import proc
from fm_guardian.host.files import decode
from fm_guardian.host.handover import Execution
from fm_guardian.host.run import run
from fm_guardian.host.text import listed, printable
from fm_guardian.monitor import launches, reopening
from fm_guardian.monitor.reopening import Reopening
from fm_guardian.observe.watched import WatchedAgent

_HELP_TIMEOUT = 15


class RestoreRefusedError(GuardianError):
    """Starting it would be a guess."""


class RestoreCommand(NamedTuple):
    execution: Execution
    reopening: Reopening
    doubts: list[str]  # how it may differ from the agent that ended
    left_out: list[str]  # the flags that it can do without, and whose values were lost


def make(ended: WatchedAgent, known: Launch, secrets: LaunchSecrets | None, state_dir: str) -> RestoreCommand:
    """Raises RestoreRefusedError, UnclearLaunchError or OSError."""
    agent = ended.agent
    rebuilt = RebuiltVariables(dict(secrets.variables)) if secrets else _rebuilt(agent, known, state_dir)
    found = reopening.prepare(ended, known, secrets, rebuilt.failure)
    program, head = launches.program_to_run(agent, known, [word.text for word in found.head])
    too_wide = reopening.rules_of(agent).variables_left_out(found.mode)
    env = {name: value for name, value in (known.variables | rebuilt.values).items() if name not in too_wide}
    execution = Execution(program, head, env, found.cwd, known.umask)
    _refuse_if_lost(found._replace(options=()))
    found = reopening.settled(found, agent, known, functools.cache(lambda: _help_of(execution)))
    found, left_out = _without_lost_spares(found)
    _refuse_if_lost(found)
    doubts = [found.doubt] if found.doubt else []
    if known.hashes is not None:
        doubts += _variable_doubts(rebuilt)
    argv = [*head, *(word.text for word in found.words[len(found.head) :])]
    return RestoreCommand(execution._replace(argv=argv), found, doubts, left_out)


def _rebuilt(agent: Agent, known: Launch, state_dir: str) -> RebuiltVariables:
    rules, server = reopening.rules_of(agent), proc.find(agent.server)
    rebuilt = environment.rebuild(known, rules, environment.key_in(state_dir), server.pid if server else 0)
    if missing := [name for name in rebuilt.missing if variables.is_required(name, rules)]:
        sources = "neither your login shell nor direnv sets"
        if "DIRENV_DIR" not in known.variables:
            sources = "your login shell does not set"
        why = f"and {rebuilt.failure}" if rebuilt.failure else f"which {sources}"
        raise RestoreRefusedError(f"it had {printable(listed(missing))}, {why}")
    return rebuilt


def _variable_doubts(rebuilt: RebuiltVariables) -> list[str]:
    kinds = (("would have another value now", rebuilt.changed), ("could not be found again", rebuilt.missing))
    return [f"{printable(listed(names))} {words}" for words, names in kinds if names]


def _help_of(execution: Execution) -> str:
    """Empty if it hangs or fails. Some programs print it to stderr."""
    argv = [execution.program, *execution.argv[1:], "--help"]
    result = run(argv, timeout=_HELP_TIMEOUT, env=execution.env, cwd=execution.cwd, kill_leftovers=True)
    return result.text + decode(result.stderr) if result.ok else ""


def _without_lost_spares(found: Reopening) -> tuple[Reopening, list[str]]:
    options, left_out = [], []
    for each in found.options:
        words = tuple(word for word in each.words if not word.is_lost)
        if each.rule.fate is not FlagFate.SPARE or words == each.words:
            options.append(each)
            continue
        left_out.append(each.name)
        if len(words) > (0 if each.rule.values is FlagValues.OPTIONAL else 1):
            options.append(each._replace(words=words))
    return found._replace(options=options), list(dict.fromkeys(left_out))


def _refuse_if_lost(found: Reopening) -> None:
    if any(word.is_lost for word in found.words):
        raise RestoreRefusedError(
            f"the words shown as {resume.MASK} in its command may be secret, and so were never stored"
        )

"""Whether a conversation may be open in some process of this user's, in a pane or not."""

import contextlib
import os
from collections.abc import Collection

from fm_guardian.agents import command_lines, finding
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.reader import AgentReader, AgentSighting
from fm_guardian.agents.registry import program_of
from fm_guardian.host import proc
from fm_guardian.settings import Settings


def find_holder(ended: Agent, ended_at: float, in_panes: Collection[Observation], settings: Settings) -> str:
    """Who has the ended agent's conversation or could have it, in words. Empty if nobody can.

    `in_panes` are the live agents that were seen in panes, whose titles have added to their proofs.
    """
    known = {each.agent.fingerprint: each for each in in_panes}
    roots = [root for root in finding.all_roots() if root.harness == ended.harness]
    unproven = set()
    for agent, _ in AgentReader(settings, in_panes).observe(map(AgentSighting, roots)):
        if not agent.conversation:
            unproven.add(agent.pid)
        if agent.conversation == ended.conversation:
            return f"its conversation is open in pid {agent.pid}"
        ran_beside_it = agent.fingerprint in known and agent.started_at < ended_at
        if not agent.conversation and agent.cwd == ended.cwd and not ran_beside_it:
            return f"pid {agent.pid} runs in its folder, and may have its conversation open"
    rules = program_of(ended.harness).command_line
    for process in (
        *(root.process for root in roots if root.process.pid in unproven),
        *_helpers(ended.harness),
    ):
        if command_lines.conversation_in(process, rules) == ended.conversation:
            return f"its conversation is open in pid {process.pid}"
    return ""


def turn_runs_on(ended: Agent) -> bool:
    """Whether a shared daemon, which outlives the agent, still has its conversation."""
    rules, transcript = program_of(ended.harness).command_line, os.path.realpath(ended.transcript)
    for process in _helpers(ended.harness):
        with contextlib.suppress(OSError):
            if command_lines.is_shared_daemon(process, rules) and transcript in proc.open_files(process.pid):
                return True
    return False


def _helpers(harness: str) -> list[proc.Process]:
    running = (each.process for each in finding.running_programs() if each.harness == harness)
    return [each for each in running if not finding.is_agent(each)]

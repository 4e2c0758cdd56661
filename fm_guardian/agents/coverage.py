"""What we cannot see of a live agent, in words. An all-clear must not cover that. Pure."""

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.judge import NO_OUTPUT
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource

ONLY_SILENCE = "only its exit and its terminal's silence are watched"


def gap_of(agent: Agent, status: AgentStatus) -> str:
    """Empty if it is fully watched."""
    program, is_blind = program_of(agent.harness), status.source is EvidenceSource.TERMINAL
    if status.ended:
        return ""
    if agent.is_series:
        is_read = status.source is EvidenceSource.TRANSCRIPT
        return "" if is_read else "its run has no transcript that we can read, so only its exit is watched"
    if status.remark == NO_OUTPUT:
        return "nothing of it can be read, and it writes to no terminal, so only its exit is watched"
    if program.is_only_a_name:
        return f"we know {agent.harness} only by name, so {ONLY_SILENCE}"
    if status.problem:
        return f"{status.problem}; {ONLY_SILENCE}" if is_blind else status.problem
    if agent.terminal and not program.records_prompts:
        return f"without a pane, a prompt of {agent.harness} shows only as silence"
    if is_blind:
        return f"it has no pane, and no record of a turn of its own yet, so {ONLY_SILENCE}"
    return (
        f"its state cannot be read ({status.remark or status.source})"
        if status.state is AgentState.UNKNOWN
        else ""
    )

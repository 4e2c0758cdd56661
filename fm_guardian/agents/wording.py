"""An agent's state in plain words. They are ours, and quote nothing of the agent's."""

import time

from fm_guardian.agents.states import AgentState, AgentStatus, StateCause

_BY_CAUSE = {
    StateCause.PERMISSION: "asks for permission",
    StateCause.QUESTION: "asks a question",
    StateCause.STARTUP: "waits at a start-up dialog",
    StateCause.OVERLOADED: "stopped: the service is overloaded",
    StateCause.RATE_LIMIT: "stopped: rate limited",
    StateCause.NETWORK: "stopped: the connection failed",
    StateCause.LOGIN: "stopped: needs a login",
    StateCause.CREDIT: "stopped: out of credit",
    StateCause.CONTEXT: "stopped: its context is full",
    StateCause.NO_PROGRESS: "stalled: no progress",
    StateCause.STOPPED: "stalled: its process is stopped",
    StateCause.KILLED: "crashed",
    StateCause.MEMORY: "was killed for lack of memory",
    StateCause.TMUX: "crashed with its tmux server",
    StateCause.REBOOT: "went down with the machine",
}
_BY_STATE = {
    AgentState.ASKING: "waits at a dialog",
    AgentState.LIMITED: "at its usage limit",
    AgentState.ERROR: "stopped by an error",
}


def describe(status: AgentStatus, now: float) -> str:
    if status.state is AgentState.UNKNOWN and status.ended:
        return "ended, for no known reason"
    if status.state is AgentState.QUIT and status.turn_cut:  # perhaps by a signal, and by no person
        return "was ended"
    words = _BY_CAUSE.get(status.cause) or _BY_STATE.get(status.state) or str(status.state)
    if status.until is None:
        return words
    reset = time.localtime(status.until)
    today = time.strftime("%F", reset) == time.strftime("%F", time.localtime(now))
    when = time.strftime("%H:%M" if today else "%b %d %H:%M", reset)
    return f"{words} until {when}" if status.until > now else f"{words}, which reset at {when}"

"""The states of an agent, their causes, their words, and the record that holds one."""

import time
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.agents.request import AgentRequest

OWN_WAIT_FIRES_WITHIN = 300  # seconds after a reset in which an agent that waits by itself goes on


class AgentState(StrEnum):
    WORKING = "working"
    IDLE = "idle"
    ASKING = "asking"
    LIMITED = "limited"
    ERROR = "error"
    STALLED = "stalled"
    CRASHED = "crashed"
    QUIT = "quit"
    UNKNOWN = "unknown"


class StateCause(StrEnum):
    NONE = ""
    OTHER = "other"  # of asking, and of error
    # Of asking.
    PERMISSION = "permission"
    QUESTION = "question"  # also of idle: its turn ended with one
    STARTUP = "startup"
    # Of error.
    OVERLOADED = "overloaded"
    RATE_LIMIT = "rate-limit"
    NETWORK = "network"
    LOGIN = "login"
    CREDIT = "credit"
    CONTEXT = "context"
    # Of stalled.
    NO_PROGRESS = "no-progress"
    STOPPED = "stopped"
    LOOP = "loop"
    SILENT = "silent"  # also of unknown: its terminal is all that we can read
    # Of crashed.
    KILLED = "killed"
    MEMORY = "memory"
    TMUX = "tmux"
    REBOOT = "reboot"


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
    StateCause.LOOP: "stalled: it repeats one failing call",
    StateCause.SILENT: "has fallen silent in its turn, and may wait at a prompt",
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


class EvidenceSource(StrEnum):
    NONE = ""
    PROCESS = "process"
    PID_FILE = "pid file"
    TRANSCRIPT = "transcript"
    TITLE = "title"
    SCREEN = "screen"
    SERVER = "server"
    DAEMON = "daemon"
    TERMINAL = "terminal"


class TerminalMark(StrEnum):
    """What an agent sets in its terminal, undoes when it quits, and leaves when it is killed."""

    TITLE = "title"
    ALTERNATE_SCREEN = "alternate-screen"
    HIDDEN_CURSOR = "hidden-cursor"


class Remains(StrEnum):
    """What is left of the place of an agent that has ended, from least to most."""

    NOT_FOLLOWED = ""
    NOTHING = "nothing"
    SERVER = "server"
    PANE = "pane"

    @property
    def can_be_closed(self) -> bool:
        return self in (Remains.SERVER, Remains.PANE)

    def is_less_than(self, other: "Remains") -> bool:
        order = list(Remains)
        return order.index(self) < order.index(other)


class AgentStatus(NamedTuple):
    """An agent's state, or what one source says of it. Times are wall times."""

    state: AgentState
    cause: StateCause = StateCause.NONE
    source: EvidenceSource = EvidenceSource.NONE
    since: float = 0
    until: float | None = None  # when its limit resets
    quote: str = ""  # the agent's own words: its question, command or error. They may hold anything private.
    stop_id: str = ""  # the same while one prompt or stop lasts, and new for the next
    waits_itself: bool = False  # its own wait for the limit is armed
    menu_open: bool = False  # a dialog or the limit menu takes the keys
    tool_pending: bool = False  # a tool call has no result yet, so only the screen may show a prompt
    ended: bool = False  # its process is gone
    turn_cut: bool = False  # it ended in the middle of a turn
    lost_in_turn: bool = False  # it cannot be read, and was in a turn until moments ago
    progress: str = ""  # a mark that changes as its work moves
    progress_at: float = 0
    key: str = ""  # what the source knows this stop by
    remark: str = ""  # our own words on the evidence, where the state does not say it all
    problem: str = ""  # what could not be read, for `doctor`
    remains: Remains = Remains.NOT_FOLLOWED
    clock_offset: int | None = None  # wall time less awake time, when it was judged
    request: AgentRequest | None = None  # the dialog that waits. Like `quote`, it is not stored.
    request_key: str = ""  # of the last request that was read in this stop
    unread_since: float = 0  # since when its records have been in a form that we cannot read
    had_worked: bool = False  # for one that is judged by its terminal: its last output may have been a turn
    held_since: float = 0  # since when nothing has shown this stop, as when its agent is exiting

    @property
    def evidence(self) -> str:
        """What the state rests on. It holds nothing that the agent wrote."""
        return ": ".join(filter(None, (self.source, self.remark)))

    @property
    def retry_can_help(self) -> bool:
        return self.cause in (StateCause.OVERLOADED, StateCause.RATE_LIMIT, StateCause.NETWORK)

    @property
    def failed(self) -> bool:
        """Whether its last turn ended at a limit or in an error."""
        return self.state in (AgentState.LIMITED, AgentState.ERROR)

    @property
    def waits_for_reply(self) -> bool:
        """Whether its turn ended with a question in plain text."""
        return self.state is AgentState.IDLE and self.cause is StateCause.QUESTION

    @property
    def in_turn(self) -> bool:
        waits = self.cause in (StateCause.PERMISSION, StateCause.QUESTION)
        is_stuck = self.state is AgentState.STALLED and self.cause is not StateCause.STOPPED
        return self.state is AgentState.WORKING or is_stuck or (waits and not self.waits_for_reply)

    @property
    def is_silent(self) -> bool:
        """Whether all we know is that its terminal has no output."""
        return self.state is AgentState.UNKNOWN and self.cause is StateCause.SILENT


UNKNOWN_STATUS = AgentStatus(AgentState.UNKNOWN)


def describe(status: AgentStatus, now: float) -> str:
    """The state in plain words. They are ours, and quote nothing of the agent's."""
    if status.state is AgentState.UNKNOWN and status.ended:
        return "ended, for no known reason"
    if status.state is AgentState.QUIT and status.turn_cut:  # perhaps by a signal, and by no person
        return "lost its terminal" if status.source is EvidenceSource.TERMINAL else "was ended"
    if status.is_silent:
        return "is silent; it may have finished, or wait for you"
    if status.waits_for_reply:
        return "idle, with a question"
    words = _BY_CAUSE.get(status.cause) or _BY_STATE.get(status.state) or str(status.state)
    if status.until is None:
        return words
    reset = time.localtime(status.until)
    today = time.strftime("%F", reset) == time.strftime("%F", time.localtime(now))
    when = time.strftime("%H:%M" if today else "%b %d %H:%M", reset)
    return f"{words} until {when}" if status.until > now else f"{words}, which reset at {when}"

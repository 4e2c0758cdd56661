"""Whether an agent that has ended crashed or was quit: pure functions of what was seen and left behind."""

import re
import signal
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.program import ScreenRules
from fm_guardian.agents.states import (
    AgentState,
    AgentStatus,
    EvidenceSource,
    Remains,
    StateCause,
    TerminalMark,
)
from fm_guardian.host.files import short_hash
from fm_guardian.panes.model import PaneInfo

PANE_FOLLOWS_WITHIN = 10  # seconds after a crash in which a pane that it dooms has closed

_WHO_CLOSED_IT = "its window has closed, and nothing shows whether a person did that"
_REQUESTS_TO_END = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_SHELL_SIGNAL_BASE = 128  # a shell, or a program that handles the signal, exits with this plus its number
_OF_A_HANG_UP = (-signal.SIGHUP, _SHELL_SIGNAL_BASE + signal.SIGHUP, 1)  # how shells end; zsh exits 1
_FATAL = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP)


class ServerEnd(StrEnum):
    """How a pane server ended. Only someone who was connected to it at the time can tell."""

    ORDERLY = "orderly"
    KILLED = "killed"
    SHUTDOWN = "shutdown"  # with the machine or the user manager
    UNKNOWN = "unknown"


class ServerView(NamedTuple):
    """What one look showed of a pane server."""

    panes: frozenset[str] | None = None  # their ids; None if it has ended, or could not be listed
    end: ServerEnd | None = None  # None while it runs
    emptied: bool = False  # its last panes all closed because their agents crashed

    def remains_of(self, agent: Agent) -> Remains | None:
        """What is left of an agent's place. None if we could not tell."""
        if self.end:
            return Remains.NOTHING
        if self.panes is None:
            return None
        return Remains.PANE if (agent.leader or agent.pane) in self.panes else Remains.SERVER


class MemoryKill(Enum):
    """Where the kernel killed a process for lack of memory, just before an agent ended."""

    NONE = auto()
    NEARBY = auto()  # in a cgroup that lives on with other panes in it, or somewhere on the machine
    IN_ITS_UNIT = auto()  # in a cgroup that is its pane's alone, or that has ended with it


class Witnessed(NamedTuple):
    """What the kernel told a process that followed the agent until its end."""

    exit_code: int | None = None  # negative for a signal; None before Linux 6.15
    shell_code: int | None = None  # that of its pane's first process, if that has ended too
    outlived_terminal: bool | None = None  # it still ran when its pane's terminal closed; None if not seen
    memory_kill: MemoryKill = MemoryKill.NONE
    followed: bool = False  # false where nobody did
    multiplexer_code: int | None = None  # that of its screen or zellij server, if that has ended too

    @property
    def signal(self) -> int:
        """The signal that ended it, or that it passed on in its status; else 0."""
        code = self.exit_code or 0
        number = -code if code < 0 else code - _SHELL_SIGNAL_BASE
        return number if number in signal.valid_signals() else 0

    @property
    def shell_followed(self) -> bool:
        """Whether its pane's first process ended, and not by a closed window, as in `claude; exit`."""
        return self.shell_code is not None and self.shell_code not in _OF_A_HANG_UP


class EndEvidence(NamedTuple):
    rebooted: bool = False
    server_end: ServerEnd | None = None  # None while the server runs
    pid_file_left: bool | None = None  # None if it had none, or we could not look
    pane: PaneInfo | None = None
    pane_closed: bool = False  # its server was listed, and no longer has the pane
    marks_left: tuple[TerminalMark, ...] | None = None  # None if no pane is left, or another program has it
    in_turn: bool = False
    witnessed: Witnessed = Witnessed()
    server_emptied: bool = False  # as `ServerView.emptied`
    was_starting: bool = False  # it had not got past its start, where an error status is a refusal to run

    @property
    def lost_its_pane(self) -> bool:
        return self.pane_closed or self.server_end is not None


def marks_in(pane: PaneInfo, rules: ScreenRules) -> tuple[TerminalMark, ...]:
    """Those of the program's marks that the pane shows."""
    shown = {
        TerminalMark.TITLE: bool(rules.own_title and re.search(rules.own_title, pane.title)),
        TerminalMark.ALTERNATE_SCREEN: pane.alternate_screen,
        TerminalMark.HIDDEN_CURSOR: pane.cursor_hidden,
    }
    return tuple(mark for mark in rules.marks if shown[mark])


def judge_end(agent: Agent, evidence: EndEvidence, now: float) -> AgentStatus:
    """The first rule that fits wins."""
    status = (
        _taken_down(evidence)
        or _out_of_memory(agent, evidence)
        or _hung_up(agent, evidence)
        or _closed_by_a_person(agent, evidence)
        or _died(agent, evidence)
        or _was_quit(agent, evidence)
        or AgentStatus(AgentState.UNKNOWN, source=EvidenceSource.PROCESS, remark="it left no sign")
    )
    remains = Remains.SERVER if evidence.pane_closed else Remains.PANE
    return status._replace(
        since=now,
        ended=True,
        turn_cut=evidence.in_turn,
        stop_id=short_hash(f"ended {agent.fingerprint}"),
        remains=Remains.NOTHING if evidence.server_end or evidence.rebooted else remains,
    )


def dooms_its_pane(agent: Agent, evidence: EndEvidence) -> bool:
    """Whether it crashed in a way that closes its pane, with no person's help."""
    if _out_of_memory(agent, evidence):  # systemd then stops the pane's scope
        return True
    return _pane_goes_with_it(agent, evidence) and _died(agent, evidence) is not None


def judge_closing(agent: Agent, end: AgentStatus, server: ServerView, now: float) -> AgentStatus:
    """An earlier end, given what has since become of its pane and server. Closing either makes it a quit."""
    remains = server.remains_of(agent)
    if remains is None or not remains.is_less_than(end.remains):
        return end
    has_lingered = (
        agent.closes_pane and end.remains is Remains.PANE and now - end.since >= PANE_FOLLOWS_WITHIN
    )
    end = end._replace(remains=remains)
    if end.state is AgentState.QUIT or server.end in (ServerEnd.KILLED, ServerEnd.SHUTDOWN):
        return end
    was_doomed = agent.closes_pane or end.cause is StateCause.MEMORY
    if server.emptied if server.end else was_doomed and now - end.since < PANE_FOLLOWS_WITHIN:
        return end
    if server.end is ServerEnd.UNKNOWN:  # a person may have closed it
        return _revised(end, AgentState.UNKNOWN, "nobody saw how its server ended")
    if has_lingered:  # its wrapper may have ended by itself
        return _revised(end, AgentState.UNKNOWN, _WHO_CLOSED_IT)
    return as_closed(end, "server" if server.end else "terminal" if agent.terminal else "window")


def as_closed(end: AgentStatus, place: str = "window") -> AgentStatus:
    return _revised(end, AgentState.QUIT, f"its {place} was closed")


def as_hung_up(end: AgentStatus) -> AgentStatus:
    return _revised(end, AgentState.QUIT, "it was closed")._replace(source=EvidenceSource.TERMINAL)


def _revised(end: AgentStatus, state: AgentState, remark: str) -> AgentStatus:
    return end._replace(state=state, cause=StateCause.NONE, source=EvidenceSource.SERVER, remark=remark)


def _crashed(cause: StateCause, source: EvidenceSource, remark: str) -> AgentStatus:
    return AgentStatus(AgentState.CRASHED, cause, source, remark=remark)


def _quit(source: EvidenceSource, remark: str) -> AgentStatus:
    return AgentStatus(AgentState.QUIT, source=source, remark=remark)


def _taken_down(evidence: EndEvidence) -> AgentStatus | None:
    if evidence.rebooted or evidence.server_end is ServerEnd.SHUTDOWN:
        return _crashed(StateCause.REBOOT, EvidenceSource.PROCESS, "it was alive when the machine went down")
    if evidence.server_end is ServerEnd.KILLED:
        return _crashed(StateCause.TMUX, EvidenceSource.SERVER, "its server was killed")
    if evidence.pane_closed and -(evidence.witnessed.multiplexer_code or 0) in _FATAL:
        return _crashed(StateCause.KILLED, EvidenceSource.SERVER, "its screen or zellij server was killed")
    return None


def _hung_up(agent: Agent, evidence: EndEvidence) -> AgentStatus | None:
    """An agent with no pane has lost its terminal, and its own end does not explain that."""
    seen = evidence.witnessed
    if not (agent.terminal and evidence.pane_closed):
        return None
    if _pane_goes_with_it(agent, evidence) and _died(agent, evidence):
        return None
    return _quit(EvidenceSource.TERMINAL, "it was closed" if seen.followed else "it has closed since")


def _out_of_memory(agent: Agent, evidence: EndEvidence) -> AgentStatus | None:
    """A count names no process, so the agent must also have ended as a memory kill ends one."""
    seen = evidence.witnessed
    if seen.memory_kill is MemoryKill.NONE:
        return None
    if seen.signal == signal.SIGKILL or (seen.exit_code is None and _died(agent, evidence)):
        return _crashed(StateCause.MEMORY, EvidenceSource.PROCESS, "the kernel counted a memory kill")
    was_stopped = seen.signal == signal.SIGTERM or evidence.lost_its_pane
    if seen.memory_kill is MemoryKill.IN_ITS_UNIT and was_stopped:
        return _crashed(StateCause.MEMORY, EvidenceSource.PROCESS, "its unit was stopped after a memory kill")
    return None


def _closed_by_a_person(agent: Agent, evidence: EndEvidence) -> AgentStatus | None:
    """Its window or server was closed in order, and its own death does not explain that."""
    if not _died(agent, evidence):
        return None
    if evidence.server_end is ServerEnd.ORDERLY and not evidence.server_emptied:
        return _quit(EvidenceSource.SERVER, "its server was closed")
    if evidence.pane_closed and not _pane_goes_with_it(agent, evidence):
        if evidence.witnessed.exit_code is None and not evidence.witnessed.outlived_terminal:
            return AgentStatus(AgentState.UNKNOWN, source=EvidenceSource.SERVER, remark=_WHO_CLOSED_IT)
        return _quit(EvidenceSource.SERVER, "its window was closed")
    return None


def _pane_goes_with_it(agent: Agent, evidence: EndEvidence) -> bool:
    seen = evidence.witnessed
    return (agent.closes_pane or seen.shell_followed) and not seen.outlived_terminal


def _died(agent: Agent, evidence: EndEvidence) -> AgentStatus | None:
    """The signs of a crash. An exit status of 0 rules none out: a launcher may not pass its child's on."""

    def killed(source: EvidenceSource, remark: str) -> AgentStatus:
        return _crashed(StateCause.KILLED, source, remark)

    seen = evidence.witnessed
    if seen.signal in _REQUESTS_TO_END:
        return None
    if seen.signal:
        return killed(EvidenceSource.PROCESS, f"it died of signal {seen.signal}")
    # Gemini also exits 1 when its terminal is closed.
    failed_first = not evidence.lost_its_pane or seen.outlived_terminal is False
    if seen.exit_code and failed_first and not evidence.was_starting:
        return killed(EvidenceSource.PROCESS, f"it exited with status {seen.exit_code}")
    if evidence.pid_file_left:
        return killed(EvidenceSource.PID_FILE, "it was left behind")
    if evidence.pane and agent.closes_pane and (number := _fatal_signal(evidence.pane)):
        return killed(EvidenceSource.SERVER, f"the pane's program died of signal {number}")
    left = _own_marks_left(agent, evidence)
    # A shell's own title can look like the agent's, but no kill takes a pane off its alternate screen.
    is_doubtful = left == {TerminalMark.TITLE} and TerminalMark.ALTERNATE_SCREEN in agent.marks
    if evidence.pid_file_left is None and left and not is_doubtful:
        return killed(EvidenceSource.SCREEN, f"it left its {min(left).replace('-', ' ')}")
    return None


def _was_quit(agent: Agent, evidence: EndEvidence) -> AgentStatus | None:
    seen = evidence.witnessed
    if evidence.server_end is ServerEnd.UNKNOWN:
        return None  # an agent tidies up in the same way whether its server was closed or killed
    if seen.signal:
        return _quit(EvidenceSource.PROCESS, f"it was sent {signal.Signals(seen.signal).name}")
    if seen.exit_code == 0 or (seen.exit_code and (evidence.was_starting or seen.outlived_terminal)):
        return _quit(EvidenceSource.PROCESS, f"it exited with status {seen.exit_code}")
    if evidence.pid_file_left is False:
        return _quit(EvidenceSource.PID_FILE, "it was removed")
    if evidence.server_end is ServerEnd.ORDERLY:
        # A server also ends in order when the program in its only pane is killed.
        could_have_ended_it = agent.closes_pane and agent.only_pane and evidence.in_turn
        return None if could_have_ended_it else _quit(EvidenceSource.SERVER, "its server was closed")
    if evidence.pane_closed and not agent.closes_pane:
        return _quit(EvidenceSource.SERVER, "its window was closed")
    if evidence.pane and evidence.pane.dead and evidence.pane.exit_status == 0:
        return _quit(EvidenceSource.SERVER, "the pane's program exited 0")
    # Some shells show the cursor and set the title at each prompt, so those prove less than the screen does.
    undone = evidence.marks_left is not None and agent.marks and not _own_marks_left(agent, evidence)
    if undone and (TerminalMark.ALTERNATE_SCREEN in agent.marks or not evidence.in_turn):
        return _quit(EvidenceSource.SCREEN, "it restored the terminal")
    return None


def _own_marks_left(agent: Agent, evidence: EndEvidence) -> set[TerminalMark]:
    return set(agent.marks) & set(evidence.marks_left or ())


def _fatal_signal(pane: PaneInfo) -> int:
    if pane.exit_signal and pane.exit_signal not in _REQUESTS_TO_END:
        return pane.exit_signal
    number = (pane.exit_status or 0) - _SHELL_SIGNAL_BASE
    return number if number in _FATAL else 0

"""Whether an agent that has ended crashed or was quit: a pure function of what it left behind."""

import re
import signal
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.program import ScreenRules
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause, TerminalMark
from fm_guardian.host.files import short_hash
from fm_guardian.panes.model import PaneInfo

_SENT_BY_A_PERSON = (signal.SIGHUP, signal.SIGINT)
_SHELL_SIGNAL_BASE = 128  # a shell exits with this plus the signal that killed its command
_FATAL = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP)


class ServerEnd(StrEnum):
    """How a pane server ended. Only someone who was connected to it at the time can tell."""

    ORDERLY = "orderly"
    KILLED = "killed"
    SHUTDOWN = "shutdown"  # with the machine or the user manager
    UNKNOWN = "unknown"


class EndEvidence(NamedTuple):
    rebooted: bool = False
    server_end: ServerEnd | None = None  # None while the server runs
    pid_file_left: bool | None = None  # None if it had none, or we could not look
    pane: PaneInfo | None = None
    pane_closed: bool = False  # its server was listed, and no longer has the pane
    marks_left: tuple[TerminalMark, ...] | None = None  # None if no pane is left, or another program has it
    in_turn: bool = False


def marks_in(pane: PaneInfo, rules: ScreenRules) -> tuple[TerminalMark, ...]:
    """Those of the program's marks that the pane shows."""
    shown = {
        TerminalMark.TITLE: bool(rules.own_title and re.search(rules.own_title, pane.title)),
        TerminalMark.ALTERNATE_SCREEN: pane.alternate_screen,
        TerminalMark.HIDDEN_CURSOR: pane.cursor_hidden,
    }
    return tuple(mark for mark in rules.marks if shown[mark])


def judge_end(agent: Agent, evidence: EndEvidence, now: float) -> AgentStatus:
    status = _crash(agent, evidence) or _quit(agent, evidence)
    status = status or AgentStatus(
        AgentState.UNKNOWN, source=EvidenceSource.PROCESS, remark="it left no sign"
    )
    stop_id = short_hash(f"ended {agent.fingerprint}")
    return status._replace(since=now, ended=True, turn_cut=evidence.in_turn, stop_id=stop_id)


def _crash(agent: Agent, evidence: EndEvidence) -> AgentStatus | None:
    def crashed(cause: StateCause, source: EvidenceSource, remark: str) -> AgentStatus:
        return AgentStatus(AgentState.CRASHED, cause, source, remark=remark)

    if evidence.rebooted or evidence.server_end is ServerEnd.SHUTDOWN:
        return crashed(StateCause.REBOOT, EvidenceSource.PROCESS, "it was alive when the machine went down")
    if evidence.server_end is ServerEnd.KILLED:
        return crashed(StateCause.TMUX, EvidenceSource.SERVER, "its server was killed")
    if evidence.pid_file_left:
        return crashed(StateCause.KILLED, EvidenceSource.PID_FILE, "it was left behind")
    if evidence.pane and agent.closes_pane and (number := _fatal_signal(evidence.pane)):
        return crashed(
            StateCause.KILLED, EvidenceSource.SERVER, f"the pane's program died of signal {number}"
        )
    left = _own_marks_left(agent, evidence)
    # A shell's own title can look like the agent's, but no kill takes a pane off its alternate screen.
    is_doubtful = left == {TerminalMark.TITLE} and TerminalMark.ALTERNATE_SCREEN in agent.marks
    if evidence.pid_file_left is None and left and not is_doubtful:
        return crashed(StateCause.KILLED, EvidenceSource.SCREEN, f"it left its {min(left).replace('-', ' ')}")
    return None


def _quit(agent: Agent, evidence: EndEvidence) -> AgentStatus | None:
    def quit_(source: EvidenceSource, remark: str) -> AgentStatus:
        return AgentStatus(AgentState.QUIT, source=source, remark=remark)

    if evidence.server_end is ServerEnd.UNKNOWN:
        return None  # an agent tidies up in the same way whether its server was closed or killed
    if evidence.pid_file_left is False:
        return quit_(EvidenceSource.PID_FILE, "it was removed")
    if evidence.server_end is ServerEnd.ORDERLY:
        # A server also ends in order when the program in its only pane is killed.
        could_have_ended_it = agent.closes_pane and agent.only_pane and evidence.in_turn
        return None if could_have_ended_it else quit_(EvidenceSource.SERVER, "its server was closed")
    if evidence.pane_closed and not agent.closes_pane:
        return quit_(EvidenceSource.SERVER, "its window was closed")
    if evidence.pane and evidence.pane.dead and evidence.pane.exit_status == 0:
        return quit_(EvidenceSource.SERVER, "the pane's program exited 0")
    # Some shells show the cursor and set the title at each prompt, so those prove less than the screen does.
    undone = evidence.marks_left is not None and agent.marks and not _own_marks_left(agent, evidence)
    if undone and (TerminalMark.ALTERNATE_SCREEN in agent.marks or not evidence.in_turn):
        return quit_(EvidenceSource.SCREEN, "it restored the terminal")
    return None


def _own_marks_left(agent: Agent, evidence: EndEvidence) -> set[TerminalMark]:
    return set(agent.marks) & set(evidence.marks_left or ())


def _fatal_signal(pane: PaneInfo) -> int:
    if pane.exit_signal and pane.exit_signal not in _SENT_BY_A_PERSON:
        return pane.exit_signal
    number = (pane.exit_status or 0) - _SHELL_SIGNAL_BASE
    return number if number in _FATAL else 0

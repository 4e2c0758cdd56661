"""A pinned agent: what was true of it when it was first seen, and where it is now."""

from typing import NamedTuple

from fm_guardian.agents.modes import Mode
from fm_guardian.agents.states import AgentStatus, TerminalMark
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.model import Endpoint

SERIES, JOB = "runs:", "job:"  # begin the fingerprint of an agent that is no one process


class Agent(NamedTuple):
    """It can be stored with `host.records`, and holds no secret."""

    fingerprint: str  # of its root process; this is its identity
    pid: int
    harness: str
    started_at: float = 0
    name: str = ""
    cwd: str = ""
    config_dir: str = ""  # where its program keeps its records
    zone: str = ""  # its TZ; empty for the machine's
    backend: str = ""
    server: str = ""  # the fingerprint of its pane's server
    socket: str = ""
    pane: str = ""  # the pane's id
    target: str = ""  # the pane's address for a person, which changes when windows move
    window: str = ""  # `session:name`
    window_name: str = ""  # only if somebody chose it
    closes_pane: bool = False  # no interactive shell is left when it ends
    only_pane: bool = False  # its server has no other pane
    marks: tuple[TerminalMark, ...] = ()
    conversation: str = ""  # only where proven
    transcript: str = ""
    pid_file: str = ""
    first_title: str = ""  # a hash of the first `conversation_title` that it showed in its conversation
    logged_at: float = 0  # when its log last named a conversation
    mode: Mode = Mode()  # at the last look that showed one
    mode_left: Mode = Mode()  # on its screen after its end
    ended_unseen: bool = False  # no monitor was following it when it ended
    shared_with: tuple[str, ...] = ()  # the fingerprints of other agents that had its conversation open too
    shared_until: float | None = None  # when the last of those had left; None while one has it
    terminal: str = ""  # the device file of an agent that has no pane
    where: str = ""  # where a person finds such an agent, in words
    reach: str = ""  # the command that shows it, as in screen and zellij
    leader: str = ""  # the fingerprint of its terminal's first process
    multiplexer: str = ""  # that of its screen or zellij server
    typed_at: float = 0  # no key has come in its terminal since
    log: str = ""  # what we follow for it, if its program has no records
    unit: str | None = None  # the service of a headless run; None if nobody saw its process
    run_terminal: str = ""  # the device file of the terminal in which such a run was started

    @property
    def is_series(self) -> bool:
        """Whether it stands for the headless runs of one unit or folder."""
        return self.fingerprint.startswith(SERIES)

    @property
    def is_job(self) -> bool:
        return self.fingerprint.startswith(JOB)

    @property
    def is_headless(self) -> bool:
        return self.is_series or self.is_job

    @property
    def place(self) -> str:
        return self.backend or ("terminal" if self.terminal else "headless")

    @property
    def account(self) -> str:
        """What its limits and its login are shared by."""
        return f"{self.harness} {self.config_dir}"

    def may_be_anothers(self, recorded_at: float) -> bool:
        """Whether another process may have written the record of that time to its transcript."""
        return bool(self.shared_with) and (self.shared_until is None or recorded_at <= self.shared_until)

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.backend, self.pane, self.socket)

    @property
    def attach_command(self) -> list[str]:
        return backend_of(self.backend).attach_command(self.socket, self.target or self.pane)


class Observation(NamedTuple):
    agent: Agent
    status: AgentStatus

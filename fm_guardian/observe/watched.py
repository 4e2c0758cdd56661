"""An agent as the monitor keeps it, and as a row of the store."""

import contextlib
import json
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.coverage import gap_of
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.states import AgentState, AgentStatus, Remains, StateCause, describe
from fm_guardian.host import records
from fm_guardian.host.clock import Instant
from fm_guardian.host.files import short_hash
from fm_guardian.store import agent_rows
from fm_guardian.store.agent_rows import AgentRole, AgentRow
from fm_guardian.store.database import Database

START_SLACK = 5  # seconds by which a start time, which is only a hint, may be off
_FIRST_SCANS = 30  # seconds in which a monitor that starts has looked at every server


class Belonging(NamedTuple):
    """The home of an agent, and what it is there."""

    home: str = ""
    role: AgentRole = AgentRole.NONE
    task: str = ""  # a worker's task, or a secondmate's id
    endpoint: str = ""  # what a worker's record named when it was matched
    locked_at: float = 0  # the mtime of a session's lock


class WatchedAgent(NamedTuple):
    agent: Agent
    status: AgentStatus
    belonging: Belonging = Belonging()
    turn_began: float = 0  # its last turn, if we saw one
    manager: str = ""  # the fingerprint of the user manager under which the monitor last saw it
    unattended: bool = False  # the monitor was stopped, and the machine was not going down
    first_seen: float = 0
    window_closed: bool = False  # it ran on after its window or server was closed in order
    quit_by_person: bool = False  # it was quit while somebody was typing in tmux
    project: str = ""  # the name of its repository
    ended_at: Instant | None = None
    turn_start: Instant | None = None  # of the turn that it is in, through its prompts and unread moments
    turn_lasted: float = 0  # seconds of the turn that it has just finished
    finished_at_desk: bool = False  # somebody was typing as that turn ended

    @property
    def is_in_a_menu(self) -> bool:
        """Whether it shows a dialog that no turn has raised, as when its person has typed `/model`."""
        status = self.status
        return status.state is AgentState.ASKING and status.cause is StateCause.OTHER and not self.turn_start

    @property
    def observation(self) -> Observation:
        return Observation(self.agent, self.status)

    @property
    def tag(self) -> str:
        """What its incidents know it by."""
        return short_hash(self.agent.fingerprint)

    @property
    def can_be_reached(self) -> bool:
        """Whether we can give it text or an answer: in its pane, or through its daemon."""
        agent = self.agent
        return bool(agent.backend or (agent.terminal and program_of(agent.harness).answers.has_daemon))

    @property
    def whereabouts(self) -> str:
        """A sentence that says where to find it. A command comes last, so that it can be copied."""
        agent, attach = self.agent, f"Attach: {self.attach}" if self.attach else ""
        where = f" {agent.where}," if agent.where else ""
        if attach and not where:
            return attach
        verb = "runs" if where and not self.status.ended else "ran"
        return f"It {verb}{where} in {agent.cwd}. {attach}".rstrip()

    def came_after(self, ended: "WatchedAgent") -> bool:
        """Whether it appeared only once that agent had ended, and so did not run beside it."""
        if self.agent.server == ended.agent.server:
            return self.first_seen >= ended.status.since
        # Each server is looked at in its own time. An end that nobody saw is dated by when it was found.
        if ended.agent.ended_unseen:
            return self.first_seen >= ended.status.since - _FIRST_SCANS
        return self.agent.started_at >= ended.status.since - START_SLACK

    @property
    def attach(self) -> str:
        """The command that shows its pane, or else its session. Empty if neither is left."""
        agent = self.agent
        if (
            self.status.cause in (StateCause.TMUX, StateCause.REBOOT)
            or self.status.remains is Remains.NOTHING
        ):
            return ""
        if not agent.backend:
            return "" if self.status.remains is Remains.SERVER else agent.reach
        if self.status.ended and (agent.closes_pane or self.status.remains is Remains.SERVER):
            if agent.only_pane:
                return ""
            agent = agent._replace(target=agent.target.partition(":")[0])
        return shlex.join(agent.attach_command)


def to_row(tracked: WatchedAgent, now: float) -> AgentRow:
    agent, status, belonging = tracked.agent, tracked.status, tracked.belonging
    # By name and not by position, so that another release can read the parts.
    details = tracked._asdict() | {
        "agent": agent._asdict(),
        "status": status._replace(quote="", request=None)._asdict(),
        "belonging": belonging._asdict(),
    }
    return AgentRow(
        fingerprint=agent.fingerprint,
        name=agent.name,
        harness=agent.harness,
        pid=agent.pid,
        state=status.state,
        since=status.since,
        cause=status.cause,
        until=status.until,
        ended=status.ended,
        evidence=status.evidence,
        words=describe(status, now),
        problem=status.problem,
        pane=agent.pane,
        socket=agent.socket,
        target=agent.target or agent.pane,
        attach=tracked.attach,
        cwd=agent.cwd,
        conversation=agent.conversation,
        home=belonging.home,
        role=belonging.role,
        locked_at=belonging.locked_at,
        turn_cut=status.turn_cut,
        quit_by_person=tracked.quit_by_person,
        place=agent.place,
        where=agent.where,
        gap=gap_of(agent, status),
        details=json.dumps(details),
    )


def recall(db: Database) -> dict[str, WatchedAgent]:
    return from_rows(agent_rows.current(db))


def from_rows(rows: Iterable[AgentRow]) -> dict[str, WatchedAgent]:
    """By fingerprint. An agent whose record is damaged is found afresh."""
    found = {}
    for row in rows:
        with contextlib.suppress(records.DamagedRecordError):
            found[row.fingerprint] = records.decode(WatchedAgent, row.details)
    return found

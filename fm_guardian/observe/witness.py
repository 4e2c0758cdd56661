"""What the kernel can tell of how one server's agents end. It must be asked while they still run."""

import contextlib
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from fm_guardian.agents import finding
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.ending import MemoryKill, Witnessed
from fm_guardian.host import memory, proc, terminals
from fm_guardian.host.proc import Process
from fm_guardian.host.service import Service
from fm_guardian.observe.signs import ExitWatch

_ENDS_WITHIN = 15  # seconds after a memory kill in which an agent that it takes down has ended


class MemoryTally(NamedTuple):
    """The memory kills around one agent."""

    cgroup: str
    is_shared: bool  # with its server, and so with other panes
    counts: dict[str, int]  # as `memory.kills_around` gave them last
    kill: MemoryKill = MemoryKill.NONE  # the last one
    killed_at: float = 0

    def after(self, counts: dict[str, int], now: float) -> "MemoryTally":
        """Pure. The innermost count that is left says whether a kill was near the agent."""
        tally, nearest = self._replace(counts=counts), next(each for each in counts if each in self.counts)
        if counts[nearest] > self.counts[nearest]:
            is_alone = self.cgroup in self.counts.keys() - {memory.MACHINE} and not self.is_shared
            kill = MemoryKill.IN_ITS_UNIT if is_alone else MemoryKill.NEARBY
            tally = tally._replace(kill=kill, killed_at=now)
        if now - tally.killed_at > _ENDS_WITHIN:
            return tally._replace(kill=MemoryKill.NONE)
        has_ended = self.cgroup in self.counts and self.cgroup not in counts
        return tally._replace(kill=MemoryKill.IN_ITS_UNIT) if has_ended else tally


class _Followed(NamedTuple):
    agent: Agent
    first: Process | None  # of its pane
    memory: MemoryTally
    multiplexer: Process | None = None


class Witness:
    """`look` and `testify` are for the scan's thread, and the rest for the loop."""

    def __init__(self, service: Service, server: Process | None, on_sign: Callable[[], None]) -> None:
        self._server, self._on_sign = server, on_sign
        self._exits = ExitWatch(service, on_sign)
        self._followed: dict[str, _Followed] = {}  # by the agent's fingerprint
        self._terminals: dict[int, int] = {}  # of every pane, by the pid of its first process
        self._own_terminals: set[str] = set()  # those that an agent with no pane has had
        self._outlived: dict[str, bool] = {}  # for each agent whose terminal has closed
        self._machine_kills = memory.kills_on_machine()

    def look(self, live: Collection[Agent]) -> None:
        """Take note of these agents and of the server's panes, and count the memory kills."""
        before, self._machine_kills = self._machine_kills, memory.kills_on_machine()
        followed = {
            each.fingerprint: self._followed.get(each.fingerprint) or self._meet(each) for each in live
        }
        if self._machine_kills != before:
            followed = {key: each._replace(memory=_recount(each.memory)) for key, each in followed.items()}
        self._followed = followed
        self._own_terminals = self._own_terminals | {each.terminal for each in live}
        with contextlib.suppress(OSError):  # the poll then finds a pane that has closed
            pids = proc.children(self._server.pid) if self._server else ()
            self._terminals = {pid: self._terminals.get(pid) or _terminal_of(pid) for pid in pids}

    def follow(self) -> None:
        """Hold a pidfd of each agent of the last `look`, and of the first process of its pane."""
        pids = {key: each.agent.pid for key, each in self._followed.items()}
        around = (one for each in self._followed.values() for one in (each.first, each.multiplexer) if one)
        self._exits.follow(pids | {each.fingerprint: each.pid for each in around})
        self._outlived = {key: each for key, each in self._outlived.items() if key in self._followed}

    def terminal_of(self, agent: Agent) -> str:
        """The device file of its pane; empty if that is not known."""
        followed = self._followed.get(agent.fingerprint)
        return agent.terminal or (
            terminals.name_of(followed.first.tty) if followed and followed.first else ""
        )

    def close(self) -> None:
        self._exits.follow({})

    def terminal_closed(self, device: int) -> None:
        """An agent that still runs now cannot be why its pane closed."""
        for key, each in self._followed.items():
            if self.terminal_of(each.agent) == terminals.name_of(device):
                self._outlived.setdefault(key, not finding.is_gone_or_exiting(each.agent))
        if device in self._terminals.values() or terminals.name_of(device) in self._own_terminals:
            self._on_sign()

    def testify(self, ended: Agent) -> Witnessed:
        followed = self._followed.get(ended.fingerprint)
        if followed is None:  # it ended before this monitor saw it
            return Witnessed()
        return Witnessed(
            exit_code=self._exits.exit_code(ended.fingerprint),
            shell_code=self._exits.exit_code(followed.first.fingerprint) if followed.first else None,
            outlived_terminal=self._outlived.get(ended.fingerprint),
            memory_kill=_recount(followed.memory).kill,
            followed=True,
            multiplexer_code=self._exits.exit_code(ended.multiplexer),
        )

    def _meet(self, agent: Agent) -> _Followed:
        server, first, multiplexer = self._server.pid if self._server else 0, None, None
        with contextlib.suppress(OSError):
            if agent.terminal:
                first, multiplexer = proc.find(agent.leader), proc.find(agent.multiplexer)
            else:
                first = next((each for each in proc.ancestors(agent.pid) if each.parent == server), None)
        cgroup = memory.cgroup_of(agent.pid)
        is_shared = cgroup == memory.cgroup_of(first.parent if first and agent.terminal else server)
        return _Followed(
            agent, first, MemoryTally(cgroup, is_shared, memory.kills_around(cgroup)), multiplexer
        )


def _recount(tally: MemoryTally) -> MemoryTally:
    return tally.after(memory.kills_around(tally.cgroup), time.monotonic())


def _terminal_of(pid: int) -> int:
    process = proc.read(pid)
    return process.tty if process else 0

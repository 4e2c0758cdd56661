"""Every agent of this user's, now. Keep one Scanner for as long as you can: it skips what has not changed."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from fm_guardian.agents import finding, naming, own_records, places
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.ending import (
    PANE_FOLLOWS_WITHIN,
    EndEvidence,
    ServerEnd,
    ServerView,
    Witnessed,
    dooms_its_pane,
    judge_end,
    marks_in,
)
from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.reader import AgentReader, AgentSighting, LastLook
from fm_guardian.agents.registry import harness_of, program_of, watch_also
from fm_guardian.agents.screens import mode_left_on
from fm_guardian.agents.states import AgentState, EvidenceSource
from fm_guardian.host import clock, proc, terminals
from fm_guardian.panes import foreground
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.panes.model import Capture, Endpoint, PaneError, PaneInfo, PaneServer
from fm_guardian.settings import Settings

NO_SERVER = ""  # in place of a server's fingerprint, for the agents in other terminals
_LATE_EVIDENCE = 30  # seconds
_STARTS_WITHIN = 5  # seconds, for an agent that shows us nothing of its start
_SAME_START = 0.05  # seconds; a start's wall time differs a little each time it is worked out


class CachedCapture(NamedTuple):
    pane: PaneInfo
    taken_at: float
    capture: Capture

    def still_shows(self, pane: PaneInfo) -> bool:
        """A server tells the time of output in whole seconds, so that second must have been over."""
        return pane == self.pane and pane.output_at < int(self.taken_at)


def all_servers() -> list[PaneServer]:
    names = list(proc.own_names())
    return [server for backend in BACKENDS.values() for server in backend.servers(names)]


class Scanner:
    """It is for one thread at a time, and writes nothing.

    `known` are stored observations. Those agents keep their names and times, and are reported as ended if
    they are gone. An ended agent stays in every result until `forget`. It looks only into the servers that
    `find_servers` gives, and `elsewhere` gives the agents of any others. `find_outside` gives the new agents
    that have no pane, from the fingerprints of those that are known.
    """

    def __init__(
        self,
        settings: Settings,
        known: Iterable[Observation] = (),
        find_servers: Callable[[], list[PaneServer]] = all_servers,
        elsewhere: Callable[[], Collection[Agent]] = tuple,
        find_outside: Callable[[Collection[str]], Iterable[AgentRoot]] = places.roots_in_terminals,
    ) -> None:
        self._find_servers, self._find_outside = find_servers, find_outside
        self._reader = AgentReader(
            settings, (each for each in known if not each.agent.is_headless), elsewhere
        )
        self._captures: dict[str, dict[str, CachedCapture]] = {}  # by server, then by pane
        self.servers: list[PaneServer] = []  # as of the last scan
        self.views: dict[str, ServerView] = {}  # of each server that it has listed, or found ended
        self._last_panes: dict[str, frozenset[str]] = {}  # by server, from the last listing that had any
        self._doomed: dict[tuple[str, str], float] = {}  # when a crash doomed each pane, by server and id
        self._leaders: frozenset[str] = frozenset()  # of the terminals that were open at the last scan

    def scan(
        self,
        task_of: Callable[[Agent], str] = lambda agent: "",
        server_ends: Mapping[str, ServerEnd] = {},
        testify: Callable[[Agent], Witnessed] = lambda agent: Witnessed(),
        also_view: Collection[str] = (),
        keys: Mapping[str, float] = {},
    ) -> list[Observation]:
        """At most two processes for each server that has agents, and one if its panes are quiet.

        `task_of` gives the id of an agent's task, which becomes its name. `server_ends` says how each server
        that has gone ended, by `Agent.server`. `testify` gives what the kernel told of an agent's end.
        `also_view` are servers that belong in `views` even if they have no agent. `keys` has the time of the
        last key that was witnessed in each terminal.
        """
        known = self._reader.known
        watch_also(self._reader.settings.programs)  # an action may have read its agent by older settings
        # First, so that one that starts in a pane meanwhile is not taken to have none.
        outside = list(self._find_outside(known.keys()))
        self.servers = self._find_servers()
        running = {server.process.fingerprint for server in self.servers}
        self._captures = {key: panes for key, panes in self._captures.items() if key in running}
        for fingerprint, (agent, status) in known.items():
            if agent.terminal and not status.ended:
                known[fingerprint] = Observation(_with_last_key(agent, keys), status)
        # Before the panes are listed, so that a listing shows what an agent left, and not the agent itself.
        gone = [each for each in known.values() if _needs_verdict(each)]
        witnessed = {each.agent.fingerprint: testify(each.agent) for each in gone}
        wanted = {*also_view, *(each.agent.server for each in gone)}
        listings: dict[str, list[PaneInfo]] = {}
        sightings = [each for server in self.servers for each in self._survey(server, wanted, listings)]
        seen = {each.root.process.fingerprint for each in sightings}
        sightings += self._strays(seen)
        unplaced = (each for each in outside if each.process.fingerprint not in seen)
        sightings += [AgentSighting(each, in_terminal=True) for each in unplaced if _has_terminal(each)]
        ends = {
            server: server_ends.get(server, ServerEnd.UNKNOWN) for server in wanted - running - {NO_SERVER}
        }
        self._judge_ends(gone, witnessed, ends, listings)
        new = {each.root.process.fingerprint for each in sightings} - known.keys()
        for agent, status in self._reader.observe(sightings):
            # It went before its folder was read, so no home and no `ignore` rule could tell whose it was.
            if agent.fingerprint in new and not agent.cwd and finding.is_gone_or_exiting(agent):
                self.forget(agent)
            elif agent.fingerprint in new and agent.terminal:
                known[agent.fingerprint] = Observation(_with_last_key(agent, keys), status)
        if NO_SERVER in wanted:
            self._view_terminals()
        for fingerprint, name in naming.assign([each.agent for each in known.values()], task_of).items():
            agent, status = known[fingerprint]
            known[fingerprint] = Observation(agent._replace(name=name), status)
        return sorted(known.values(), key=lambda each: each.agent.name)

    def recheck(self, agent: Agent) -> Observation:
        """Judge one agent of the last scan again, from its records alone. It starts no process.

        An agent that has ended is returned unchanged: only a scan can tell how it ended.
        """
        process = finding.live_process(agent)
        return self._reader.recheck(process) if process else self._reader.known[agent.fingerprint]

    def last_look(self, agent: Agent) -> LastLook:
        return self._reader.last_look(agent)

    def follow(self, settings: Settings) -> None:
        if settings != self._reader.settings:
            self._reader = AgentReader(settings, self._reader.known.values(), self._reader.elsewhere)

    def forget(self, agent: Agent) -> None:
        self._reader.forget(agent.fingerprint)

    def rewind(self, known: Iterable[Observation]) -> None:
        """Go back to these observations, so that the ends since are judged again."""
        self._reader = AgentReader(self._reader.settings, known, self._reader.elsewhere)

    def _judge_ends(
        self,
        gone: list[Observation],
        witnessed: Mapping[str, Witnessed],
        ends: Mapping[str, ServerEnd],
        listings: Mapping[str, list[PaneInfo]],
    ) -> None:
        """All together, since a server also ends in order when crashes close its last panes."""
        now, cases = time.monotonic(), []
        self._doomed = {key: at for key, at in self._doomed.items() if now - at < PANE_FOLLOWS_WITHIN}
        for last in gone:
            agent = last.agent
            evidence = _end_evidence(last, ends.get(agent.server), listings.get(agent.server))
            evidence = evidence._replace(witnessed=witnessed[agent.fingerprint])
            if agent.terminal and agent.closes_pane and os.path.exists(agent.terminal):
                # Its first process has ended with it, but whoever made the terminal still holds that open.
                outlived = bool(evidence.witnessed.outlived_terminal)
                evidence = evidence._replace(
                    witnessed=evidence.witnessed._replace(outlived_terminal=outlived)
                )
            if evidence.pane and _stays_open(evidence.pane):
                agent = agent._replace(closes_pane=False)
            if not last.status.ended:
                left = _mode_left(agent) if evidence.pane else Mode()
                agent = agent._replace(mode_left=left, ended_unseen=not evidence.witnessed.followed)
            if dooms_its_pane(agent, evidence):
                self._doomed[agent.server, agent.pane] = now
            if agent.only_pane:
                self._last_panes.setdefault(agent.server, frozenset([agent.pane]))
            cases.append((last, agent, evidence))
        self._view_servers(ends, listings)
        for last, agent, evidence in cases:
            view = self.views.get(agent.server, ServerView())
            since = last.status.since if last.status.ended else time.time()
            status = judge_end(last.agent, evidence._replace(server_emptied=view.emptied), since)
            self._reader.known[agent.fingerprint] = Observation(agent, status)

    def _view_servers(self, ends: Mapping[str, ServerEnd], listings: Mapping[str, list[PaneInfo]]) -> None:
        self.views = {
            server: ServerView(frozenset(pane.id for pane in panes)) for server, panes in listings.items()
        }
        self._last_panes.update((server, view.panes) for server, view in self.views.items() if view.panes)
        for server, end in ends.items():
            last = self._last_panes.get(server, ())
            emptied = bool(last) and all((server, pane) in self._doomed for pane in last)
            self.views[server] = ServerView(end=end, emptied=emptied)

    def _view_terminals(self) -> None:
        """A terminal stands for a pane, by its first process, so that closing it has the same effect."""
        agents = (*self._reader.elsewhere(), *(each.agent for each in self._reader.known.values()))
        leaders = self._leaders | {each.leader for each in agents if each.leader}
        self._leaders = frozenset(filter(places.is_open, leaders))
        self.views[NO_SERVER] = ServerView(self._leaders)

    def _survey(
        self, server: PaneServer, wanted: set[str], listings: dict[str, list[PaneInfo]]
    ) -> list[AgentSighting]:
        key, roots = server.process.fingerprint, list(finding.roots_under(server.process))
        if not roots and key not in wanted:
            return []
        try:
            listings[key] = panes = BACKENDS[server.backend].list_panes(server)
        except PaneError as error:
            return [_unlisted(root, server, str(error)) for root in roots]
        by_pid = {pane.pid: pane for pane in panes if not pane.dead}
        placed = [(root, by_pid.get(root.pane_process.pid if root.pane_process else 0)) for root in roots]
        captures = self._capture(server, [pane for _, pane in placed if pane])
        return [
            AgentSighting(
                root,
                Endpoint(server.backend, pane.id, server.socket),
                server=key,
                pane=pane,
                only_pane=len(panes) == 1,
                capture=captures.get(pane.id),
                problem="" if pane.id in captures else f"pane {pane.id} could not be read",
            )
            for root, pane in placed
            if pane  # else it runs in a popup, or its pane has just closed
        ]

    def _capture(self, server: PaneServer, panes: list[PaneInfo]) -> dict[str, Capture]:
        old = self._captures.get(server.process.fingerprint, {})
        cache = {pane.id: old[pane.id] for pane in panes if pane.id in old and old[pane.id].still_shows(pane)}
        stale, now = {pane.id: pane for pane in panes if pane.id not in cache}, time.time()
        for pane_id, screen in BACKENDS[server.backend].screens(server.socket, stale).items():
            pane = stale[pane_id]
            cache[pane_id] = CachedCapture(pane, now, Capture(screen, pane.cursor, title=pane.title))
        self._captures[server.process.fingerprint] = cache
        return {pane_id: each.capture for pane_id, each in cache.items()}

    def _strays(self, seen: set[str]) -> list[AgentSighting]:
        """Known agents that still run, and were not found in a pane."""
        unseen = [
            each for key, each in self._reader.known.items() if key not in seen and not each.status.ended
        ]
        return [
            AgentSighting(
                AgentRoot(process, each.agent.harness),
                problem="" if each.agent.terminal else "it no longer runs in a pane",
            )
            for each in unseen
            if (process := finding.live_process(each.agent))
        ]


def _has_terminal(root: AgentRoot) -> bool:
    """Not if its pane has closed since it was found."""
    with contextlib.suppress(OSError):
        process = proc.find(root.process.fingerprint)
        return process is not None and bool(process.cmdline and terminals.device_of(process))
    return False


def _with_last_key(agent: Agent, keys: Mapping[str, float]) -> Agent:
    """A key that nobody witnessed is dated as late as its terminal's coarse clock allows."""
    typed_at = max(agent.typed_at, keys.get(agent.terminal, 0))
    coarse = terminals.activity_of(agent.pid).typed_at
    if coarse > max(typed_at, agent.started_at) + 1:
        typed_at = min(coarse + terminals.STEP, time.time())
    return agent._replace(typed_at=typed_at)


def _unlisted(root: AgentRoot, server: PaneServer, problem: str) -> AgentSighting:
    """An agent on a server that cannot be read. Its own environment may still name its pane."""
    pane = ""
    with contextlib.suppress(OSError):
        if own := BACKENDS[server.backend].own_endpoint(proc.environ(root.process.pid)):
            pane = own.target
    endpoint = Endpoint(server.backend, pane, server.socket)
    return AgentSighting(root, endpoint, server.process.fingerprint, problem=problem)


def _needs_verdict(last: Observation) -> bool:
    """Whether it has just ended, or ended with no sign so lately that its server may still give one."""
    if not last.status.ended:
        return finding.has_ended(last.agent)
    return last.status.state is AgentState.UNKNOWN and time.time() - last.status.since < _LATE_EVIDENCE


def _end_evidence(
    last: Observation, server_end: ServerEnd | None, panes: list[PaneInfo] | None
) -> EndEvidence:
    agent = last.agent
    pane = next((each for each in panes or () if each.id == agent.pane), None)
    turn = own_records.last_turn(agent)
    if turn and agent.may_be_anothers(turn.since):
        turn = None
    is_proven = last.status.source is not EvidenceSource.TERMINAL  # output proves no turn
    in_turn = (last.status.in_turn and is_proven) or last.status.lost_in_turn or last.status.turn_cut
    says_nothing = last.status.state in (AgentState.UNKNOWN, AgentState.STALLED)
    if turn and turn.since >= max(0 if says_nothing else last.status.since, agent.started_at):
        in_turn = turn.in_turn  # the transcript knows more than our last look did
    has_had_a_turn = in_turn or (turn is not None and turn.since >= agent.started_at)
    was_starting = last.status.state in (AgentState.UNKNOWN, AgentState.ASKING)
    if last.status.source is EvidenceSource.TERMINAL and not last.status.ended:
        was_starting = time.time() - agent.started_at < _STARTS_WITHIN
    return EndEvidence(
        rebooted=not agent.fingerprint.startswith(f"{clock.boot_id()}:"),
        server_end=server_end,
        pid_file_left=own_records.pid_file_remains(agent),
        pane=pane,
        pane_closed=not places.is_open(agent.leader) if agent.leader else panes is not None and pane is None,
        marks_left=marks_in(pane, program_of(agent.harness).screen)
        if pane and _is_untouched(pane, agent)
        else None,
        in_turn=in_turn,
        was_starting=was_starting and not has_had_a_turn,
    )


def _mode_left(agent: Agent) -> Mode:
    """A key may have narrowed it after our last look."""
    with contextlib.suppress(PaneError):
        if agent.mode.permissions:
            screens = BACKENDS[agent.backend].screens(agent.socket, [agent.pane])
            return mode_left_on(screens.get(agent.pane, b""), program_of(agent.harness))
    return Mode()


def _stays_open(pane: PaneInfo) -> bool:
    """Whether only a person will close it: tmux keeps it, or a launcher has left a shell in it."""
    with contextlib.suppress(OSError):
        return pane.dead or bool((first := proc.read(pane.pid)) and foreground.is_prompt(first))
    return False


def _is_untouched(pane: PaneInfo, agent: Agent) -> bool:
    """Whether no later program has the pane, and could have set the same marks.

    Just after a kill nothing is in the foreground, or only the agent's wrappers, which are older than it.
    """
    if pane.dead:
        return True
    try:
        found = foreground.occupant_under(pane.pid, pane.id, harness_of, every_pid=False)
        programs = [each for each in map(proc.read, found.pids) if each and not foreground.is_prompt(each)]
    except OSError:
        return False
    return all(each.started_at <= agent.started_at + _SAME_START for each in programs)

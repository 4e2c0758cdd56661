"""Follows live agents from look to look: pins each, reads what has changed, and judges it."""

import contextlib
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from fm_guardian.agents import command_lines, dialogs, finding, own_records, places
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.ending import marks_in
from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.judge import (
    LiveEvidence,
    RecordEvidence,
    TerminalEvidence,
    cause_for,
    judge,
    with_request,
)
from fm_guardian.agents.loops import Streak, Trail
from fm_guardian.agents.messages import MessageTime, quoted
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.own_records import Neighbours, RecordReading
from fm_guardian.agents.registry import program_of, watch_also
from fm_guardian.agents.screens import read_screen
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.host import clock, handover, proc, terminals
from fm_guardian.host.files import short_hash
from fm_guardian.panes import foreground
from fm_guardian.panes.model import Capture, Endpoint, PaneInfo
from fm_guardian.settings import Settings

_STARTS_WITHIN = 30  # seconds in which an agent has its folder, and a conversation its title


class AgentSighting(NamedTuple):
    """A live agent, and what its backend showed of its pane."""

    root: AgentRoot
    endpoint: Endpoint | None = None  # None keeps the pinned one
    server: str = ""
    pane: PaneInfo | None = None
    only_pane: bool = False
    capture: Capture | None = None
    problem: str = ""  # why there is no capture
    in_terminal: bool = False  # it has no pane


class LastLook(NamedTuple):
    records: RecordReading | None = None
    capture: Capture | None = None
    screen: AgentStatus | None = None
    mode: Mode = Mode()
    dialog: dialogs.Dialog | None = None


class AgentReader:
    """It starts no process. It is for one thread at a time."""

    def __init__(
        self,
        settings: Settings,
        known: Iterable[Observation] = (),
        elsewhere: Callable[[], Collection[Agent]] = tuple,
    ) -> None:
        watch_also(settings.programs)
        self.known = {each.agent.fingerprint: each for each in known}
        self.settings, self.elsewhere = settings, elsewhere
        self._looks: dict[str, LastLook] = {}
        self._trails: dict[str, Trail] = {}
        self._roots: list[AgentRoot] | None = None

    def observe(self, sightings: Iterable[AgentSighting]) -> list[Observation]:
        """Oldest first, since an older agent's proven conversation cannot be a younger one's."""
        self._roots = None
        by_age = sorted(sightings, key=lambda each: each.root.process.start_ticks)
        seen = list(map(self._observe, by_age))
        return list(map(self._observe, by_age)) if self._note_shared_conversations(seen) else seen

    def recheck(self, process: proc.Process) -> Observation:
        """Judge a known agent again from its process and records. Its last screen counts while they stand."""
        agent, previous = self.known[process.fingerprint]
        last = self._looks.get(agent.fingerprint, LastLook())
        self._roots = None
        agent = _proven_by_log(agent, process)
        records = self._read_records(
            agent, last, pane_changed=not agent.transcript or _was_just_typed_in(agent)
        )
        before = last.records.evidence if last.records else RecordEvidence()
        said = (records.evidence.pid_file, records.evidence.transcript)
        if (
            any(said)
            and not agent.may_be_anothers(time.time())
            and said != (before.pid_file, before.transcript)
        ):
            last = LastLook(capture=last.capture)
        self._looks[agent.fingerprint] = last._replace(records=records)
        evidence = LiveEvidence(agent.started_at, process.stopped, records.evidence, last.screen)
        return self._conclude(agent, records, evidence, previous)

    def dialog_of(self, agent: Agent) -> dialogs.Dialog | None:
        """The one that `observe` last found."""
        return self._looks[agent.fingerprint].dialog

    def last_look(self, agent: Agent) -> LastLook:
        return self._looks.get(agent.fingerprint, LastLook())

    def forget(self, fingerprint: str) -> None:
        self.known.pop(fingerprint, None)
        self._looks.pop(fingerprint, None)
        self._trails.pop(fingerprint, None)

    def forget_ended(self, besides: Collection[str]) -> None:
        """For a caller that does not ask how agents end. `besides` are fingerprints that it has just seen."""
        for fingerprint in self.known.keys() - besides:
            if finding.has_ended(self.known[fingerprint].agent):
                self.forget(fingerprint)

    def _observe(self, sighting: AgentSighting) -> Observation:
        process = sighting.root.process
        agent, previous = self.known.get(process.fingerprint) or (finding.pin(sighting.root), None)
        agent = _located(_with_folder(agent, sighting.root) if previous else agent, sighting)
        last = self._looks.get(agent.fingerprint, LastLook())
        capture = sighting.capture if sighting.root.in_foreground else None  # else it shows another program
        if capture and program_of(agent.harness).screen.conversation_title:
            agent = _proven_by_title(agent, process, capture.title)
        agent = _proven_by_log(agent, process)
        output_at = sighting.pane.output_at if sighting.pane else 0
        changed = capture != last.capture
        screen, mode = last.screen, last.mode
        if capture is None:
            screen, mode = None, Mode()
        elif changed or screen is None:
            shown = MessageTime(output_at or time.time(), agent.zone)
            screen, mode = read_screen(capture, program_of(agent.harness), shown, self.settings)
            screen = _with_logged_limit(agent, screen)
        last = last._replace(
            capture=capture, screen=screen, mode=mode, dialog=last.dialog if agent.terminal else None
        )
        may_have_moved = changed or not agent.conversation or _was_just_typed_in(agent)
        records = self._read_records(agent, last, pane_changed=may_have_moved)
        self._looks[agent.fingerprint] = last._replace(records=records)
        evidence = LiveEvidence(
            agent.started_at, process.stopped, records.evidence, screen, output_at, sighting.problem
        )
        return self._conclude(_with_mode(agent, mode, records.evidence), records, evidence, previous, capture)

    def _read_records(self, agent: Agent, last: LastLook, *, pane_changed: bool) -> RecordReading:
        neighbours = Neighbours(
            lambda: self._rival_starts(agent),
            lambda: self._taken(agent),
            lambda: tuple(terminals.activity_of(each.pid).typed_at for each in self._rivals(agent)),
        )
        title = last.capture.title if last.capture else None
        return own_records.read(agent, title, last.records, neighbours, pane_changed=pane_changed)

    def _conclude(
        self,
        agent: Agent,
        records: RecordReading,
        evidence: LiveEvidence,
        previous: AgentStatus | None,
        capture: Capture | None = None,
    ) -> Observation:
        """Without a new `capture` a stop keeps its request: new records would not fit an old screen."""
        agent = agent._replace(
            conversation=records.conversation, transcript=records.transcript, pid_file=records.pid_file
        )
        now, turn = clock.now(), evidence.records.transcript
        if (
            turn
            and agent.may_be_anothers(turn.since)
            and not (evidence.screen and evidence.screen.state is turn.state)
        ):
            evidence = evidence._replace(records=evidence.records._replace(transcript=None))
        offset = round(now.wall - now.awake)
        if previous and previous.clock_offset is not None:  # so that a suspend is no stall
            previous = previous._replace(progress_at=previous.progress_at + (offset - previous.clock_offset))
        loop = self._loop_of(agent, evidence, previous)
        evidence = evidence._replace(terminal=_terminal_evidence(agent, evidence), loop=loop)
        dialog = None
        if agent.terminal and turn and (turn.tool_pending or turn.state is AgentState.ASKING):
            dialog, problem = self._ask_daemon(agent, previous)
            evidence = evidence._replace(daemon=dialog and _status_at(dialog), problem=problem)
        status = judge(evidence, previous, now.wall, self.settings.busy_max)._replace(clock_offset=offset)
        if status.state is AgentState.ASKING and (capture or dialog):
            dialog = dialogs.read(agent, capture) if capture else dialog
            self._looks[agent.fingerprint] = self._looks[agent.fingerprint]._replace(dialog=dialog)
            status = with_request(status, dialog.request if dialog else None, previous, now.wall)
        elif status.state is AgentState.ASKING and previous and previous.stop_id == status.stop_id:
            status = with_request(status, previous.request, previous, now.wall)
        self.known[agent.fingerprint] = observation = Observation(agent, status)
        return observation

    def _loop_of(self, agent: Agent, evidence: LiveEvidence, previous: AgentStatus | None) -> Streak | None:
        """Nothing is read for an agent that rests."""
        said = (evidence.records.pid_file, evidence.records.transcript, evidence.screen)
        was_looping = previous is not None and previous.cause is StateCause.LOOP
        if not (was_looping or any(each and each.state is AgentState.WORKING for each in said)):
            return None
        key = agent.fingerprint
        self._trails[key] = own_records.follow_calls(agent, self._trails.get(key, Trail()))
        streak = self._trails[key].streak
        is_its_own = streak.is_loop_since(agent.started_at) and not agent.may_be_anothers(streak.failed_at)
        return streak if is_its_own else None

    def _ask_daemon(self, agent: Agent, previous: AgentStatus | None) -> tuple[dialogs.Dialog | None, str]:
        """The request that waits, and what went wrong. A daemon that does not answer ends no stop."""
        try:
            return dialogs.read_from_daemon(agent), ""
        except OSError:
            was_asking = previous is not None and previous.source is EvidenceSource.DAEMON
            last = self._looks[agent.fingerprint].dialog if was_asking else None
            return last, "no daemon answers for it, so a prompt looks like a running command"

    def _note_shared_conversations(self, seen: list[Observation]) -> bool:
        """Mark each agent whose conversation another process has open too. True if a mark has changed."""
        everybody = {
            each.fingerprint: each
            for each in (*self.elsewhere(), *(one.agent for one in self.known.values()))
        }
        holders: dict[str, list[Agent]] = {}
        for each in everybody.values():
            holders.setdefault(each.conversation, []).append(each)
        has_changed = False
        for agent, status in seen:
            same = holders[agent.conversation] if agent.conversation else []
            others = {
                each.fingerprint
                for each in same
                if each is not agent and not finding.is_gone_or_exiting(each)
            }
            if others:
                marked = agent._replace(
                    shared_with=tuple(sorted({*agent.shared_with, *others})), shared_until=None
                )
            else:
                marked = (
                    agent._replace(shared_until=agent.shared_until or time.time())
                    if agent.shared_with
                    else agent
                )
            self.known[agent.fingerprint] = Observation(marked, status)
            has_changed |= marked != agent
        return has_changed

    def _rivals(self, agent: Agent) -> Iterator[proc.Process]:
        """Each other agent of its program and folder."""
        if self._roots is None:
            self._roots = finding.all_roots()
        for root in self._roots:
            if root.harness == agent.harness and root.process.pid != agent.pid:
                with contextlib.suppress(OSError):  # it has just ended
                    if proc.cwd(root.process.pid) == agent.cwd:
                        yield root.process

    def _rival_starts(self, agent: Agent) -> tuple[float, ...]:
        """When each rival started, unless its conversation is proven."""
        proven = {key for key, each in list(self.known.items()) if each.agent.conversation}
        return tuple(each.started_at for each in self._rivals(agent) if each.fingerprint not in proven)

    def _taken(self, agent: Agent) -> frozenset[str]:
        others = (each for key, each in list(self.known.items()) if key != agent.fingerprint)
        here = [each.agent for each in others if not each.status.ended]
        there = (each for each in self.elsewhere() if each.fingerprint not in self.known)
        beside = (each for each in there if each.cwd == agent.cwd and not finding.has_ended(each))
        return frozenset(each.conversation for each in (*here, *beside))


def _terminal_evidence(agent: Agent, evidence: LiveEvidence) -> TerminalEvidence | None:
    """None for an agent in a pane whose records we know: if that cannot be read, it is a passing matter."""
    program = program_of(agent.harness)
    if not (agent.terminal or program.is_only_a_name or evidence.records.problem):
        return None
    typed_at, output_at = terminals.activity_of(agent.pid)
    hides_prompts = bool(agent.terminal) and not program.records_prompts
    if program.is_only_a_name or hides_prompts:  # nothing else may show that a key has started a turn
        return TerminalEvidence(output_at, typed_at, hides_prompts=hides_prompts)
    return TerminalEvidence(output_at, explained_until=max(typed_at, agent.started_at) + 2 * terminals.STEP)


def _status_at(dialog: dialogs.Dialog) -> AgentStatus:
    request, source = dialog.request, EvidenceSource.DAEMON
    status = AgentStatus(AgentState.ASKING, cause_for(request), source, request.recorded_at, menu_open=True)
    return status._replace(quote=quoted(request.text), key=request.id)


def _was_just_typed_in(agent: Agent) -> bool:
    """Whether keys may have taken an agent with no pane to another conversation."""
    return bool(agent.terminal) and time.time() - terminals.activity_of(agent.pid).typed_at < _STARTS_WITHIN


def _with_logged_limit(agent: Agent, screen: AgentStatus) -> AgentStatus:
    """A limit may show only in a toast, which fades."""
    if screen.state is AgentState.IDLE and agent.conversation and program_of(agent.harness).logged_turn:
        turn = own_records.logged_turn(agent).transcript
        if turn and turn.state is AgentState.LIMITED:
            return turn._replace(progress=screen.progress)
    return screen


def _proven_by_log(agent: Agent, process: proc.Process) -> Agent:
    """With no title to say otherwise, it is in the conversation of its last prompt."""
    program = program_of(agent.harness)
    with contextlib.suppress(OSError, ValueError):  # out of sight, as when the agent is leaving
        if agent.terminal and program.logged_conversation:
            if logged := own_records.logged_conversation(agent):
                return agent._replace(conversation=logged.id, log=logged.path, logged_at=logged.created)
            named = command_lines.conversation_in(process, program.command_line)
            return agent._replace(conversation=agent.conversation or named)
    return agent


def _with_folder(agent: Agent, root: AgentRoot) -> Agent:
    """It may move as it starts, into a worktree or a project, and perhaps after our first look."""
    with contextlib.suppress(OSError):
        is_settled = agent.conversation and time.time() - agent.started_at > _STARTS_WITHIN
        if is_settled or proc.cwd(agent.pid) == agent.cwd:
            return agent
    cwd = finding.pin(root).cwd
    return agent._replace(cwd=cwd) if cwd and not cwd.endswith(" (deleted)") else agent


def _with_mode(agent: Agent, shown: Mode, records: RecordEvidence) -> Agent:
    """The time moves only if a record is newer, so that an idle agent's row is not stored again."""
    is_known = shown._replace(at=agent.mode.at) == agent.mode and records.written_at <= agent.mode.at
    return agent if is_known or not shown.permissions else agent._replace(mode=shown._replace(at=time.time()))


def _proven_by_title(agent: Agent, process: proc.Process, title: str) -> Agent:
    """Its log names its conversation, or else its command line does. That holds until its title changes."""
    program = program_of(agent.harness)
    try:
        logged = own_records.logged_conversation(agent)
    except (OSError, ValueError):  # out of sight, as when the agent is leaving
        return agent
    shown = short_hash(title) if re.match(program.screen.conversation_title, title) else ""
    if logged and logged.created != agent.logged_at:
        agent = agent._replace(first_title=shown, logged_at=logged.created)
    is_new = time.time() - (agent.logged_at or agent.started_at) < _STARTS_WITHIN
    if not agent.first_title and (is_new or agent.conversation):
        agent = agent._replace(first_title=shown)
    # A new conversation has no title until the model has given it one.
    holds = shown == agent.first_title and (shown or (logged and is_new) or program.screen.titles_late)
    named = (
        agent.conversation
        if agent.logged_at
        else command_lines.conversation_in(process, program.command_line)
    )
    return agent._replace(conversation=(logged.id if logged else named) if holds else "")


def _located(agent: Agent, sighting: AgentSighting) -> Agent:
    """The agent with its pane's present names. Those are for people: the pane's id stays."""
    if sighting.in_terminal and not agent.terminal:
        return places.placed(agent, sighting.root.process)
    if endpoint := sighting.endpoint:
        pane_id = endpoint.target or agent.pane
        agent = agent._replace(backend=endpoint.backend, socket=endpoint.socket, pane=pane_id)
    if first := sighting.root.pane_process:
        leaves_shell = foreground.is_prompt(first) or handover.is_waiting_shell(first.argv)
        agent = agent._replace(server=sighting.server, closes_pane=not leaves_shell)
    if pane := sighting.pane:
        shown = marks_in(pane, program_of(agent.harness).screen) if sighting.root.in_foreground else ()
        chosen = pane.name_chosen and pane.window_name not in foreground.SHELLS
        agent = agent._replace(
            target=pane.address,
            window=f"{pane.session}:{pane.window_name}",
            window_name=pane.window_name if chosen else "",
            only_pane=sighting.only_pane,
            marks=tuple(sorted({*agent.marks, *shown})),
        )
    return agent

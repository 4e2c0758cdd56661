"""The state of a live agent: one pure function of its process, its records and its screen."""

from typing import NamedTuple

from fm_guardian.agents.loops import Streak
from fm_guardian.agents.request import FROM_SCREEN, AgentRequest, DialogKind
from fm_guardian.agents.screens import DISCONNECTED
from fm_guardian.agents.states import UNKNOWN_STATUS, AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.host import terminals
from fm_guardian.host.files import short_hash

_STOPS = (AgentState.ASKING, AgentState.LIMITED, AgentState.ERROR, AgentState.STALLED)
_LONGEST_EXIT = 30  # seconds that an agent may take to end after it has lost its pane
_TIDIES_WITHIN = 3  # seconds in which an agent that exits goes from clearing its screen to its end
_RECORD_LAG = 2  # seconds by which the record of a turn's end may follow its screen
_SILENT_AFTER = 2 * terminals.STEP  # seconds after a terminal's time of output
NO_OUTPUT = "it writes to none"


class RecordEvidence(NamedTuple):
    """What an agent's own files say."""

    pid_file: AgentStatus | None = None
    transcript: AgentStatus | None = None
    written_at: float = 0  # the transcript
    progress: str = ""
    problem: str = ""


class TerminalEvidence(NamedTuple):
    """For an agent whose screen or records may not tell."""

    output_at: float  # 0 if it writes to no terminal
    typed_at: float = 0  # the last key, if that may have started a turn of which no record would tell
    explained_until: float = 0  # output until then came of its start or of keys, and shows no work
    hides_prompts: bool = False  # its records call a prompt a running tool


class LiveEvidence(NamedTuple):
    started_at: float
    stopped: bool = False
    records: RecordEvidence = RecordEvidence()
    screen: AgentStatus | None = None  # None if it could not be read
    output_at: float = 0  # when its window last had output, if that is known
    problem: str = ""  # why there is no screen
    terminal: TerminalEvidence | None = None
    daemon: AgentStatus | None = None  # the request that its daemon holds for it
    loop: Streak | None = None


def judge(evidence: LiveEvidence, previous: AgentStatus | None, now: float, busy_max: float) -> AgentStatus:
    """`previous` is the agent's last status. It keeps `since` and `stop_id` steady, and times a stall."""
    progress, progress_at = _progress(evidence, previous, now)
    status = _with_silence(evidence.daemon or _weigh(evidence), evidence, now)
    if status.source is EvidenceSource.TERMINAL:
        status = status._replace(had_worked=_had_worked(status, evidence, previous))
        if evidence.screen is None:
            progress_at = now  # nothing tells work from a spinner
    if previous and evidence.screen is None and progress == previous.progress and _rests_on_screen(previous):
        status = previous  # a pane that cannot be read ends no stop
    elif previous and _is_old_turn(status, previous) and _is_out_of_sight(previous, evidence):
        # As an agent exits, its pid file, screen and terminal go before its process does.
        held_since = previous.held_since or now
        status = previous._replace(held_since=held_since) if now - held_since < _LONGEST_EXIT else status
    if evidence.stopped:
        status = AgentStatus(AgentState.STALLED, StateCause.STOPPED, EvidenceSource.PROCESS)
    elif evidence.loop and _goes_on(status, previous):
        status = looping(evidence.loop)._replace(tool_pending=status.tool_pending)
    elif status.state is AgentState.WORKING:
        if (
            previous
            and previous.state is not AgentState.WORKING
            and previous.cause is not StateCause.NO_PROGRESS
        ):
            progress_at = now  # a turn has begun, or goes on after a stop
        elif now - progress_at > busy_max:
            status = AgentStatus(AgentState.STALLED, StateCause.NO_PROGRESS, status.source, since=progress_at)
    status = _continue(status, previous) or _begin(status, evidence, previous, now)
    problem = evidence.records.problem or evidence.problem
    lost = _is_lost_in_turn(status, evidence, previous, now)
    unread_since = ((previous and previous.unread_since) or now) if evidence.records.problem else 0
    return status._replace(
        progress=progress,
        progress_at=progress_at,
        problem=problem,
        lost_in_turn=lost,
        unread_since=unread_since,
    )


def cause_for(request: AgentRequest) -> StateCause:
    return StateCause.QUESTION if request.kind is DialogKind.QUESTION else StateCause.PERMISSION


def with_request(
    status: AgentStatus, request: AgentRequest | None, previous: AgentStatus | None, now: float
) -> AgentStatus:
    """Add the request to a status that is `asking`. Each request is one stop, whatever else changes."""
    if request is None:
        return status
    key = f"{request.id} {request.recorded_at}"
    status = status._replace(cause=cause_for(request), request=request, request_key=key)
    if previous is None or not previous.request_key:
        return status
    if previous.request_key == key:
        return status._replace(since=previous.since, stop_id=previous.stop_id)
    became_readable = previous.request_key.startswith(FROM_SCREEN) and not key.startswith(FROM_SCREEN)
    if became_readable or status.since > previous.since:
        return status
    return status._replace(since=now, stop_id=short_hash(f"{key} {now:.3f}"))


def _goes_on(status: AgentStatus, previous: AgentStatus | None) -> bool:
    """Whether a turn that loops still runs. Between two calls, nothing may show that for a moment."""
    was_looping = previous is not None and previous.cause is StateCause.LOOP
    is_unclear = status.state is AgentState.UNKNOWN and not status.is_silent
    return status.state is AgentState.WORKING or (was_looping and is_unclear)


def looping(loop: Streak) -> AgentStatus:
    status = AgentStatus(AgentState.STALLED, StateCause.LOOP, EvidenceSource.TRANSCRIPT, loop.looped_at)
    return status._replace(quote=loop.words)


def _with_silence(status: AgentStatus, evidence: LiveEvidence, now: float) -> AgentStatus:
    """Every agent program writes to its terminal while it works, and none while it rests."""
    terminal = evidence.terminal
    if terminal is None:
        return status
    if not terminal.output_at:
        unseen = UNKNOWN_STATUS._replace(source=EvidenceSource.TERMINAL, remark=NO_OUTPUT)
        return unseen if status.state is AgentState.UNKNOWN else status
    is_silent, source = now - terminal.output_at > _SILENT_AFTER, EvidenceSource.TERMINAL
    since, key = terminal.output_at, str(terminal.output_at)
    if status.state is AgentState.UNKNOWN and is_silent:
        return AgentStatus(AgentState.UNKNOWN, StateCause.SILENT, source, since, key=key, remark="no output")
    if status.state is AgentState.UNKNOWN:
        state = AgentState.WORKING if terminal.output_at > terminal.explained_until else AgentState.UNKNOWN
        return AgentStatus(state, source=source, remark="it has output")
    if status.state is AgentState.WORKING and terminal.hides_prompts and is_silent:
        return status._replace(state=AgentState.STALLED, cause=StateCause.SILENT, since=since, key=key)
    return status


def _had_worked(status: AgentStatus, evidence: LiveEvidence, previous: AgentStatus | None) -> bool:
    """Whether its last output was more than a start or a redraw: it followed a key, or it lasted."""
    assert evidence.terminal
    output_at, typed_at, *_ = evidence.terminal
    if evidence.started_at + terminals.STEP < typed_at and 0 <= output_at - typed_at + 1 <= _SILENT_AFTER:
        return True
    if previous is None:
        return False
    if previous.source is not EvidenceSource.TERMINAL:
        return previous.in_turn
    if previous.is_silent:
        return previous.had_worked and previous.key == status.key
    has_lasted = output_at > max(previous.since, evidence.started_at + terminals.STEP) + terminals.STEP
    return previous.had_worked or (previous.state is AgentState.WORKING and has_lasted)


def _rests_on_screen(status: AgentStatus) -> bool:
    is_stop = status.failed or status.state is AgentState.ASKING
    return is_stop and status.source in (EvidenceSource.SCREEN, EvidenceSource.TITLE)


def _is_out_of_sight(stop: AgentStatus, evidence: LiveEvidence) -> bool:
    """Whether it is a stop that no transcript shows, and what did show it has gone."""
    is_unrecorded = stop.source is not EvidenceSource.TRANSCRIPT or stop.state is AgentState.STALLED
    if stop.state not in _STOPS or stop.cause in (StateCause.STOPPED, StateCause.LOOP) or not is_unrecorded:
        return False
    if stop.source is EvidenceSource.PID_FILE:  # whatever it draws on its way out
        return evidence.records.pid_file is None
    has_screen = evidence.screen is not None and evidence.screen.state is not AgentState.UNKNOWN
    return not (has_screen or (evidence.terminal and evidence.terminal.output_at))


def _is_old_turn(status: AgentStatus, previous: AgentStatus) -> bool:
    """Whether it works only by a record that was there at the last look."""
    is_open_turn = status.state is AgentState.WORKING and status.source is EvidenceSource.TRANSCRIPT
    return is_open_turn and status.since <= max(previous.since, previous.progress_at)


def _is_lost_in_turn(
    status: AgentStatus, evidence: LiveEvidence, previous: AgentStatus | None, now: float
) -> bool:
    """A dying agent first loses its pane or clears its screen. If it lives on, its turn may have ended."""
    was_in_turn = previous is not None and (previous.in_turn or previous.lost_in_turn)
    if previous and previous.source is EvidenceSource.TERMINAL:  # output proves no turn
        return False
    lasts = _TIDIES_WITHIN if evidence.screen else _LONGEST_EXIT
    return was_in_turn and status.state is AgentState.UNKNOWN and now - status.since < lasts


def _weigh(evidence: LiveEvidence) -> AgentStatus:
    """The records decide, except where the screen shows what they leave out, or are late with."""
    screen, recorded = evidence.screen, _recorded(evidence)
    if recorded is None:
        return screen or UNKNOWN_STATUS._replace(remark="neither its screen nor its records could be read")
    if screen is None:
        return recorded
    if recorded.state is screen.state:
        return _agreed(recorded, screen)
    if screen.menu_open or screen.key == DISCONNECTED:
        return _from_dialog(screen, evidence.records.transcript)
    if screen.state is AgentState.WORKING and recorded.source is not EvidenceSource.PID_FILE:
        return screen  # a retry, or a turn whose first record is not yet written
    if recorded.state is AgentState.IDLE:
        if recorded.source is EvidenceSource.PID_FILE and (screen.failed or screen.in_turn):
            return screen  # a pid file calls a failed turn idle
        if screen.state is AgentState.UNKNOWN and evidence.records.pid_file is None:
            return screen  # an old turn that ended well does not show that the agent is ready
    return recorded


def _recorded(evidence: LiveEvidence) -> AgentStatus | None:
    live, turn = evidence.records.pid_file, evidence.records.transcript
    # Written before a resume. There is no slack: a restore can follow the last record within a second.
    if turn and 0 < turn.since < evidence.started_at:
        turn = turn._replace(waits_itself=False) if turn.failed or turn.state is AgentState.IDLE else None
    if live is None:
        return turn
    turn_ended = turn is not None and (turn.failed or turn.state is AgentState.IDLE)
    if live.state is AgentState.IDLE:
        if evidence.records.problem:
            return None  # only the transcript or the screen tells an idle agent from a failed one
        return turn if turn_ended else live
    if turn is None:
        return live
    if live.state is AgentState.WORKING:
        shows_no_turn = evidence.screen is not None and evidence.screen.state is not AgentState.WORKING
        only_background_work = turn_ended and turn.since > live.since and shows_no_turn
        return turn if only_background_work else live
    if live.cause is StateCause.OTHER and turn.state is AgentState.LIMITED:
        return turn._replace(menu_open=True)
    return live._replace(quote=turn.quote) if turn.tool_pending else live


def _agreed(recorded: AgentStatus, screen: AgentStatus) -> AgentStatus:
    return recorded._replace(
        cause=screen.cause if recorded.cause is StateCause.OTHER else recorded.cause,
        until=recorded.until or screen.until,
        quote=recorded.quote or screen.quote,
        waits_itself=screen.waits_itself,
        menu_open=screen.menu_open,
    )


def _from_dialog(screen: AgentStatus, turn: AgentStatus | None) -> AgentStatus:
    """A pending tool call has the exact words of the prompt, and tells it from the next one."""
    if screen.state is not AgentState.ASKING or turn is None or not turn.tool_pending:
        return screen
    title_only = screen.source is EvidenceSource.TITLE
    cause = StateCause.PERMISSION if title_only else screen.cause
    return screen._replace(cause=cause, quote=turn.quote, since=turn.since, key=f"{turn.key} {screen.key}")


def _progress(evidence: LiveEvidence, previous: AgentStatus | None, now: float) -> tuple[str, float]:
    """The mark of the records and the screen, and when it last changed. An unread part has not moved."""
    old_records, _, old_screen = (previous.progress if previous else "").partition("/")
    screen = evidence.screen.progress if evidence.screen else old_screen
    mark = f"{evidence.records.progress or old_records}/{screen}"
    if previous and previous.progress:
        return mark, min(previous.progress_at, now) if mark == previous.progress else now
    # At first sight. A tool that runs, such as a sub-agent, can work for long and write no record.
    turn = evidence.records.transcript
    recorded = evidence.records.written_at if turn and not turn.tool_pending else 0
    began = evidence.records.pid_file.since if evidence.records.pid_file else 0
    return mark, min(max(recorded or evidence.output_at or now, began, evidence.started_at), now)


def _continue(status: AgentStatus, previous: AgentStatus | None) -> AgentStatus | None:
    """The status with the start and identity of the previous one, if it is still that stop."""
    if previous is None or previous.state is not status.state:
        return None
    is_recorded_idle = status.state is AgentState.IDLE and status.source is EvidenceSource.TRANSCRIPT
    if is_recorded_idle and status.since > previous.since + _RECORD_LAG:
        return None  # a whole turn fell between two looks
    if status.is_silent != previous.is_silent:
        return None
    if previous.source is status.source and status.key:
        if previous.key != status.key:
            return None
    elif previous.cause is not status.cause and StateCause.OTHER not in (previous.cause, status.cause):
        return None
    until = status.until
    if status.source is EvidenceSource.SCREEN:  # read again later, the same words would name a later time
        until = previous.until or until
    return status._replace(
        since=previous.since, stop_id=previous.stop_id, until=until, request_key=previous.request_key
    )


def _begin(
    status: AgentStatus, evidence: LiveEvidence, previous: AgentStatus | None, now: float
) -> AgentStatus:
    at_rest = previous is None and status.state is not AgentState.WORKING
    since = status.since or (evidence.output_at if at_rest else 0) or now
    since = min(since, now)
    stop_id = short_hash(f"{status.state} {status.key} {since:.3f}") if status.state in _STOPS else ""
    return status._replace(since=since, stop_id=stop_id)

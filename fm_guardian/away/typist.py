"""One try at getting a digest into the agent's pane. It waits on tmux, so it runs off the daemon's loop."""

import itertools
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.agents import occupancy, states, submit
from fm_guardian.agents.look import look
from fm_guardian.agents.reader import AgentReader
from fm_guardian.agents.states import OWN_WAIT_FIRES_WITHIN, AgentState, AgentStatus
from fm_guardian.agents.submit import Leftover, deferred
from fm_guardian.away import buffer, digest, open_turn, retype_limit, target
from fm_guardian.away.open_turn import OpenTurn, TurnOutcome
from fm_guardian.away.retype_limit import DeliveryStep, TypedDigest
from fm_guardian.home.away import RETURN_GATE
from fm_guardian.home.layout import AWAY_FLAG, Home
from fm_guardian.home.session import Session, SessionState
from fm_guardian.host import files
from fm_guardian.observe.home_agents import from_monitor
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, TypingCause
from fm_guardian.panes.submit import Submission, SubmitState
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole

VANISHED = "not-in-the-composer"  # the cause when a typed digest is gone, and was not seen to be taken
_MOVED = (TypingCause.TARGET_LOST, TypingCause.NOT_THE_AGENT)


class StayEnded(Exception):
    """The captain came back, or the daemon was told to stop, just before the first key."""


class TryRequest(NamedTuple):
    step: DeliveryStep
    endpoint: Endpoint
    session: Session
    end: int  # the buffer's size. The loop may append to it meanwhile.
    earlier: TypedDigest | None
    look_for_leftover: bool  # the earlier digest may still stand in the composer


class TryResult(NamedTuple):
    submission: Submission
    typed: TypedDigest | None = None  # the digest that this is about, if any key may have been sent
    was_leftover: bool = False
    moved_to: Endpoint | None = None  # the session was found in another pane
    session: str = ""  # its fingerprint
    stop_before: str = ""  # the `stop_id` of the limit that the digest was typed after


def must_wait(status: AgentStatus | None, now: float) -> bool:
    """Whether a digest would only bounce. After a limit's reset it goes in, which continues the agent."""
    if status is None or not status.failed:
        return False
    if status.state == AgentState.ERROR or status.until is None:
        return True
    return now < status.until + (OWN_WAIT_FIRES_WITHIN if status.waits_itself else 0)


def own_wait_until(failed: TypedDigest, status: AgentStatus, now: float) -> float:
    """The reset after which the agent runs a failed digest's turn by itself. 0 if it will not. Pure."""
    if status.failed:
        return (status.until or 0) if status.waits_itself else failed.own_wait_until
    is_cancelled = now < failed.own_wait_until and status.state is not AgentState.UNKNOWN
    return 0 if is_cancelled else failed.own_wait_until


def has_run_it_again(failed: TypedDigest, status: AgentStatus) -> bool:
    goes_on = status.in_turn or status.state is AgentState.IDLE
    return goes_on and 0 < failed.own_wait_until <= status.since


class DigestTypist:
    def __init__(self, settings: Settings, home: Home, is_stopping: Callable[[], bool] = bool) -> None:
        self._settings, self._home, self._is_stopping = settings, home, is_stopping
        self._reader = AgentReader(settings)
        self.limit_told_at = 0.0  # when the session was last seen at a limit that a monitor reports

    def check_turn(self, endpoint: Endpoint, session: Session, turn: OpenTurn) -> TurnOutcome:
        """Look at the agent that took a digest. A turn that its agent did not outlive has failed."""
        if session.process is None or session.process.fingerprint != turn.session:
            return TurnOutcome.RUNNING if session.present and not session.process else TurnOutcome.FAILED
        seen = look(endpoint, self._settings, session.process.pid)
        if seen.capture is None:
            return TurnOutcome.RUNNING
        return open_turn.judge(turn, self._status(endpoint, seen), time.time(), self._settings)

    def try_once(self, request: TryRequest) -> TryResult:
        """Raises StayEnded, or an OSError if the attempt cannot be counted. Nothing is typed then."""
        session = request.session
        if session.state != SessionState.ALIVE or session.process is None:
            seen = look(request.endpoint, self._settings)
            if seen.cause == TypingCause.TARGET_LOST:
                return TryResult(deferred(seen))
            return TryResult(deferred(seen, TypingCause.NOT_THE_AGENT, session.detail))
        pid, moved_to = session.process.pid, None
        seen = look(request.endpoint, self._settings, pid)
        if seen.cause in _MOVED and (located := target.locate(self._settings, pid)):
            moved_to, seen = located
            request = request._replace(endpoint=moved_to)
        status = self._status(request.endpoint, seen)
        if status and (taken := self._taken_by_own_wait(request.earlier, status)):
            result = TryResult(Submission(SubmitState.DELIVERED, "", "", seen), taken)
        elif seen.cause not in (TypingCause.NONE, TypingCause.PENDING):
            result = TryResult(deferred(seen))
        elif status and must_wait(status, time.time()):
            result = TryResult(
                deferred(seen, status.state, f"the agent: {states.describe(status, time.time())}")
            )
        else:
            result = self._deliver(request, pid)
        stop_before = status.stop_id if status else ""
        return result._replace(
            moved_to=moved_to, session=session.process.fingerprint, stop_before=stop_before
        )

    def _status(self, endpoint: Endpoint, seen: TypingCheck) -> AgentStatus | None:
        """What the monitor has stored of the session, brought up to date by a look that was just taken.

        A stored state can be a poll old, which is too old to type by.
        """
        stored = {
            each.agent.fingerprint: each.observation
            for each in from_monitor(self._settings)
            if (each.belonging.home, each.belonging.role) == (self._home.path, AgentRole.SESSION)
            and not each.status.ended
        }
        self._reader.known.update(stored)
        status = occupancy.status_in(endpoint, seen, self._settings, self._reader)
        if stored and status and status.state is AgentState.LIMITED:
            self.limit_told_at = time.time()
        return status

    def _taken_by_own_wait(self, earlier: TypedDigest | None, status: AgentStatus) -> TypedDigest | None:
        """The digest whose turn met a limit, once the agent has gone on with that turn by itself."""
        if earlier is None or not earlier.turn_failed:
            return None
        if has_run_it_again(earlier, status):
            return earlier._replace(own_wait_until=0)
        if (until := own_wait_until(earlier, status, time.time())) != earlier.own_wait_until:
            retype_limit.write(self._home, earlier._replace(own_wait_until=until))
        return None

    def _deliver(self, request: TryRequest, pid: int) -> TryResult:
        earlier, is_retry = request.earlier, request.step == DeliveryStep.RETRY
        if earlier is None:
            return self._type_new(request, pid, start=0, tries=1)
        if earlier.turn_failed and is_retry:
            return self._type_new(request, pid, start=0, tries=earlier.tries + 1)  # with what has come since
        if request.look_for_leftover:
            leftover, finished = submit.finish_leftover(request.endpoint, earlier.text, pid, self._settings)
            if leftover is Leftover.FOUND:
                return TryResult(
                    finished, earlier._replace(tries=earlier.tries + is_retry), was_leftover=True
                )
            if leftover is Leftover.BLOCKED:
                return TryResult(finished)
            if request.step == DeliveryStep.FINISH:
                detail = "it was taken unseen, or never shown"
                return TryResult(
                    Submission(SubmitState.UNCONFIRMED, VANISHED, detail, finished.look), earlier
                )
        if is_retry:
            again = earlier._replace(tries=earlier.tries + 1, at=time.time(), entered=False)
            return self._type(request, again, pid, keep_copy=False)
        return self._type_new(request, pid, start=earlier.end, tries=1)

    def _type_new(self, request: TryRequest, pid: int, *, start: int, tries: int) -> TryResult:
        home, end = self._home, request.end
        total = buffer.count(home, start, end)
        text, names_file = digest.compose(
            list(itertools.islice(buffer.items(home, start, end), digest.MOST_ITEMS)),
            total,
            buffer.count(home, 0, start),
            digest.path_to_type(home.state, buffer.copy_name(home, end)),
            home.digest_frame(total),
        )
        new = TypedDigest(buffer.content_id(home, end), end, text, tries=tries, at=time.time(), entered=False)
        return self._type(request, new, pid, keep_copy=names_file)

    def _type(self, request: TryRequest, typed: TypedDigest, pid: int, *, keep_copy: bool) -> TryResult:
        home = self._home

        def record(line: str) -> None:
            nonlocal typed
            if keep_copy:
                buffer.keep_copy(home, typed.end)
            returning = os.path.exists(home.file(RETURN_GATE))
            if self._is_stopping() or returning or files.mtime(home.file(AWAY_FLAG)) is None:
                raise StayEnded
            typed = typed._replace(text=line)
            retype_limit.write(home, typed)

        def undo() -> None:
            retype_limit.write(home, request.earlier)

        result = submit.deliver(
            request.endpoint, typed.text, pid, self._settings, record=record, undo=undo, home=home
        )
        return TryResult(result, None if result.state == SubmitState.DEFERRED else typed)

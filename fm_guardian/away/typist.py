"""One try at getting a digest into the agent's pane. It waits on tmux, so it runs off the daemon's loop."""

import itertools
import os
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.agents import occupancy, submit, wording
from fm_guardian.agents.look import look
from fm_guardian.agents.reader import AgentReader
from fm_guardian.agents.states import OWN_WAIT_FIRES_WITHIN, AgentState, AgentStatus
from fm_guardian.away import buffer, digest, open_turn, retype_limit, target
from fm_guardian.away.open_turn import OpenTurn, TurnOutcome
from fm_guardian.away.retype_limit import DeliveryStep, TypedDigest
from fm_guardian.errors import GuardianError
from fm_guardian.home.away import RETURN_GATE
from fm_guardian.home.layout import AWAY_FLAG, Home
from fm_guardian.home.session import Session, SessionState
from fm_guardian.host import files
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, TypingCause
from fm_guardian.panes.submit import Submission, SubmitState
from fm_guardian.settings import Settings

VANISHED = "not-in-the-composer"  # the cause when a typed digest is gone, and was not seen to be taken
DOORBELL = "doorbell"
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


class Leftover(Enum):
    """What a look for an earlier digest in the composer came to."""

    FOUND = auto()  # and Enter was sent
    VANISHED = auto()  # it was never confirmed, and the composer is empty
    BLOCKED = auto()  # something else is in the way
    NONE = auto()  # the composer is free for a new digest


def judge_leftover(step: DeliveryStep, finished: Submission) -> Leftover:
    if finished.state != SubmitState.DEFERRED:
        return Leftover.FOUND
    if finished.look.cause:
        return Leftover.BLOCKED
    is_gone = step == DeliveryStep.FINISH and finished.cause == TypingCause.NOT_OURS
    return Leftover.VANISHED if is_gone else Leftover.NONE


def must_wait(status: AgentStatus | None, now: float) -> bool:
    """Whether a digest would only bounce. After a limit's reset it goes in, which continues the agent."""
    if status is None or not status.failed:
        return False
    if status.state == AgentState.ERROR or status.until is None:
        return True
    return now < status.until + (OWN_WAIT_FIRES_WITHIN if status.waits_itself else 0)


def check_turn(
    settings: Settings,
    endpoint: Endpoint,
    session: Session,
    turn: OpenTurn,
    observer: AgentReader | None = None,
) -> TurnOutcome:
    """Look at the agent that took a digest. A turn that its agent did not outlive has failed."""
    if session.process is None or session.process.fingerprint != turn.session:
        return TurnOutcome.RUNNING if session.present and not session.process else TurnOutcome.FAILED
    seen = look(endpoint, settings, session.process.pid)
    if seen.capture is None:
        return TurnOutcome.RUNNING
    return open_turn.judge(
        turn, occupancy.status_in(endpoint, seen, settings, observer), time.time(), settings
    )


class DigestTypist:
    def __init__(self, settings: Settings, home: Home, is_stopping: Callable[[], bool]) -> None:
        self._settings, self._home, self._is_stopping = settings, home, is_stopping
        self.observer = AgentReader(settings)

    def try_once(self, request: TryRequest) -> TryResult:
        """Raises StayEnded, or an OSError if the attempt cannot be counted. Nothing is typed then."""
        session = request.session
        if session.state != SessionState.ALIVE or session.process is None:
            seen = look(request.endpoint, self._settings)
            if seen.cause == TypingCause.TARGET_LOST:
                return _deferred(seen)
            return _deferred(seen, TypingCause.NOT_THE_AGENT, session.detail)
        pid, moved_to = session.process.pid, None
        seen = look(request.endpoint, self._settings, pid)
        if seen.cause in _MOVED and (located := target.locate(self._settings, pid)):
            moved_to, seen = located
            request = request._replace(endpoint=moved_to)
        status = occupancy.status_in(request.endpoint, seen, self._settings, self.observer)
        if seen.cause not in (TypingCause.NONE, TypingCause.PENDING):
            result = _deferred(seen)
        elif status and must_wait(status, time.time()):
            result = _deferred(seen, status.state, f"the agent: {wording.describe(status, time.time())}")
        else:
            result = self._deliver(request, pid)
        stop_before = status.stop_id if status else ""
        return result._replace(
            moved_to=moved_to, session=session.process.fingerprint, stop_before=stop_before
        )

    def _deliver(self, request: TryRequest, pid: int) -> TryResult:
        earlier = request.earlier
        if earlier and earlier.turn_failed and request.step == DeliveryStep.RETRY:
            return self._type_new(request, pid, start=0, tries=earlier.tries + 1)  # with what has come since
        leftover = earlier if request.look_for_leftover else None
        if leftover and (result := self._finish_leftover(request, leftover, pid)):
            return result
        if earlier and request.step == DeliveryStep.RETRY:
            again = earlier._replace(tries=earlier.tries + 1, at=time.time(), entered=False)
            return self._type(request, again, pid, keep_copy=False)
        return self._type_new(request, pid, start=earlier.end if earlier else 0, tries=1)

    def _finish_leftover(self, request: TryRequest, earlier: TypedDigest, pid: int) -> TryResult | None:
        """None if nothing stands in the way of typing."""
        finished = submit.finish(request.endpoint, earlier.text, pid, self._settings)
        match judge_leftover(request.step, finished):
            case Leftover.FOUND:
                if request.step == DeliveryStep.RETRY:
                    earlier = earlier._replace(tries=earlier.tries + 1)
                return TryResult(finished, earlier, was_leftover=True)
            case Leftover.VANISHED:
                detail = "it was taken unseen, or never shown"
                return TryResult(
                    Submission(SubmitState.UNCONFIRMED, VANISHED, detail, finished.look), earlier
                )
            case Leftover.BLOCKED:
                return _deferred(finished.look)
        return None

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
        if home.needs_doorbell(request.session.harness):
            seen = look(request.endpoint, self._settings, pid)  # first: a deferral must leave no record
            if seen.cause:
                return _deferred(seen)
            try:
                text = home.ring_doorbell(text)
            except GuardianError as error:
                return _deferred(seen, DOORBELL, str(error))
        new = TypedDigest(buffer.content_id(home, end), end, text, tries=tries, at=time.time(), entered=False)
        return self._type(request, new, pid, keep_copy=names_file)

    def _type(self, request: TryRequest, typed: TypedDigest, pid: int, *, keep_copy: bool) -> TryResult:
        counted = False

        def count_attempt() -> None:
            """Runs between the last look at the pane and the paste."""
            nonlocal counted
            if keep_copy:
                buffer.keep_copy(self._home, typed.end)
            returning = os.path.exists(self._home.file(RETURN_GATE))
            if self._is_stopping() or returning or files.mtime(self._home.file(AWAY_FLAG)) is None:
                raise StayEnded
            retype_limit.write(self._home, typed)
            counted = True

        submission = submit.submit(request.endpoint, typed.text, pid, self._settings, count_attempt)
        if submission.state != SubmitState.DEFERRED:
            return TryResult(submission, typed)
        if counted:  # the pane changed at the last moment, and nothing was typed
            retype_limit.write(self._home, request.earlier)
        return TryResult(submission)


def _deferred(seen: TypingCheck, cause: str = "", detail: str = "") -> TryResult:
    return TryResult(Submission(SubmitState.DEFERRED, cause or seen.cause, detail or seen.detail, seen))

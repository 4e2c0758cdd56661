"""Delivering the buffer: typed at most twice, and with the cause on record when it does not arrive."""

import contextlib
import shlex
import time
from collections.abc import Callable

from fm_guardian.agents.look import look
from fm_guardian.alarms import kinds
from fm_guardian.alarms.reporter import Reporter
from fm_guardian.away import buffer, diagnosis, open_turn, retype_limit
from fm_guardian.away.intake import Intake
from fm_guardian.away.open_turn import OpenTurn, TurnOutcome
from fm_guardian.away.retype_limit import DeliveryStep, TypedDigest
from fm_guardian.away.typist import VANISHED, DigestTypist, StayEnded, TryRequest, TryResult
from fm_guardian.home import away
from fm_guardian.home.layout import Home
from fm_guardian.home.session import Session, Sighting, read_session
from fm_guardian.host.file_changes import Change
from fm_guardian.host.service import NEVER, Job, Service
from fm_guardian.host.text import counted
from fm_guardian.host.waiting import backoff
from fm_guardian.panes import gate
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, Occupant, OccupantKind, TypingCause
from fm_guardian.panes.submit import Submission, SubmitState
from fm_guardian.settings import Settings

_FINISH_WITHIN = 4  # seconds after a stop in which a delivery may still end
_LEAST_GAP = 0.5  # seconds between two tries that new items bring on
_CLOCK_SLACK = 5
_FIRST_TURN_CHECK = 0.25  # seconds. The wait doubles, up to `away.tick`.
_CHECKS_PER_DOUBLING = 5  # the next digest waits for this turn, so a short one must be seen to end soon
_NOT_LOOKED = gate.unread(Occupant(OccupantKind.UNKNOWN))


class DigestDelivery:
    """A source. Each step ends the last try, decides the next by `retype_limit`, and keeps the alarm true."""

    def __init__(
        self,
        service: Service,
        settings: Settings,
        home: Home,
        intake: Intake,
        reporter: Reporter,
        endpoint: Callable[[], Endpoint],
    ) -> None:
        self._service, self._settings, self._home = service, settings, home
        self._intake, self._reporter, self._endpoint = intake, reporter, endpoint
        self._typist = DigestTypist(settings, home, lambda: service.stopping)
        self._try: Job[TryResult] | None = None
        self._tried_at, self._tried_size = 0.0, 0
        self._leftover_tried_at_size = 0  # Enter is sent for a leftover once for each new item
        self._sighting: Sighting | None = None
        self._turn = open_turn.read(home)
        self._turn_check: Job[TurnOutcome] | None = None
        self._turn_checks, self._turn_check_at = 0, 0.0
        # Taken by the agent and still in the buffer, after a crash or because the disk is full.
        typed = retype_limit.read(home)
        self._taken = self._turn if self._turn and self._turn.typed == typed else None
        self._holdup = diagnosis.read(home)
        self._alarmed_for: tuple[str, bool] | None = None  # the verdict, and whether it was capped
        self._alarmed_at = 0.0
        self._is_tidy = False
        self.source = service.add(self._step)

    def on_change(self, change: Change) -> None:
        if change.name in (away.BUFFER, ""):
            self.source.wake(self._tried_at + _LEAST_GAP - time.monotonic())

    def close(self) -> None:
        """Give a try that is under way a moment to end, so that a digest that arrived is not typed again."""
        assert self._service.stopped_at
        job, left = self._try, self._service.stopped_at + _FINISH_WITHIN - time.monotonic()
        if job and self._service.wait_for(lambda: job.done, left):
            self._end_try(job)
            self._begin_turn()

    def _step(self) -> float:
        if any(job and not job.done for job in (self._try, self._turn_check)):
            return NEVER
        has_tried = self._try is not None
        if self._try:
            self._end_try(self._try)
        self._intake.commit()  # first: items on their way in are tied to an offset in the buffer
        if self._begin_turn():
            has_tried = False
        if self._turn and (wait := self._follow_turn(self._turn)) is not None:
            return wait
        if next(buffer.items(self._home), None) is None:
            self._clear_holdup()
            return self._settings.tick
        self._is_tidy = False
        since, earlier = self._oldest_since(), retype_limit.read(self._home)
        capped = retype_limit.is_capped(self._home, earlier)
        if not has_tried and self._start_try(self._next_step(earlier, capped, since), earlier):
            return NEVER
        self._update_alarm(since, capped=capped)
        if has_tried and buffer.size(self._home) != self._tried_size:
            return min(_LEAST_GAP, self._settings.tick)
        deadline = retype_limit.next_deadline(earlier, since, time.time(), self._settings)
        return min(self._settings.tick, deadline - time.time())

    def _oldest_since(self) -> float:
        since, now = buffer.since(self._home), time.time()
        if since is None or since > now + _CLOCK_SLACK:  # an item of unknown age is due now
            since = int(now - retype_limit.first_due(0, self._settings))
            buffer.set_since(self._home, since)
        return since

    def _next_step(self, earlier: TypedDigest | None, capped: bool, since: float) -> DeliveryStep:
        distinct = earlier is not None and buffer.has_distinct(self._home, earlier.end)
        return retype_limit.decide(
            earlier, capped=capped, distinct=distinct, since=since, now=time.time(), settings=self._settings
        )

    def _start_try(self, step: DeliveryStep, earlier: TypedDigest | None) -> bool:
        """False if the step is to wait."""
        endpoint, size = self._endpoint(), buffer.size(self._home)
        if step in (DeliveryStep.AWAIT_RETRY, DeliveryStep.CAPPED) and self._holdup is None:
            # A power cut can lose the cause, and without one there would be no alarm.
            self._try = self._service.run_in_thread(lambda: self._look_again(endpoint, earlier), self.source)
        elif step in (DeliveryStep.BATCHING, DeliveryStep.AWAIT_RETRY, DeliveryStep.CAPPED):
            return False
        else:
            session = self._session()
            has_had_enter = step == DeliveryStep.NEW_ITEMS and self._leftover_tried_at_size == size
            request = TryRequest(step, endpoint, session, size, earlier, look_for_leftover=not has_had_enter)
            self._try = self._service.run_in_thread(lambda: self._typist.try_once(request), self.source)
        self._tried_size = size
        return True

    def _session(self) -> Session:
        """Read afresh each time, since it may have been restarted."""
        session = read_session(self._home, self._sighting)
        self._sighting = session.sighting or self._sighting
        return session

    def _look_again(self, endpoint: Endpoint, earlier: TypedDigest | None) -> TryResult:
        seen = look(endpoint, self._settings)
        return TryResult(Submission(SubmitState.UNCONFIRMED, "unknown", "its record was lost", seen), earlier)

    def _end_try(self, job: Job[TryResult]) -> None:
        self._try, self._tried_at = None, time.monotonic()
        try:
            result = job.result()
        except StayEnded:
            if away.flag_stamp(self._home) is None:  # at a return's gate, firstmate wants to see us running
                self._service.stop()
            return
        submission, typed = result.submission, result.typed
        if result.moved_to:
            self._move_to(result.moved_to)
        if result.was_leftover:
            self._leftover_tried_at_size = self._tried_size
        if typed is None:
            self._record_holdup(submission.cause, submission.detail, submission.look)
        elif submission.state == SubmitState.DELIVERED:
            oldest_since = buffer.since(self._home) or typed.at
            self._taken = OpenTurn(typed, result.session, time.time(), oldest_since, result.stop_before)
        else:
            detail = unconfirmed_detail(submission, self._holdup)
            self._record_holdup(diagnosis.UNCONFIRMED, detail, submission.look)
            if submission.enters:
                retype_limit.write(self._home, typed._replace(entered=True))
            if typed.tries >= retype_limit.MOST_TRIES:
                retype_limit.cap(self._home, typed)

    def _move_to(self, endpoint: Endpoint) -> None:
        with contextlib.suppress(OSError):  # the next try finds the pane again
            if stay := away.read_stay(self._home):
                moved = stay._replace(
                    backend=endpoint.backend, target=endpoint.target, socket=endpoint.socket
                )
                away.write_stay(self._home, moved)
                away.log(self._settings, self._home, f"the session has moved; target={endpoint.target}")

    def _begin_turn(self) -> bool:
        """Take the items of a digest that the agent has taken out of the buffer. True if there was one."""
        if self._taken is None:
            return False
        self._intake.commit()
        open_turn.begin(self._home, self._taken)
        diagnosis.clear(self._home)
        self._turn, self._taken, self._holdup = self._taken, None, None
        self._turn_checks, self._turn_check_at, self._is_tidy = 0, 0, False
        return True

    def _follow_turn(self, turn: OpenTurn) -> float | None:
        """The seconds until the turn needs another look. None once it has ended, and that is dealt with."""
        if self._turn_check is None:
            if (wait := self._turn_check_at - time.monotonic()) > 0:
                return wait
            arguments = (self._endpoint(), self._session(), turn)
            self._turn_check = self._service.run_in_thread(
                lambda: self._typist.check_turn(*arguments), self.source
            )
            return NEVER
        job, self._turn_check = self._turn_check, None
        if job.result() == TurnOutcome.RUNNING:
            self._note_waiting_behind_turn()
            wait = backoff(_FIRST_TURN_CHECK, self._turn_checks // _CHECKS_PER_DOUBLING, self._settings.tick)
            self._turn_checks, self._turn_check_at = self._turn_checks + 1, time.monotonic() + wait
            return wait
        if job.result() == TurnOutcome.FAILED:
            open_turn.put_back(self._home, turn)
            self._turn = None
            self._record_holdup(diagnosis.TURN_FAILED, "its items wait again", _NOT_LOOKED)
        else:
            events = counted(open_turn.count(self._home), "event")
            open_turn.end(self._home)
            self._turn = None
            away.log(self._settings, self._home, f"delivered {events}")
            self._clear_holdup()
        return None

    def _note_waiting_behind_turn(self) -> None:
        """Newer items wait for the turn to end, and that can last long enough for an alarm."""
        if next(buffer.items(self._home), None) is not None:
            self._record_holdup(TypingCause.BUSY, "the agent is in a turn", _NOT_LOOKED)
            self._update_alarm(self._oldest_since(), capped=False)

    def _record_holdup(self, verdict: str, detail: str, seen: TypingCheck) -> None:
        settings, before = self._settings, self._holdup
        holdup = self._holdup = diagnosis.observe(before, verdict, detail, seen, self._endpoint(), settings)
        if holdup.streak == 1 or (before and before.detail != holdup.detail):
            away.log(settings, self._home, f"not delivered: {verdict}: {detail}")
        diagnosis.write(self._home, holdup)
        if settings.diag_count and holdup.streak % settings.diag_count == 0:
            diagnosis.publish(settings, self._home, holdup)

    def _clear_holdup(self) -> None:
        """Nothing is held up any more, so no old cause may stay."""
        if not self._is_tidy:
            retype_limit.clear(self._home)
            diagnosis.clear(self._home)
            self._holdup, self._alarmed_for, self._leftover_tried_at_size = None, None, 0
            self._is_tidy = True
            self._reporter.resolve(kinds.AWAY_UNDELIVERED)

    def _update_alarm(self, since: float, *, capped: bool) -> None:
        """Update the wedge marker and the one alarm, when the cause changes and every `max_defer`."""
        settings, holdup, age = self._settings, self._holdup, time.time() - since
        # A monitor tells of a limit, and of a session that does not go on after it.
        unexplained_for = min(age, time.time() - self._typist.limit_told_at)
        if holdup is None or not (capped or 0 < settings.max_defer <= unexplained_for):
            return
        is_recent = capped or time.monotonic() < self._alarmed_at + settings.max_defer
        if self._alarmed_for == (holdup.verdict, capped) and is_recent:
            return
        self._alarmed_for, self._alarmed_at = (holdup.verdict, capped), time.monotonic()
        with contextlib.suppress(OSError):  # the alarm matters more
            diagnosis.publish(settings, self._home, holdup)
            diagnosis.mark_wedged(settings, self._home, holdup, age, capped=capped)
        cause = f"{counted(buffer.count(self._home), 'update')} cannot be delivered: {holdup.meaning}"
        if capped:
            cause += "; it will not be typed again"
        endpoint = self._endpoint()
        attach = shlex.join(backend_of(endpoint.backend).attach_command(endpoint.socket, endpoint.target))
        self._reporter.report(kinds.AWAY_UNDELIVERED, cause, f"Attach: {attach}", age)


def unconfirmed_detail(submission: Submission, before: diagnosis.Holdup | None) -> str:
    """What went wrong with a digest that was typed. Pure."""
    if submission.cause == VANISHED and before and before.verdict == diagnosis.UNCONFIRMED:
        return before.detail  # the error of the try that typed it says more
    step = f"the {submission.cause} failed" if submission.state == SubmitState.FAILED else submission.cause
    return f"{step}: {submission.detail}"

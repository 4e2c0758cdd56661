"""Delivering the buffer: typed at most twice, and with the cause on record when it does not arrive."""

import contextlib
import time
from collections.abc import Callable

from fm_guardian.agents.look import look
from fm_guardian.alarms import kinds
from fm_guardian.alarms.reporter import Reporter
from fm_guardian.away import buffer, diagnosis, retype_limit
from fm_guardian.away.intake import Intake
from fm_guardian.away.retype_limit import DeliveryStep, TypedDigest
from fm_guardian.away.typist import VANISHED, DigestTypist, StayEnded, TryRequest, TryResult
from fm_guardian.home import away_log
from fm_guardian.home.layout import Home
from fm_guardian.home.session import Sighting, read_session
from fm_guardian.host.file_changes import Change
from fm_guardian.host.service import NEVER, Job, Service
from fm_guardian.host.text import counted
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, TypingCause
from fm_guardian.panes.submit import Submission, SubmitState
from fm_guardian.settings import Settings

_FINISH_WITHIN = 4  # seconds after a stop in which a delivery may still end
_LEAST_GAP = 0.5  # seconds between two tries that new items bring on
_CLOCK_SLACK = 5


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
        self._delivered: TypedDigest | None = None  # and still in the buffer, because the disk is full
        self._holdup = diagnosis.read(home)
        self._alarmed_for: tuple[str, bool] | None = None  # the verdict, and whether it was capped
        self._alarmed_at = 0.0
        self._is_tidy = False
        self.source = service.add(self._step)

    def on_change(self, change: Change) -> None:
        if change.name in (buffer.BUFFER, ""):
            self.source.wake(self._tried_at + _LEAST_GAP - time.monotonic())

    def close(self) -> None:
        """Give a try that is under way a moment to end, so that a digest that arrived is not typed again."""
        assert self._service.stopped_at
        job, left = self._try, self._service.stopped_at + _FINISH_WITHIN - time.monotonic()
        if job and self._service.wait_for(lambda: job.done, left):
            self._end_try(job)
            self._remove_delivered()

    def _step(self) -> float:
        if self._try and not self._try.done:
            return NEVER
        has_tried = self._try is not None
        if self._try:
            self._end_try(self._try)
        if self._remove_delivered():
            has_tried = False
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
            session = read_session(self._home, self._sighting)  # it may have been restarted in that pane
            self._sighting = session.sighting or self._sighting
            has_had_enter = step == DeliveryStep.NEW_ITEMS and self._leftover_tried_at_size == size
            request = TryRequest(step, endpoint, session, size, earlier, look_for_leftover=not has_had_enter)
            self._try = self._service.run_in_thread(lambda: self._typist.try_once(request), self.source)
        self._tried_size = size
        return True

    def _look_again(self, endpoint: Endpoint, earlier: TypedDigest | None) -> TryResult:
        seen = look(endpoint, self._settings)
        return TryResult(Submission(SubmitState.UNCONFIRMED, "unknown", "its record was lost", seen), earlier)

    def _end_try(self, job: Job[TryResult]) -> None:
        self._try, self._tried_at = None, time.monotonic()
        try:
            submission, typed, was_leftover = job.result()
        except StayEnded:
            self._service.stop()
            return
        if was_leftover:
            self._leftover_tried_at_size = self._tried_size
        if typed is None:
            self._record_holdup(submission.cause, submission.detail, submission.look)
        elif submission.state == SubmitState.DELIVERED:
            self._delivered = typed
        else:
            detail = unconfirmed_detail(submission, self._holdup)
            self._record_holdup(diagnosis.UNCONFIRMED, detail, submission.look)
            if submission.enters:
                retype_limit.write(self._home, typed._replace(entered=True))
            if typed.tries >= retype_limit.MOST_TRIES:
                retype_limit.cap(self._home, typed)

    def _remove_delivered(self) -> bool:
        """Take a delivered digest's items out of the buffer. True if there was one."""
        self._intake.commit()  # first: items on their way in are tied to an offset in the buffer
        sent = self._delivered
        if sent is None:
            return False
        if buffer.content_id(self._home, sent.end) == sent.content:
            events = counted(buffer.count(self._home, 0, sent.end), "event")
            buffer.remove_through(self._home, sent.end, sent.at)
            away_log.note(self._settings, self._home, f"delivered {events}")
        self._delivered, self._is_tidy = None, False
        self._clear_holdup()
        return True

    def _record_holdup(self, verdict: str, detail: str, seen: TypingCheck) -> None:
        settings, before = self._settings, self._holdup
        holdup = self._holdup = diagnosis.observe(before, verdict, detail, seen, self._endpoint(), settings)
        if holdup.streak == 1 or (before and before.detail != holdup.detail):
            away_log.note(settings, self._home, f"not delivered: {verdict}: {detail}")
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
        if holdup is None or not (capped or 0 < settings.max_defer <= age):
            return
        is_recent = capped or time.monotonic() < self._alarmed_at + settings.max_defer
        if self._alarmed_for == (holdup.verdict, capped) and is_recent:
            return
        self._alarmed_for, self._alarmed_at = (holdup.verdict, capped), time.monotonic()
        with contextlib.suppress(OSError):  # the alarm matters more
            diagnosis.publish(settings, self._home, holdup)
            diagnosis.mark_wedged(settings, self._home, holdup, age, capped=capped)
        cause = f"away-mode escalations WEDGED {age:.0f}s undelivered {diagnosis.summary(holdup, settings)}"
        if capped:
            cause += "; it will not be typed again"
        fix = f"Look at the agent's pane, and see {self._home.file(diagnosis.WEDGED)}."
        if holdup.verdict in (TypingCause.TARGET_LOST, TypingCause.NOT_THE_AGENT):
            fix += " If the agent now runs in another pane, run `fm-guardian away on` again."
        self._reporter.report(kinds.AWAY_UNDELIVERED, cause, fix, age)


def unconfirmed_detail(submission: Submission, before: diagnosis.Holdup | None) -> str:
    """What went wrong with a digest that was typed. Pure."""
    if submission.cause == VANISHED and before and before.verdict == diagnosis.UNCONFIRMED:
        return before.detail  # the error of the try that typed it says more
    step = f"the {submission.cause} failed" if submission.state == SubmitState.FAILED else submission.cause
    return f"{step}: {submission.detail}"

"""Getting the buffer into the pane: at most twice, and with the cause on record when it does not go."""

import contextlib
import itertools
import time

from fm_guardian.agents import submit
from fm_guardian.agents.look import look
from fm_guardian.agents.registry import program_of
from fm_guardian.away import buffer, cap, diagnosis, digest, doorbell, log, trouble
from fm_guardian.away.cap import Attempt
from fm_guardian.away.pace import Pace
from fm_guardian.errors import GuardianError
from fm_guardian.home.layout import AWAY_FLAG, Home
from fm_guardian.home.session import Session, Sighting, read_session
from fm_guardian.host import files
from fm_guardian.host.text import counted
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint
from fm_guardian.panes.submit import Submission, SubmitState
from fm_guardian.settings import Settings

_FINISH_WITHIN = 4  # seconds after a stop in which a delivery may still end
_CLOCK_SLACK = 5
_GONE = "not-in-the-composer"
_NEVER = float("inf")


class Delivery:
    def __init__(
        self, settings: Settings, home: Home, endpoint: Endpoint, pace: Pace, alarms: trouble.Alarms
    ) -> None:
        self.endpoint = endpoint
        self._settings, self._home, self._pace, self._alarms = settings, home, pace, alarms
        self._cause = diagnosis.read(home)
        self._sighting: Sighting | None = None
        self._delivered: Attempt | None = None  # and not yet retired, because the disk is full
        self._nudged_at_size = 0
        self._told: tuple[str, bool, float] | None = None  # the verdict, whether capped, and when
        self._tidy = False

    def attend(self) -> float:
        """Do what is due. Returns the wall time of the next deadline."""
        home, settings = self._home, self._settings
        self._retire()
        if next(buffer.items(home), None) is None:
            self._forget()
            return _NEVER
        self._tidy = False
        since, attempt = self._since(), cap.read(home)
        step = cap.decide(
            attempt,
            capped=cap.is_capped(home, attempt),
            distinct=attempt is not None and buffer.has_distinct(home, attempt.end),
            since=since,
            now=time.time(),
            settings=settings,
        )
        if step == "batching":
            return cap.first_due(since, settings)
        if step not in ("await-retry", "capped"):
            self._conclude(*self._pace.slowly(lambda: self._try(step, attempt), _FINISH_WITHIN))
        elif self._cause is None:  # it is not synced, and without one there would be no alarm
            seen = self._pace.slowly(lambda: look(self.endpoint, settings))
            self._held_up("unconfirmed", "the record of how was lost", seen)
        if self._delivered:
            self._retire()
            return time.time()
        attempt = cap.read(home)
        self._tell(since, capped=cap.is_capped(home, attempt))
        marks = [since + settings.max_defer]
        if attempt:
            marks += [cap.retry_due(attempt, since, settings), cap.first_due(attempt.at, settings)]
        return min((mark for mark in marks if mark > time.time()), default=_NEVER)

    def _since(self) -> float:
        since, now = buffer.since(self._home), time.time()
        if since is None or since > now + _CLOCK_SLACK:  # an unknown age is due
            since = int(now - cap.first_due(0, self._settings))
            buffer.set_since(self._home, since)
        return since

    def _try(self, step: cap.Step, attempt: Attempt | None) -> tuple[Submission, Attempt | None]:
        """What came of it, and the attempt that this is about, if any key may have been sent."""
        session = read_session(self._home, self._sighting)  # it may have been restarted in that pane
        self._sighting = session.sighting or self._sighting
        if session.state != "alive" or session.process is None:
            seen = look(self.endpoint, self._settings)
            if seen.cause == "target-lost":
                return Submission(SubmitState.DEFERRED, seen.cause, seen.detail, seen), None
            return Submission(SubmitState.DEFERRED, "not-the-agent", session.detail, seen), None
        pid, size = session.process.pid, buffer.size(self._home)
        if attempt and not (step == "re-arm" and self._nudged_at_size == size):
            outcome = submit.finish(self.endpoint, attempt.text, pid, self._settings)
            if outcome.state != "deferred":
                self._nudged_at_size = size
                return outcome, attempt._replace(tries=attempt.tries + (step == "retry"))
            if step == "finish" and outcome.cause == "not-ours" and not outcome.look.cause:
                return Submission(
                    SubmitState.UNCONFIRMED, _GONE, "it was taken unseen, or never shown", outcome.look
                ), attempt
            if outcome.look.cause:
                return outcome._replace(cause=outcome.look.cause, detail=outcome.look.detail), None
        return self._type(session, pid, attempt, again=step == "retry")

    def _type(
        self, session: Session, pid: int, before: Attempt | None, *, again: bool
    ) -> tuple[Submission, Attempt | None]:
        home, names_file = self._home, False
        if before and again:
            end, text, tries = before.end, before.text, before.tries + 1
        else:
            start, end, tries = before.end if before else 0, buffer.size(home), 1
            text, names_file = digest.compose(
                list(itertools.islice(buffer.items(home, start, end), digest.MOST_ITEMS)),
                buffer.count(home, start, end),
                buffer.count(home, 0, start),
                digest.spelling(home.state, buffer.copy_name(home, end)),
                checkout=home.is_checkout,
            )
            if home.is_checkout and program_of(session.harness).strips_mark and doorbell.exists(home):
                seen = look(self.endpoint, self._settings, pid)  # a deferral must leave no record behind
                if seen.cause:
                    return Submission(SubmitState.DEFERRED, seen.cause, seen.detail, seen), None
                try:
                    text = doorbell.ring(home, text)
                except GuardianError as error:
                    return Submission(SubmitState.DEFERRED, "doorbell", str(error), seen), None
        attempt = Attempt(buffer.address(home, end), end, text, tries, time.time(), entered=False)
        counted_already = []

        def count_it() -> None:
            if names_file:
                buffer.keep_copy(home, end)
            if files.mtime(home.file(AWAY_FLAG)) is None:
                self._pace.stop()
            self._pace.check()
            cap.write(home, attempt)
            counted_already.append(True)

        outcome = submit.submit(self.endpoint, text, pid, self._settings, count_it)
        if outcome.state != "deferred":
            return outcome, attempt
        if counted_already:  # the pane changed at the last moment, and nothing was typed
            cap.write(home, before)
        return outcome, None

    def _conclude(self, outcome: Submission, attempt: Attempt | None) -> None:
        if attempt is None:
            self._held_up(outcome.cause, outcome.detail, outcome.look)
        elif outcome.state == "delivered":
            self._delivered = attempt
        else:
            step = f"the {outcome.cause} failed" if outcome.state == "failed" else outcome.cause
            detail = f"{step}: {outcome.detail}"
            if outcome.cause == _GONE and self._cause and self._cause.verdict == "unconfirmed":
                detail = self._cause.detail  # the attempt's own error says more
            self._held_up("unconfirmed", detail, outcome.look)
            if outcome.enters:
                cap.write(self._home, attempt._replace(entered=True))
            if attempt.tries >= cap.MOST_TRIES:
                cap.cap(self._home, attempt)

    def _held_up(self, verdict: str, detail: str, seen: TypingCheck) -> None:
        settings, before = self._settings, self._cause
        cause = diagnosis.observe(before, verdict, detail, seen, self.endpoint, settings)
        self._cause = cause
        if cause.streak == 1 or (before and before.detail != cause.detail):
            log.note(settings, self._home, f"not delivered: {verdict}: {detail}")
        diagnosis.write(self._home, cause)
        if settings.diag_count and cause.streak % settings.diag_count == 0:
            diagnosis.publish(settings, self._home, cause)

    def _tell(self, since: float, *, capped: bool) -> None:
        """Keep the marker and the one alarm up to date."""
        settings, cause, age = self._settings, self._cause, time.time() - since
        if cause is None or not (capped or 0 < settings.max_defer <= age):
            return
        unchanged = self._told and self._told[:2] == (cause.verdict, capped)
        if self._told and unchanged and (capped or time.monotonic() < self._told[2] + settings.max_defer):
            return
        self._told = cause.verdict, capped, time.monotonic()
        with contextlib.suppress(OSError):  # the alarm matters more
            diagnosis.publish(settings, self._home, cause)
            diagnosis.mark_wedged(settings, self._home, cause, age, capped=capped)
        said = f"away-mode escalations WEDGED {age:.0f}s undelivered {diagnosis.summary(cause, settings)}"
        fix = f"Look at the agent's pane, and see {self._home.file(diagnosis.WEDGED)}."
        if cause.verdict in ("target-lost", "not-the-agent"):
            fix += " If the agent now runs in another pane, run `fm-guardian away on` again."
        self._alarms.open(trouble.UNDELIVERED, said + "; it will not be typed again" * capped, fix, age)

    def _retire(self) -> None:
        sent = self._delivered
        if sent is None:
            return
        if buffer.address(self._home, sent.end) == sent.content:
            events = counted(buffer.count(self._home, 0, sent.end), "event")
            buffer.retire(self._home, sent.end, sent.at)
            log.note(self._settings, self._home, f"delivered {events}")
        self._delivered, self._tidy = None, False
        self._forget()

    def _forget(self) -> None:
        """Nothing is held up any more, so no old cause may stay."""
        if not self._tidy:
            cap.clear(self._home)
            diagnosis.clear(self._home)
            self._cause, self._told, self._nudged_at_size, self._tidy = None, None, 0, True
            self._alarms.close(trouble.UNDELIVERED)

"""What one channel is owed about one incident. Pure."""

from typing import Literal, NamedTuple, get_args

from fm_guardian.alarms.history import Delivery, MessageKind
from fm_guardian.alarms.incidents import Incident
from fm_guardian.alarms.kinds import TEST
from fm_guardian.settings import Settings

LONGEST_REMINDER_WAIT = 8 * 3600
LONGEST_RETRY_WAIT = 600
GIVE_UP_AFTER = 86400  # from an incident's end
_CLOCK_SLACK = 5

SendNow = Literal["new", "retry", "reminder", "recovered"]
Later = Literal["backing-off", "cooling-down", "paused", "flapping"]
Never = Literal["told", "never-told", "gave-up"]


class Track(NamedTuple):
    """A channel's latest message about an incident."""

    number: int  # 0 for the alarm
    last: Delivery


class Decision(NamedTuple):
    reason: SendNow | Later | Never
    message: MessageKind = "alarm"
    number: int = 0

    @property
    def due(self) -> bool:
        return self.reason in get_args(SendNow)

    @property
    def finished(self) -> bool:
        return self.reason in get_args(Never)


def decide(
    incident: Incident, track: Track | None, settings: Settings, now: float, *, paused: bool, announced: bool
) -> Decision:
    """`announced`: some channel has taken this incident's alarm."""
    if track is None:
        return Decision("never-told" if announced and incident.closed is not None else "new")
    number, last = track
    if incident.kind == TEST:
        return Decision("retry" if last.state == "pending" and not last.error else "told")
    if incident.closed is None:
        if last.state != "sent":
            if paused and last.message == "reminder":
                return Decision("paused")
            return _retry(track, settings, now)
        if paused:
            return Decision("paused")
        if _waiting(last.at, _doubled(settings.remind_after, number, LONGEST_REMINDER_WAIT), now):
            return Decision("cooling-down")
        return Decision("reminder", "reminder", number + 1)
    if last.state != "sent" and last.message != "reminder":
        if last.state == "failed" or (last.error and last.at - incident.closed > GIVE_UP_AFTER):
            return Decision("gave-up")
        return _retry(track, settings, now)
    if last.message == "recovery":
        return Decision("told")
    if incident.flaps and _waiting(incident.closed, settings.remind_after, now):
        return Decision("flapping")
    return Decision("recovered", "recovery", number + 1)


def _retry(track: Track, settings: Settings, now: float) -> Decision:
    number, last = track
    if last.state == "failed":  # only a change to the machine can help, so try as seldom as a reminder
        wait = _doubled(
            max(settings.remind_after, settings.retry_after), last.attempts - 1, LONGEST_REMINDER_WAIT
        )
    else:
        wait = _doubled(settings.retry_after, last.attempts - 1, LONGEST_RETRY_WAIT)
    # With no error on record, the sender died before it knew the outcome.
    waiting = bool(last.error) and _waiting(last.at, wait, now)
    return Decision("backing-off" if waiting else "retry", last.message, number)


def _doubled(first: float, times: int, longest: float) -> float:
    return max(first, min(first * 2.0 ** min(times, 40), longest))


def _waiting(since: float, wait: float, now: float) -> bool:
    """A time in the future means that the clock stepped back, which must not silence anything."""
    return wait > 0 and since - _CLOCK_SLACK <= now < since + wait

"""What one channel is owed about one incident. Pure."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

from fm_guardian.alarms import kinds
from fm_guardian.alarms.channel_types import Channel
from fm_guardian.alarms.history import ChannelDelivery, DeliveryState, MessageKind
from fm_guardian.alarms.incidents import Incident
from fm_guardian.host.clock import Instant
from fm_guardian.host.waiting import backoff
from fm_guardian.settings import Settings

LONGEST_REMINDER_WAIT = 8 * 3600
LONGEST_RETRY_WAIT = 600
GIVE_UP_AFTER = 86400  # seconds from an incident's end


class SendReason(Enum):
    """Why a message goes now."""

    NEW = auto()
    RETRY = auto()
    REMINDER = auto()
    RECOVERED = auto()


class WaitReason(Enum):
    """Why the next message waits."""

    BACKING_OFF = auto()
    REMINDER_NOT_DUE = auto()
    PAUSED = auto()
    NO_REMINDERS = auto()
    FLAPPING = auto()
    # From `grouping`.
    GATHERING = auto()
    GROUP_JUST_TOLD = auto()
    OTHERS_STILL_OPEN = auto()
    # From `quiet_hours` and `quota`.
    QUIET_HOURS = auto()
    QUOTA = auto()


class DoneReason(Enum):
    """Why the channel is owed nothing more."""

    TOLD = auto()
    ENDED_BEFORE_IT_WAS_ADDED = auto()
    GAVE_UP = auto()


class LatestMessage(NamedTuple):
    """A channel's latest message about an incident."""

    number: int  # 0 for the alarm
    delivery: ChannelDelivery


class SendDecision(NamedTuple):
    reason: SendReason | WaitReason | DoneReason
    message: MessageKind = MessageKind.ALARM
    number: int = 0

    @property
    def due(self) -> bool:
        return isinstance(self.reason, SendReason)

    @property
    def due_soon(self) -> bool:
        """Whether a sender should run: now, or after waiting for the rest of its group."""
        return self.due or self.reason is WaitReason.GATHERING

    @property
    def finished(self) -> bool:
        return isinstance(self.reason, DoneReason)


class Volume(IntEnum):
    """What the quiet hours make of a message, the most pressing first."""

    STANDSTILL = auto()  # loud, and it says that no agent works
    NORMAL = auto()  # as its kind is at any hour
    HUSHED = auto()


class OutboxEntry(NamedTuple):
    """The next message that one channel is owed about one incident."""

    incident: Incident
    channel: Channel
    decision: SendDecision
    is_repeat: bool = False  # a reminder that is stored and unsent, as after a hushed alarm
    volume: Volume = Volume.NORMAL
    also_waiting: tuple[Incident, ...] = ()  # at a standstill: the stops that its message only names

    @property
    def is_loud(self) -> bool:
        if self.volume is Volume.HUSHED or self.decision.message == MessageKind.RECOVERY:
            return False
        return self.incident.kind == kinds.TEST or not kinds.is_quiet(self.incident.kind)

    def row(self, **more: object) -> dict[str, object]:
        """The SQL parameters that name its row of `deliveries`."""
        return {"incident": self.incident.id, "key": self.channel.key, "number": self.decision.number, **more}


def decide(
    incident: Incident,
    latest: LatestMessage | None,
    settings: Settings,
    now: Instant,
    *,
    paused: bool,
    announced: bool,
) -> SendDecision:
    """The channel's next message. `announced` says that some channel has taken this incident's alarm."""
    if latest is None and incident.already_told:
        if incident.flaps and not incident.closed_at:  # the third in a row, or later: told if it lasts
            wait = backoff(settings.group_interval, incident.flaps - 2, settings.remind_after)
            is_early = is_waiting(incident.opened_at, wait, now)
            return SendDecision(WaitReason.FLAPPING if is_early else SendReason.NEW)
        wall, awake, boot = incident.opened_at
        sent = ChannelDelivery("", MessageKind.ALARM, DeliveryState.SENT, wall, 1, "", awake, boot)
        latest = LatestMessage(0, sent)
    if latest is None:
        if announced and incident.closed is not None:
            return SendDecision(DoneReason.ENDED_BEFORE_IT_WAS_ADDED)
        return SendDecision(SendReason.NEW)
    number, last = latest.number, latest.delivery
    if incident.kind == kinds.TEST:  # tried once, unless its sender died before it knew the result
        untried = last.state == DeliveryState.PENDING and not last.error
        return SendDecision(SendReason.RETRY if untried else DoneReason.TOLD)
    if incident.closed_at is None:
        is_quieted = paused or now.wall < incident.snoozed_until
        if is_quieted and (last.state == DeliveryState.SENT or last.message == MessageKind.REMINDER):
            return SendDecision(WaitReason.PAUSED)
        if last.state != DeliveryState.SENT:
            return _retry(latest, settings, now)
        if not kinds.look_up(incident.kind).reminds:
            return SendDecision(WaitReason.NO_REMINDERS, MessageKind.REMINDER, number + 1)
        if is_waiting(last.instant, _doubled(settings.remind_after, number, LONGEST_REMINDER_WAIT), now):
            return SendDecision(WaitReason.REMINDER_NOT_DUE, MessageKind.REMINDER, number + 1)
        return SendDecision(SendReason.REMINDER, MessageKind.REMINDER, number + 1)
    if last.state != DeliveryState.SENT and last.message != MessageKind.REMINDER:
        is_stale = last.error and last.instant.since(incident.closed_at) > GIVE_UP_AFTER
        if last.state == DeliveryState.FAILED or is_stale:
            return SendDecision(DoneReason.GAVE_UP)
        return _retry(latest, settings, now)
    if last.message == MessageKind.RECOVERY or kinds.look_up(incident.kind).is_notice:
        return SendDecision(DoneReason.TOLD)
    if incident.flaps and is_waiting(incident.closed_at, settings.remind_after, now):
        return SendDecision(WaitReason.FLAPPING)
    return SendDecision(SendReason.RECOVERED, MessageKind.RECOVERY, number + 1)


def _retry(latest: LatestMessage, settings: Settings, now: Instant) -> SendDecision:
    last = latest.delivery
    first, longest = settings.retry_after, LONGEST_RETRY_WAIT
    if last.state == DeliveryState.FAILED:  # only a person can mend it, so try as seldom as a reminder
        first, longest = max(settings.remind_after, settings.retry_after), LONGEST_REMINDER_WAIT
    # With no error on record, the sender died before it knew the result: try again at once.
    if last.error and is_waiting(last.instant, _doubled(first, last.attempts - 1, longest), now):
        return SendDecision(WaitReason.BACKING_OFF, last.message, latest.number)
    return SendDecision(SendReason.RETRY, last.message, latest.number)


def _doubled(first: float, doublings: int, longest: float) -> float:
    """A back-off that is never shorter than the configured first wait, even if that is above `longest`."""
    return max(first, backoff(first, doublings, longest))


def is_waiting(since: Instant, wait: float, now: Instant) -> bool:
    """Whether the wait still runs. A start far in the future is a damaged row's, and holds nothing back."""
    return abs(now.since(since)) < wait

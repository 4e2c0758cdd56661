"""Merges the messages about one cause. Pure. It delays a message, and never withholds one.

The first message of a group waits `group_wait` for the rest. A newcomer then waits until `group_interval`
after the group's last message, together with other newcomers. The group reminds and recovers as one.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from fm_guardian.alarms import kinds
from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.incidents import Incident
from fm_guardian.alarms.policy import SendDecision, SendReason, WaitReason, is_waiting
from fm_guardian.host.clock import Instant
from fm_guardian.settings import Settings

_ONE_EVENT = 180  # seconds in which the passes have reported all that one crash took with it
_LONGEST_GATHERING = 5  # times the wait, while newcomers keep coming


class GroupMember(NamedTuple):
    """An incident, and what one channel would be owed about it if it stood alone."""

    incident: Incident
    decision: SendDecision
    told_at: Instant | None  # the channel's last message about it, if it has taken one


def event_of(incident: Incident) -> str:
    """The key in `kinds.SHARED_ENDS` of the event that caused it. Empty if none did."""
    code = incident.shared_cause or (incident.agent.cause if incident.agent else "")
    return next(filter(code.startswith, kinds.SHARED_ENDS), "")


def cause_key(incident: Incident) -> Hashable:
    """What is equal for incidents of one cause. None if its cause is its own."""
    if code := event_of(incident) or incident.shared_cause:
        return code, kinds.look_up(incident.kind).is_notice
    if (agent := incident.agent) and incident.origin:
        reset_minute = agent.until and round(agent.until / 60)
        return incident.kind, agent.harness, agent.cause, agent.account, reset_minute
    return None


def group_keys(found: Sequence[Incident]) -> dict[int, Hashable]:
    """The group of each incident, by id. A symptom joins the earlier incident that explains it."""
    keys = {each.id: cause_key(each) or each.id for each in found}
    first_of: dict[Hashable, Incident] = {}
    for each in filter(event_of, found):  # an event may happen again, and is then another cause
        first = first_of.setdefault(keys[each.id], each)
        if abs(each.opened_at.since(first.opened_at)) >= _ONE_EVENT:
            first = first_of[keys[each.id]] = each
        keys[each.id] = first.id
    causes = [each for each in found if kinds.look_up(each.kind).symptoms]
    for symptom in found:
        for cause in causes:
            explains = cause.home == symptom.home and symptom.kind in kinds.look_up(cause.kind).symptoms
            was_open = not cause.closed_at or cause.closed_at.since(symptom.opened_at) >= 0
            if explains and cause.id < symptom.id and was_open:
                keys[symptom.id] = keys[cause.id]
    return keys


def decide(group: Sequence[GroupMember], settings: Settings, now: Instant) -> list[SendDecision]:
    """What one channel is owed about each member, in their order."""
    told = [each for each in group if each.told_at]
    hold = _hold_on_first_messages(group, settings, now)
    if not told:
        return [_held(each.decision, hold) for each in group]
    ends = [each.incident.closed_at for each in group]
    is_settling = None in ends and any(is_waiting(end, settings.group_interval, now) for end in ends if end)
    # The reminders of the oldest member are those of the group.
    reminding = (SendReason.REMINDER, WaitReason.REMINDER_NOT_DUE)
    leader = next((each for each in told if each.decision.reason in reminding), None)
    reminds_now = leader is not None and leader.decision.due and not is_settling
    decisions = []
    for incident, own, _ in group:
        if own.reason in reminding:
            own = own._replace(reason=SendReason.REMINDER if reminds_now else WaitReason.REMINDER_NOT_DUE)
        elif incident.closed_at and own.reason in (SendReason.NEW, SendReason.RECOVERED):
            # One that ended while it waited is named in the recovery notice, and has no alarm of its own.
            reason = WaitReason.OTHERS_STILL_OPEN if is_settling else SendReason.RECOVERED
            if not kinds.look_up(incident.kind).is_notice:
                own = SendDecision(reason, MessageKind.RECOVERY, max(own.number, 1))
        decisions.append(_held(own, None if reminds_now else hold))
    return decisions


def _hold_on_first_messages(
    group: Sequence[GroupMember], settings: Settings, now: Instant
) -> WaitReason | None:
    """Why the members that have had no message yet wait. None if they go now."""
    new = [each.incident for each in group if each.decision.reason is SendReason.NEW]
    ages = [now.since(each.opened_at) for each in new]
    if not new or min(ages) < 0:
        return None
    is_recent = (is_waiting(each.told_at, settings.group_interval, now) for each in group if each.told_at)
    if max(ages) < settings.group_interval and any(is_recent):
        return WaitReason.GROUP_JUST_TOLD
    wait, reason = settings.group_wait, WaitReason.GATHERING
    if kinds.look_up(new[0].kind).is_notice:  # restores go one at a time, and their notice is in no hurry
        wait, reason = settings.group_interval, WaitReason.OTHERS_STILL_OPEN
    is_gathering = min(ages) < wait and max(ages) < wait * _LONGEST_GATHERING
    return reason if is_gathering and cause_key(new[0]) else None


def _held(own: SendDecision, hold: WaitReason | None) -> SendDecision:
    return own._replace(reason=hold) if hold and own.reason is SendReason.NEW else own

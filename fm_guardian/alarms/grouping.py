"""One message for each cause. Pure.

Incidents with one origin are a group. Its first message waits a moment for the rest. After that, a newcomer
is inhibited: it goes with the next reminder, or alone if it outlasts the others. The group recovers as one.
"""

import errno
import os
from collections.abc import Sequence
from typing import NamedTuple

from fm_guardian.alarms import kinds
from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.incidents import Incident
from fm_guardian.alarms.policy import SendDecision, SendReason, WaitReason, is_waiting
from fm_guardian.settings import Settings

_ONE_EVENT = 180  # seconds in which the passes have reported all that one crash took with it
_LONGEST_GATHERING = 5  # times the wait, while newcomers keep coming


class GroupMember(NamedTuple):
    """An incident, and what one channel would be owed about it if it stood alone."""

    incident: Incident
    decision: SendDecision
    was_told: bool  # the channel has taken a message about it


def origin_of(incident: Incident) -> str:
    """The cause that it shares with others, in words. Empty if it has none."""
    if incident.kind == kinds.SUMMARY:  # it only quotes the causes of others
        return ""
    return incident.origin or (kinds.DISK_FULL if os.strerror(errno.ENOSPC) in incident.cause else "")


def group_keys(found: Sequence[Incident]) -> dict[int, str]:
    """The group of each incident, by id. A symptom joins the earlier incident that explains it."""
    keys = {each.id: origin_of(each) or str(each.id) for each in found}
    first_of: dict[str, Incident] = {}
    for each in found:
        if each.origin in kinds.SHARED_ENDS.values():  # an event, which may happen again
            first = first_of.get(each.origin, each)
            first_of[each.origin] = first = first if abs(each.opened - first.opened) < _ONE_EVENT else each
            keys[each.id] = str(first.id)
    causes = [each for each in found if kinds.look_up(each.kind).symptoms]
    for symptom in found:
        for cause in causes:
            explains = cause.home == symptom.home and symptom.kind in kinds.look_up(cause.kind).symptoms
            if explains and cause.opened <= symptom.opened <= (cause.closed or symptom.opened):
                keys[symptom.id] = keys[cause.id]
    return keys


def decide(group: Sequence[GroupMember], settings: Settings, now: float) -> list[SendDecision]:
    """What one channel is owed about each member, in their order."""
    told = [each for each in group if each.was_told]
    if not told:
        return _first_message(group, settings, now)
    leaders = [each for each in told if _is_open(each) and each.decision.reason is not WaitReason.PAUSED]
    leader = next((each for each in leaders if _reminds(each)), None)
    ends = [each.incident.closed for each in group if each.incident.closed is not None]
    is_settling = (
        bool(ends) and any(map(_is_open, group)) and is_waiting(max(ends), settings.group_interval, now)
    )
    reminds_now = leader is not None and leader.decision.reason is SendReason.REMINDER and not is_settling
    decisions = []
    for each in group:
        # With no reminder to go with, one that should have reminders waits only as long as for its first.
        may_wait = not _reminds(each) or is_waiting(each.incident.opened, settings.remind_after, now)
        is_covered = leader is not None or is_settling or (bool(leaders) and may_wait)
        if _is_open(each):
            decisions.append(_while_open(each.decision, is_covered=is_covered, reminds_now=reminds_now))
        else:
            decisions.append(_once_closed(each.decision, is_settling=is_settling))
    return decisions


def _reminds(member: GroupMember) -> bool:
    return kinds.look_up(member.incident.kind).reminds


def _is_open(member: GroupMember) -> bool:
    return member.incident.closed is None


def _first_message(group: Sequence[GroupMember], settings: Settings, now: float) -> list[SendDecision]:
    first, opened = group[0].incident, [each.incident.opened for each in group]
    wait, reason = settings.group_wait, WaitReason.GATHERING
    if kinds.look_up(first.kind).is_notice:  # restores go one at a time, and their notice is in no hurry
        wait, reason = settings.group_interval, WaitReason.OTHERS_STILL_OPEN
    is_gathering = is_waiting(max(opened), wait, now) and is_waiting(
        min(opened), wait * _LONGEST_GATHERING, now
    )
    decisions = [each.decision for each in group]
    if is_gathering and origin_of(first):
        return [own._replace(reason=reason) if own.reason is SendReason.NEW else own for own in decisions]
    return decisions


def _while_open(own: SendDecision, *, is_covered: bool, reminds_now: bool) -> SendDecision:
    """The reminders of the oldest member are those of the group, and the others go with them."""
    if reminds_now:
        return own._replace(reason=SendReason.REMINDER) if own.reason is WaitReason.REMINDER_NOT_DUE else own
    if is_covered and own.reason in (SendReason.NEW, SendReason.REMINDER):
        return own._replace(reason=WaitReason.INHIBITED)
    return own


def _once_closed(own: SendDecision, *, is_settling: bool) -> SendDecision:
    """One that was inhibited all along is named in the recovery notice, and has no alarm of its own."""
    if own.reason not in (SendReason.NEW, SendReason.RECOVERED):
        return own
    if is_settling:
        return own._replace(reason=WaitReason.OTHERS_STILL_OPEN)
    return SendDecision(SendReason.RECOVERED, MessageKind.RECOVERY, max(own.number, 1))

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

_DISK_FULL = "the disk is full"
_LONGEST_GATHERING = 5  # times `group_wait`, while newcomers keep coming


class GroupMember(NamedTuple):
    """An incident, and what one channel would be owed about it if it stood alone."""

    incident: Incident
    decision: SendDecision
    was_told: bool  # the channel has taken a message about it


def origin_of(incident: Incident) -> str:
    """The cause that it shares with others, in words. Empty if it has none."""
    return incident.origin or (_DISK_FULL if os.strerror(errno.ENOSPC) in incident.cause else "")


def group_keys(found: Sequence[Incident]) -> dict[int, str]:
    """The group of each incident, by id. A symptom joins the earlier incident that explains it."""
    keys = {each.id: origin_of(each) or str(each.id) for each in found}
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
    leader = next(
        (each for each in told if _is_open(each) and each.decision.reason is not WaitReason.PAUSED), None
    )
    ends = [each.incident.closed for each in group if each.incident.closed is not None]
    is_settling = (
        bool(ends) and any(map(_is_open, group)) and is_waiting(max(ends), settings.group_interval, now)
    )
    if is_settling:  # its reminder can wait too, or each new leader's would fall due
        leader = None
    return [_after_first(each, leader, is_settling=is_settling) for each in group]


def _is_open(member: GroupMember) -> bool:
    return member.incident.closed is None


def _first_message(group: Sequence[GroupMember], settings: Settings, now: float) -> list[SendDecision]:
    opened = [each.incident.opened for each in group]
    is_gathering = (
        bool(origin_of(group[0].incident))
        and is_waiting(max(opened), settings.group_wait, now)
        and is_waiting(min(opened), settings.group_wait * _LONGEST_GATHERING, now)
    )
    return [
        each.decision._replace(reason=WaitReason.GATHERING)
        if is_gathering and each.decision.reason is SendReason.NEW
        else each.decision
        for each in group
    ]


def _after_first(member: GroupMember, leader: GroupMember | None, *, is_settling: bool) -> SendDecision:
    """`leader` is the oldest member that is open and was told of. Its reminders are the group's."""
    own = member.decision
    reminds_now = leader is not None and leader.decision.reason is SendReason.REMINDER
    if not _is_open(member):
        if own.reason not in (SendReason.NEW, SendReason.RECOVERED):
            return own
        if is_settling:
            return own._replace(reason=WaitReason.OTHERS_STILL_OPEN)
        return SendDecision(SendReason.RECOVERED, MessageKind.RECOVERY, max(own.number, 1))
    if own.reason is SendReason.NEW and (leader or is_settling) and not reminds_now:
        return own._replace(reason=WaitReason.INHIBITED)
    if own.reason is SendReason.REMINDER and not reminds_now:
        return own._replace(reason=WaitReason.INHIBITED)
    if own.reason is WaitReason.REMINDER_NOT_DUE and reminds_now:
        return own._replace(reason=SendReason.REMINDER)
    return own

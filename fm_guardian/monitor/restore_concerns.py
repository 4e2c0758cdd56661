"""What restore changes in the alarms: none while it is under way, and the reason when it is not. Pure."""

import shlex
from collections.abc import Mapping

from fm_guardian.agents.states import StateCause
from fm_guardian.alarms import kinds
from fm_guardian.alarms.agent_incidents import StopKey
from fm_guardian.alarms.incidents import AgentStop, Alarm
from fm_guardian.host.files import short_hash
from fm_guardian.host.text import counted, printable
from fm_guardian.monitor.concerns import Concern
from fm_guardian.monitor.hearing import Hearing, HoldBackReason, TellReason
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.store.restores import RestoreAction, RestorePlan, RestoreReason


def amend(found: list[Concern], plans: Mapping[str, RestorePlan], roster: Roster) -> list[Concern]:
    """`plans` are by fingerprint. Agents that are held share one alarm."""
    reopened = {key: plan for key, plan in plans.items() if plan.reason is RestoreReason.REOPENED}
    by_tag = {short_hash(key): plan for key, plan in plans.items() if key not in reopened}
    at_login = {each.tag for each in roster.agents.values() if each.status.cause is StateCause.LOGIN}
    at_login |= {tag for tag, plan in by_tag.items() if plan.reason is RestoreReason.STUCK}
    amended = [_amend(each, by_tag[each.key.agent]) if each.key.agent in by_tag else each for each in found]
    for reason in (RestoreReason.LOGIN_FAILED, RestoreReason.LOW_MEMORY):
        held = {tag for tag, plan in by_tag.items() if plan.reason is reason}
        causes = at_login if reason is RestoreReason.LOGIN_FAILED else set()
        speakers = (
            each
            for tags in (causes, held)
            for each in amended
            if each.key.agent in tags and not each.hearing.held_by
        )
        if held and (speaker := next(speakers, None)):
            amended = [_join(each, speaker, held - {speaker.key.agent}) for each in amended]
    waiting = ((roster.agents.get(key), plan) for key, plan in reopened.items())
    return [*amended, *(_of_reopened(each, plan) for each, plan in waiting if each and not each.status.ended)]


def _of_reopened(each: WatchedAgent, plan: RestorePlan) -> Concern:
    agent, key = each.agent, StopKey(each.tag, "reopened")
    held_by = None if plan.action is RestoreAction.ESCALATE else HoldBackReason.PAUSED
    alarm = Alarm(
        each.belonging.home,
        kinds.AGENT_STOP,
        printable(plan.detail),
        f"Check it, and give it a prompt. Attach: {each.attach}",
        agent=AgentStop(*key, agent.name, agent.harness),
        headline="was only reopened",
    )
    return Concern(
        agent.name, key, Hearing(TellReason.CRASHED, kinds.AGENT_STOP, each.first_seen, held_by), alarm
    )


def _amend(concern: Concern, plan: RestorePlan) -> Concern:
    if plan.is_under_way:
        return _held(concern)
    alarm = concern.alarm
    if plan.obstacle:
        alarm = alarm._replace(cause=f"{alarm.cause}; {plan.obstacle}")
    if plan.attach:
        alarm = alarm._replace(fix=f"Attach: {plan.attach}")
    elif plan.can_be_asked_for:
        command = f"`fm-guardian agent restore {shlex.quote(concern.name)}`"
        when = "Run" if plan.action is RestoreAction.BY_HAND else "Once that is mended, run"
        if plan.action is RestoreAction.NONE:
            when = f"Restore is not possible now: {plan.detail}. {when}"
        alarm = alarm._replace(fix=alarm.fix.replace("Start it again", f"{when} {command}", 1))
    if plan.by_hand and plan.detail and not plan.attach:
        alarm = alarm._replace(fix=f"{plan.by_hand}. {alarm.fix.replace('Start it again, or run', 'Or run')}")
    return concern._replace(alarm=alarm)


def _join(concern: Concern, speaker: Concern, others: set[str]) -> Concern:
    if concern is speaker and others:
        cause = f"{concern.alarm.cause}; that holds the restore of {counted(len(others), 'more agent')}"
        return concern._replace(alarm=concern.alarm._replace(cause=cause))
    return _held(concern) if concern.key.agent in others else concern


def _held(concern: Concern) -> Concern:
    return concern._replace(hearing=concern.hearing._replace(held_by=HoldBackReason.BEING_RESTORED))

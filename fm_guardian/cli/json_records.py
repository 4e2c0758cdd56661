"""The JSON form of each internal record.

Every key is written out, because keys are public: a change to a record's fields must not change them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # each command pays only for the imports that it needs
    from fm_guardian.agents.request import AgentRequest
    from fm_guardian.alarms.history import ChannelDelivery, Reach
    from fm_guardian.alarms.incidents import Incident
    from fm_guardian.away.diagnosis import Holdup
    from fm_guardian.away.entry import Entered
    from fm_guardian.away.exit import CatchUp
    from fm_guardian.away.overview import Overview
    from fm_guardian.guardian.plan import Plan
    from fm_guardian.home.queue import Wake
    from fm_guardian.host.clock import Instant
    from fm_guardian.operate.doctor import DoctorFinding
    from fm_guardian.operate.report import Report, Story
    from fm_guardian.operate.status import Status
    from fm_guardian.store.agent_rows import AgentRow, Next
    from fm_guardian.store.events import LoggedEvent
    from fm_guardian.store.pauses import Pause

Json = dict[str, object]


def plan(planned: Plan) -> Json:
    from fm_guardian.guardian import commands

    member, verdict = planned.case.member, planned.verdict
    return {
        "home": member.home.path,
        "role": "secondmate" if member.task else "main",
        "id": member.task.id if member.task else None,
        "remote_host": member.remote_host or None,
        "class": verdict.home_class,
        "action": verdict.action,
        "reason": verdict.reason,
        "explanation": verdict.explanation,
        "paused": planned.pause is not None,
        "problems": list(planned.case.facts.problems),
        "steps": [{"step": step, "command": commands.describe(planned, step)} for step in planned.steps],
        "alarms": [{"kind": alarm.kind, "cause": alarm.cause, "fix": alarm.fix} for alarm in planned.alarms],
    }


def agent(row: AgentRow, request: AgentRequest | None = None) -> Json:
    return {
        "name": row.name,
        "harness": row.harness,
        "pid": row.pid or None,
        "place": row.place or None,
        "where": row.where or None,
        "pane": row.pane or None,
        "socket": row.socket or None,
        "target": row.target or None,
        "cwd": row.cwd or None,
        "home": row.home or None,
        "conversation": row.conversation or None,
        "state": row.state,
        "cause": row.cause or None,
        "since": row.since,
        "until": row.until,
        "evidence": row.evidence,
        "gap": row.gap or None,
        "next": _next(row.next) if row.next else None,
        "request": _request(request) if request else None,
    }


def _request(request: AgentRequest) -> Json:
    return {
        "id": request.id,
        "digest": request.digest,
        "kind": request.kind,
        "text": request.text,
        "options": request.options,
        "doubt": request.doubt or None,
    }


def _next(step: Next) -> Json:
    return {"owner": step.owner, "action": step.action or None, "at": step.at}


def status(fleet: Status) -> Json:
    snapshot, next_in = fleet.snapshot, fleet.schedule.next_in
    return {
        "needs_person": fleet.needs_person,
        "problems": fleet.problems,
        "last_pass": snapshot.last_pass.wall if snapshot.last_pass else None,
        "next_pass": None if next_in is None else snapshot.now.wall + next_in,
        "linger": fleet.lingers,
        "alarms": reach(snapshot.reach) | {"reaches_absent_person": fleet.reaches_absent_person},
        "homes": [_home_status(planned, fleet) for planned in snapshot.plans],
        "monitor": snapshot.monitor,
        "agents": [
            agent(each.row, each.request)
            | {"needs_person": each.row.needs_person, "pause": pause(each.pause) if each.pause else None}
            for each in snapshot.agents
        ],
        "not_fully_watched": [
            {"name": each.name, "harness": each.harness, "pid": each.pid, "why": each.why}
            for each in snapshot.gaps
        ],
        "waiting_tasks": [
            {"home": each.home, "cause": each.cause, "fix": each.fix, "next": _next(each.next)}
            for each in snapshot.waiting_tasks
        ],
    }


def _home_status(planned: Plan, fleet: Status) -> Json:
    facts, snapshot = planned.case.facts, fleet.snapshot
    session = facts.session
    return plan(planned) | {
        "needs_person": any(planned is troubled for troubled in fleet.troubled),
        "session": {
            "state": session.state,
            "pid": session.process.pid if session.process else None,
            "harness": session.harness or None,
        },
        "watcher": {"state": facts.watcher_state, "pid": facts.watcher.pid or None},
        "beacon_age": None if facts.beacon is None else round(snapshot.now.wall - facts.beacon, 1),
        "waiting_wakes": facts.wakes.waiting,
        "away": facts.away_state,
        "away_command": planned.case.member.home.away_command(session.harness),
        "pause": pause(planned.pause) if planned.pause else None,
        "incidents": [
            {"kind": each.kind, "cause": each.cause, "fix": each.fix, "began": each.began}
            for each in snapshot.incidents_of(planned.case.member.key)
        ],
    }


def report(past: Report) -> Json:
    from fm_guardian.operate.agent_history import totals

    return {
        "start": past.start,
        "end": past.end,
        "homes": [
            {
                "home": home,
                "seconds": totals(segments),
                "timeline": [
                    {"state": each.state, "start": each.start, "end": each.end} for each in segments
                ],
            }
            for home, segments in past.homes.items()
        ],
        "agents": [agent(row) for row in past.agents],
        "restores": [
            {
                "agent": each.name,
                "harness": each.harness,
                "home": each.home or None,
                "conversation": each.conversation,
                "command": each.command,
                "cause": each.cause or None,
                "at": each.at,
                "by_hand": each.by_hand,
                "outcome": each.outcome,
                "problem": each.problem or each.doubt or None,
                "mode": each.permissions or None,
                "down_seconds": each.down_for,
            }
            for each in past.restores
        ],
        "agent_history": [
            {
                "name": each.name,
                "harness": each.harness,
                "home": each.home or None,
                "seconds": totals(each.segments),
                "timeline": [
                    {"state": one.state, "cause": one.cause or None, "start": one.start, "end": one.end}
                    for one in each.segments
                ],
                "continuations": [_event(entry) for entry in each.continuations],
                "tokens": each.tokens and each.tokens._asdict(),
            }
            for each in past.agent_history
        ],
        "waiting": [
            {"name": each.name, "cause": each.words, "since": each.since, "fix": each.fix}
            for each in past.waiting
        ],
        "answers": [
            {
                "at": each.request.at,
                "agent": each.request.name,
                "answer": each.request.kind,
                "text": each.request.text or None,
                "request": each.answer.about or None,
                "source": each.request.source,
                "problem": each.answer.problem or None,
            }
            for each in past.answers
        ],
        "incidents": [_story(story) for story in past.stories],
        "other": [_event(entry) for entry in past.other],
    }


def _story(story: Story) -> Json:
    return _incident_fields(story.incident) | {
        "home": story.incident.home or None,
        "duration": story.lasted,
        "done": [_event(entry) for entry in story.done],
        "told": [delivery(each) for each in story.told],
    }


def _event(entry: LoggedEvent) -> Json:
    at, event = entry
    return {"at": at, "home": event.home or None, "action": event.action, "detail": event.detail}


def finding(found: DoctorFinding) -> Json:
    return {"check": found.check, "state": found.state, "detail": found.detail, "fix": found.fix}


def pause(paused: Pause) -> Json:
    return {"since": paused.since, "until": paused.until, "reason": paused.reason}


def wake(row: Wake) -> Json:
    return {"epoch": row.epoch, "seq": row.seq, "kind": row.kind, "key": row.key, "payload": row.payload}


def reach(latest: Reach) -> Json:
    return {"state": latest.state, "at": latest.at, "detail": latest.detail}


def _incident_fields(stored: Incident) -> Json:
    from fm_guardian.alarms.incidents import named_cause

    about = stored.agent
    return {
        "kind": f"{stored.kind}-{about.name}/{about.tag}/{about.stop}" if about else stored.kind,
        "cause": named_cause(stored),
        "fix": stored.fix,
        "began": stored.began,
        "closed": stored.closed,
        "outcome": stored.outcome or None,
        "cause_code": (about and about.cause) or stored.shared_cause or None,
        "agent": about and about.name,
        "harness": (about and about.harness) or None,
        "project": (about and about.project) or None,
        "account": (about and about.account) or None,
        "until": about and about.until,
    }


def incident(stored: Incident, deliveries: list[ChannelDelivery], now: Instant) -> Json:
    return _incident_fields(stored) | {
        "id": stored.id,
        "home": stored.home,
        "opened": stored.opened_at.wall,
        "duration": stored.lasted(now),
        "flaps": stored.flaps,
        "home_class": stored.home_class,
        "deliveries": [delivery(each) for each in deliveries],
    }


def delivery(sent: ChannelDelivery) -> Json:
    return {
        "channel": sent.channel,
        "message": sent.message,
        "state": sent.state,
        "at": sent.at,
        "attempts": sent.attempts,
        "error": sent.error,
    }


def away_on(home: str, entered: Entered) -> Json:
    return {
        "home": home,
        "backend": entered.endpoint.backend,
        "target": entered.endpoint.target,
        "socket": entered.endpoint.socket,
        "harness": entered.harness,
        "daemon": entered.daemon,
        "already": entered.already,
        "waiting": entered.waiting,
        "warnings": entered.warnings,
    }


def away_off(home: str, catch_up: CatchUp) -> Json:
    return {
        "home": home,
        "was_away": catch_up.was_away,
        "clear": catch_up.clear,
        "wedge": catch_up.wedge,
        "diagnostic": catch_up.diagnostic,
        "escalations": catch_up.escalations,
        "wakes": catch_up.wakes,
        "blockers": [{"task": each.task, "key": each.key, "text": each.text} for each in catch_up.blockers],
        "firstmate": catch_up.firstmate,
    }


def _holdup(holdup: Holdup) -> Json:
    return {
        "verdict": holdup.verdict,
        "reader": holdup.reader,
        "streak": holdup.streak,
        "meaning": holdup.meaning,
        "detail": holdup.detail,
    }


def away_status(overview: Overview) -> Json:
    return {
        "home": overview.home,
        "state": overview.state,
        "mode": None if overview.state == "off" else "quiet" if overview.quiet else "away",
        "owner": overview.owner,
        "since": overview.since,
        "daemon": overview.daemon,
        "backend": overview.backend,
        "target": overview.target,
        "buffered": overview.buffered,
        "oldest": overview.oldest,
        "items": overview.items,
        "tries": overview.tries,
        "capped": overview.capped,
        "cause": _holdup(overview.cause) if overview.cause else None,
        "wedge": overview.wedge,
        "diagnostic": overview.diagnostic,
    }

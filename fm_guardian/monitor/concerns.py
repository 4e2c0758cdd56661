"""What there is to tell about the whole roster, in the words of its alarms."""

import functools
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fm_guardian.agents.states import AgentState, StateCause
from fm_guardian.agents.wording import describe
from fm_guardian.alarms import kinds
from fm_guardian.alarms.agent_incidents import StopKey
from fm_guardian.alarms.incidents import AgentStop, Alarm
from fm_guardian.home import status as status_log
from fm_guardian.home.reports import WorkerReport, waiting
from fm_guardian.host import files
from fm_guardian.host.deadline import read_in
from fm_guardian.host.text import listed, printable
from fm_guardian.monitor import hearing
from fm_guardian.monitor.continuation import ContinuationPlan, StandBackReason
from fm_guardian.monitor.hearing import Circumstances, Hearing, TellReason
from fm_guardian.observe.homes import HomeView
from fm_guardian.observe.roster import Roster, is_ignored
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.agent_rows import AgentRole

_QUOTE_LIMIT = 300
_REPORTS = {"needs-decision": "needs a decision", "blocked": "is blocked", "failed": "has failed"}


class Concern(NamedTuple):
    name: str
    key: StopKey
    hearing: Hearing
    alarm: Alarm


def read_reports(roster: Roster, settings: Settings) -> list[WorkerReport]:
    found = []
    for view in roster.homes.values():
        if view.configured or settings.watch == "all":
            try:
                found += read_in(view.member.key, functools.partial(waiting, view.member.home, view.tasks))
            except OSError:  # the pass reports a home that cannot be read
                continue
    return found


def find(
    roster: Roster,
    reports: list[WorkerReport],
    paused: Mapping[str, pauses.Pause],
    settings: Settings,
    now: float,
    typed_at: float = 0,
    *,
    plans: Iterable[ContinuationPlan] = (),
) -> list[Concern]:
    """Pure. Those that nothing holds back are due."""
    failed = {
        each.belonging.home
        for each in roster.agents.values()
        if each.belonging.role is AgentRole.SESSION and each.status.failed
    }
    acting = {home for home, view in roster.homes.items() if view.session.present and home not in failed}
    planned = {each.tracked.agent.fingerprint: each for each in plans}
    found: list[Concern] = []
    for each in roster.watched(settings):
        home, role = each.belonging.home, each.belonging.role
        view = roster.homes.get(home)
        around = Circumstances(
            role=role,
            session_can_act=role is AgentRole.WORKER and home in acting,
            home_is_guarded=view is not None and view.configured and view.has_work,
            is_main_session=role is AgentRole.SESSION and view is not None and view.member.task is None,
            quit_by_person=each.quit_by_person,
            paused=pauses.covering(paused, home, each.agent.name) is not None,
            typed_at=typed_at,
            had_turn=each.turn_began > 0,
        )
        if plan := planned.get(each.agent.fingerprint):
            around = around._replace(
                continued_at=plan.hoped_for_at,
                failed_tries=plan.record.tries,
                gave_up=plan.reason is StandBackReason.GAVE_UP,
            )
        for heard in hearing.decide(each.status, around, settings, now):
            found.append(_of_state(each, view, heard, around, settings, now))
    workers = {(each.belonging.home, each.belonging.task): each for each in roster.agents.values()}
    for report in reports:
        worker = workers.get((report.home, report.task))
        if not _is_retired(report, worker) and not is_ignored(
            settings, report.task, worker.agent.cwd if worker else ""
        ):
            around = Circumstances(
                role=AgentRole.WORKER,
                session_can_act=report.home in acting,
                paused=pauses.covering(paused, report.home, report.task) is not None,
            )
            heard = hearing.decide_report(report.written_at, around, settings, now)
            found.append(_of_report(report, worker, heard, settings, now))
    return found


def _is_retired(report: WorkerReport, worker: WatchedAgent | None) -> bool:
    """Whether the worker has begun a turn since, and so was answered."""
    return worker is not None and worker.turn_began > report.written_at + 1


def _of_state(
    each: WatchedAgent,
    home: HomeView | None,
    heard: Hearing,
    around: Circumstances,
    settings: Settings,
    now: float,
) -> Concern:
    agent, status = each.agent, each.status
    words, began = describe(status, now), status.since
    if heard.reason is TellReason.LIMITED:  # as of the stop, so that its words do not change at the reset
        words = describe(status, status.since)
    elif heard.reason is TellReason.NOT_MOVED_AFTER_RESET:
        words += ", and its work has not moved since"
    elif heard.reason is TellReason.FINISHED:
        words = "has finished its turn"
    elif heard.reason is TellReason.UNKNOWN_TOO_LONG and not status.ended:
        words = "its state cannot be told"
    elif heard.reason is TellReason.SESSION_QUIT:
        words = "was quit"
    headline = words
    if around.gave_up:
        words += f"; gave up after {around.failed_tries} continuations"
    elif around.continued_at is not None and heard.reason is not TellReason.LIMITED:
        words += "; it could not be continued"
    if status.turn_cut:
        words += ", in the middle of a turn"
    if heard.reason is TellReason.SESSION_QUIT and home:
        words += f"; unattended: {listed([task.id for task in home.tasks]) or 'its event sources'}"
    cause = f"{words}{_quoted(status.quote, settings)}"
    fix = f"Attach: {each.attach}" if each.attach else f"It ran in {agent.cwd}."
    if heard.reason is TellReason.SESSION_QUIT:
        fix = f"Start it again, or run `fm-guardian pause {shlex.quote(each.belonging.home)}`. {fix}"
    elif status.ended:
        is_session = each.belonging.role is AgentRole.SESSION
        command = home.member.relaunch_command(settings) if home and is_session else ""
        start = f"Run `{command}`" if command else "Start it again"
        fix = f"{start}, or run `fm-guardian agent forget {shlex.quote(agent.name)}`. {fix}"
    # A crash whose window is closed becomes a quit, and stays the incident that it was.
    reason = (
        TellReason.CRASHED if status.state is AgentState.QUIT and not each.quit_by_person else heard.reason
    )
    key = StopKey(each.tag, f"{reason.name.lower()}-{status.stop_id or int(status.since)}")
    alarm = Alarm(
        each.belonging.home,
        heard.family,
        cause,
        fix,
        max(0, now - began),
        origin=_origin(each, heard),
        agent=AgentStop(
            *key,
            agent.name,
            agent.harness,
            is_session=each.belonging.role is AgentRole.SESSION,
            cause=status.cause,
            until=status.until,
        ),
        headline=headline,
    )
    return Concern(agent.name, key, heard, alarm)


def _origin(each: WatchedAgent, heard: Hearing) -> str:
    """The cause that it may share with other agents, so that they get one message."""
    status, harness = each.status, each.agent.harness
    if heard.reason is TellReason.LIMITED:
        return f"{harness} is {describe(status, status.since)}"
    if heard.reason is TellReason.NOT_MOVED_AFTER_RESET:
        return f"{harness} has not gone on after its usage limit"
    if status.state is AgentState.ERROR and status.cause not in (StateCause.CONTEXT, StateCause.OTHER):
        return f"{harness} {describe(status, status.since)}"
    return kinds.SHARED_ENDS.get(status.cause, "")


def _of_report(
    report: WorkerReport, worker: WatchedAgent | None, heard: Hearing, settings: Settings, now: float
) -> Concern:
    words, said = _REPORTS[status_log.verb(report.line)], report.line.partition(":")[2].strip()
    cause = f"{words}, and no session can act on that{_quoted(said, settings)}"
    fix = (
        f"Attach: {worker.attach}" if worker and worker.attach else f"Read state/{report.task}.status there."
    )
    key = StopKey(files.short_hash(f"{report.home}/{report.task}"), files.short_hash(report.line))
    lasted = max(0, now - report.written_at)
    return Concern(
        report.task,
        key,
        heard,
        Alarm(
            report.home, heard.family, cause, fix, lasted, agent=AgentStop(*key, report.task), headline=words
        ),
    )


def _quoted(words: str, settings: Settings) -> str:
    return f': "{printable(words, _QUOTE_LIMIT)}"' if settings.quote and words else ""

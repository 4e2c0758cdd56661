"""The end of `doctor`: can I go to bed? Its findings are warnings at most, so they change no exit code."""

import difflib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fm_guardian.agents.look import look
from fm_guardian.agents.states import AgentState, describe
from fm_guardian.alarms import channels, history, last_good, ping, quiet_hours, quota
from fm_guardian.errors import cause_of
from fm_guardian.host import units
from fm_guardian.host.bus import BusError
from fm_guardian.host.text import counted, format_duration, listed
from fm_guardian.monitor import launches, restore_policy
from fm_guardian.monitor.restore_policy import RestoreCase
from fm_guardian.observe import roster
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.operate import suspending
from fm_guardian.operate.doctor import CheckState, DoctorFinding
from fm_guardian.panes.model import TypingCause
from fm_guardian.panes.reasons import ComposerVerdict
from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.database import open_store

_PHONE_TRUSTED_FOR = 7 * 86400
_RECORD_KEYS = ("window", "backend", "harness", "kind", "home")
_STOPPED = (AgentState.ASKING, AgentState.ERROR, AgentState.STALLED)
_PANE_OBSTACLES = (TypingCause.COPY_MODE, TypingCause.INPUT_OFF, TypingCause.SYNCHRONIZED)


class BedtimeFinding(NamedTuple):
    detail: str
    fix: str = ""  # empty if all is well
    blocks: bool = False  # whether the answer is "not yet"


def examine(earlier: Sequence[DoctorFinding]) -> list[DoctorFinding]:
    """The findings that follow the set-up's. The last one is the answer."""
    settings, broken = last_good.load_or_last_good()
    found: list[tuple[str, BedtimeFinding]] = []
    if not broken:
        try:
            agents = roster.look(settings)
        except Exception:  # the set-up's check of the agents has failed in the same way
            agents = Roster()
        for name, check in _CHECKS:
            try:
                found += [(name, each) for each in check(settings, agents)]
            except Exception as error:  # one check that breaks hides no other
                found.append((name, BedtimeFinding(f"could not tell: {cause_of(error)}", "See above.")))
    rows = [
        DoctorFinding(name, CheckState.WARN if each.fix else CheckState.OK, each.detail, each.fix)
        for name, each in found
    ]
    return [*rows, _answer([*earlier, *rows], [name for name, each in found if each.blocks])]


def _answer(findings: Sequence[DoctorFinding], blocking: Sequence[str]) -> DoctorFinding:
    def checks_in(state: CheckState) -> list[str]:
        return [each.check for each in findings if each.state is state]

    if first := dict.fromkeys([*checks_in(CheckState.FAIL), *blocking]):
        return DoctorFinding(
            "bedtime", CheckState.WARN, "Can you go to bed? Not yet.", f"See {', '.join(first)}."
        )
    if warned := dict.fromkeys(checks_in(CheckState.WARN)):
        return DoctorFinding(
            "bedtime", CheckState.OK, f"Can you go to bed? Yes, but read {', '.join(warned)}."
        )
    return DoctorFinding("bedtime", CheckState.OK, "Can you go to bed? Yes.")


def _live(settings: Settings, agents: Roster) -> list[WatchedAgent]:
    return [each for each in agents.watched(settings) if not each.status.ended]


def _names(agents: Sequence[WatchedAgent]) -> str:
    return listed(sorted(each.agent.name for each in agents))


def _unwatched(settings: Settings, agents: Roster) -> Iterator[BedtimeFinding]:
    left_out = [
        each
        for each in agents.agents.values()
        if not (each.status.ended or agents.is_watched(each, settings))
        and not roster.is_ignored(settings, each.agent.name, each.agent.cwd)
    ]
    if left_out:
        yield BedtimeFinding(f"not watched: {_names(left_out)}", "Run `fm-guardian install --agents`.")
    with open_store(settings, write=False) as db:
        paused = pauses.active(db, time.time())
    held = [
        each
        for each in _live(settings, agents)
        if pauses.covering(paused, each.belonging.home, each.agent.name)
    ]
    if held:
        yield BedtimeFinding(f"paused: {_names(held)}", "Run `fm-guardian resume NAME`.")


def _misspelt_records(_: Settings, agents: Roster) -> Iterator[BedtimeFinding]:
    """Records may hold any other key, so only one that looks like a missing key of ours is named."""
    for view in agents.homes.values():
        for task in view.tasks:
            others = [key for key in task.fields if key not in _RECORD_KEYS]
            for wanted in (key for key in _RECORD_KEYS if key not in task.fields):
                for key in difflib.get_close_matches(wanted, others, n=1, cutoff=0.8):
                    path = view.member.home.file(f"{task.id}.meta")
                    detail = f"task {task.id} has `{key}=`, which is ignored"
                    yield BedtimeFinding(detail, f"Write `{wanted}=` in {path}.", blocks=not task.endpoint)


def _restorable(settings: Settings, agents: Roster) -> Iterator[BedtimeFinding]:
    book, live = launches.LaunchBook(), _live(settings, agents)
    with open_store(settings, write=False) as db:
        book.recall(db, agents.agents)
    book.follow(live, agents.agents.keys())
    off, stuck = [], dict[str, list[WatchedAgent]]()
    for each in live:
        case = RestoreCase(each, agents.homes.get(each.belonging.home))
        if restore_policy.other_repairer(case, settings):
            continue
        if not restore_policy.is_on(case, settings):
            off.append(each)
        elif obstacle := launches.find_obstacle(each.agent, book.launches.get(each.agent.fingerprint)):
            stuck.setdefault(obstacle.detail, []).append(each)
    if off:
        fix = "Set agents.restore, and guardian.restore_main for a home's main session."
        yield BedtimeFinding(f"a crash would only be reported: {_names(off)}", fix)
    for why, group in stuck.items():
        yield BedtimeFinding(
            f"{_names(group)} could not be restored: {why}", "A crash would only be reported."
        )
    if live and not (off or stuck):
        yield BedtimeFinding(f"{counted(len(live), 'agent')} would be brought back after a crash")


def _in_the_way(settings: Settings, agents: Roster) -> Iterator[BedtimeFinding]:
    watched = agents.watched(settings)
    found = [(each, words) for each in watched if (words := _obstacle(each, settings))]
    for each, words in found:
        command = "fm-guardian status" if each.status.ended else each.attach
        fix = f"Run `{command}`." if command else each.whereabouts
        yield BedtimeFinding(f"{each.agent.name}: {words}", fix, blocks=True)
    if watched and not found:
        yield BedtimeFinding("no dialog or draft is in the way")


def _obstacle(each: WatchedAgent, settings: Settings) -> str:
    if each.status.ended or each.status.state in _STOPPED:
        return describe(each.status, time.time())
    if not each.agent.backend:
        return ""
    if each.status.problem:  # its server may hang, and the set-up's check has named it
        return ""
    seen = look(each.agent.endpoint, settings, each.agent.pid)
    if seen.cause in _PANE_OBSTACLES:
        return seen.detail
    has_draft = seen.agent_has_keys and seen.reading.verdict is ComposerVerdict.PENDING
    return "has an unsent draft, so nothing can be typed for it" if has_draft else ""


def _phone(settings: Settings, _: Roster) -> Iterator[BedtimeFinding]:
    away = [each for each in channels.route(settings).channels if each.reaches_absent_person()]
    if not away:
        yield BedtimeFinding("no message could reach you", "Run `fm-guardian alarm add URL`.", blocks=True)
        return
    now, test = time.time(), "Run `fm-guardian alarm test`."
    with open_store(settings, write=False) as db:
        last = max(history.last_sent(db, channel.key) for channel in away)
    if not last:
        yield BedtimeFinding("no message is known to have reached it", test, blocks=True)
        return
    detail = f"a message last reached it {format_duration(now - last)} ago"
    yield BedtimeFinding(detail, test if now - last > _PHONE_TRUSTED_FOR else "")


def _switch(settings: Settings, _: Roster) -> Iterator[BedtimeFinding]:
    """The set-up's check covers a dead-man's switch that is not set, or that fails."""
    if not settings.ping_url or ping.last_error():
        return
    if (last := ping.last_good_at()) is None:
        yield BedtimeFinding("no good pass has pinged it yet", "Run `fm-guardian status`.")
        return
    age = time.time() - last
    overdue = age > 3 * max(ping.EVERY, settings.interval)
    yield BedtimeFinding(
        f"last pinged {format_duration(age)} ago", "Run `fm-guardian status`." if overdue else ""
    )


def _sleep(_: Settings, __: Roster) -> Iterator[BedtimeFinding]:
    try:
        risks = suspending.risks(suspending.read())
    except BusError:
        yield BedtimeFinding("could not tell: logind does not answer", "Check that this machine stays awake.")
        return
    yield from (BedtimeFinding(each.detail, each.fix, each.by_itself) for each in risks)
    if not risks:
        yield BedtimeFinding("neither logind nor GNOME is set to suspend it")


def _summary(settings: Settings, _: Roster) -> Iterator[BedtimeFinding]:
    if settings.summary_at and not units.is_enabled(units.SUMMARY_TIMER):
        yield BedtimeFinding("its timer is not enabled", "Run `fm-guardian install`.")
    elif settings.summary_at:
        yield BedtimeFinding(f"sent each day at {settings.summary_at}")


def _quiet_hours(settings: Settings, _: Roster) -> Iterator[BedtimeFinding]:
    if settings.quiet_hours:
        length = quiet_hours.length(settings.quiet_hours)
        hours = f"{settings.quiet_hours} ({length:.3g} h a day)"
        yield BedtimeFinding(
            f"{hours}, local time: a stop is silent then, while another agent works",
            "That is most of the day. For 11 pm, write 23:00." if length > 14 else "",
        )


def _quota(settings: Settings, _: Roster) -> Iterator[BedtimeFinding]:
    for channel in channels.route(settings).channels:
        if not quota.has_room(channel, quota.FOR_NEWS):
            detail = f"{channel.label} is low on its daily quota, so quiet messages wait until midnight UTC"
            yield BedtimeFinding(
                detail, "Loud alarms still go. For more, use a paid plan or your own server."
            )


_CHECKS: tuple[tuple[str, Callable[[Settings, Roster], Iterator[BedtimeFinding]]], ...] = (
    ("records", _misspelt_records),
    ("watching", _unwatched),
    ("restore", _restorable),
    ("panes", _in_the_way),
    ("phone", _phone),
    ("quiet-hours", _quiet_hours),
    ("quota", _quota),
    ("dead-man", _switch),
    ("suspend", _sleep),
    ("summary", _summary),
)

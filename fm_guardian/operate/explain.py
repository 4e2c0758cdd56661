"""`agent explain`: why an agent has its state. It quotes nothing, so it can go into a bug report."""

import os
import time

from fm_guardian import __version__
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.coverage import gap_of
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.scanner import Scanner, all_servers
from fm_guardian.agents.states import AgentStatus, describe
from fm_guardian.host import terminals
from fm_guardian.host.text import format_duration
from fm_guardian.monitor import launches, restore_policy, rounds
from fm_guardian.monitor.life import Life
from fm_guardian.monitor.restore_policy import RestoreCase
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.operate.requesting import named
from fm_guardian.panes.model import PaneServer
from fm_guardian.settings import Settings
from fm_guardian.store.database import open_store


def explain(settings: Settings, name: str) -> dict[str, str]:
    """Each topic with its words, in the order in which they are shown."""
    settings = settings._replace(quote=False)
    roster, standings = rounds.foresee(settings)
    each, now = named(roster, name), time.time()
    (agent, status), is_watched = each.observation, roster.is_watched(each, settings)
    _, life, owner, _ = next(one for one in standings if one.agent is each)
    what = (
        "a series of runs" if agent.is_series else f"pid {agent.pid}, started {_ago(agent.started_at, now)}"
    )
    found = {
        "agent": f"{agent.name}: {agent.harness}, {what}",
        "place": agent.where
        if agent.unit
        else agent.place + (f", on {agent.terminal}" if agent.terminal else ""),
        "state": f"{_state(status)}, which began {_ago(status.since, now)}: {describe(status, now)}",
        "decided by": status.evidence or "nothing",
        **({} if status.ended or agent.is_headless else _sources(settings, each, now)),
        "conversation": "proven" if agent.conversation else "not proven",
        "watched": (gap_of(agent, status) or "fully")
        if is_watched
        else "no: see agents.watch and agents.ignore",
        "owner": owner.words(now).removeprefix("next: ")
        if owner
        else "nobody needs to, as it has not stopped",
        "phase": f"{life.phase}{life.reason and ': '}{life.reason}",
        **_restore(settings, roster, each, life),
        "fm-guardian": f"{__version__}, on Linux {os.uname().release.partition('-')[0]}",
    }
    home = os.path.expanduser("~").rstrip("/")
    return {topic: words.replace(f"{home}/", "~/") if home else words for topic, words in found.items()}


def _sources(settings: Settings, each: WatchedAgent, now: float) -> dict[str, str]:
    """What each source says by itself."""

    def its_server() -> list[PaneServer]:
        return [server for server in all_servers() if server.process.fingerprint == each.agent.server]

    scanner, agent = Scanner(settings, [each.observation], its_server, find_outside=lambda _: ()), each.agent
    scanner.scan()
    look, program = scanner.last_look(agent), program_of(agent.harness)
    said: dict[str, AgentStatus | None] = {"screen": look.screen} if agent.backend else {}
    if look.records and agent.pid_file:
        said["pid file"] = look.records.evidence.pid_file
    if look.records and (program.records or agent.log):
        said["log" if agent.log else "transcript"] = look.records.evidence.transcript
    found = {source: _state(status) if status else "says nothing" for source, status in said.items()}
    return found | _terminal(agent, now)


def _terminal(agent: Agent, now: float) -> dict[str, str]:
    typed_at, output_at = terminals.activity_of(agent.pid)
    words = (
        f"last output {_ago(output_at, now)}, last input {_ago(typed_at, now)}, to within {terminals.STEP}s"
    )
    return {"terminal": words} if output_at else {}


def _restore(settings: Settings, roster: Roster, each: WatchedAgent, life: Life) -> dict[str, str]:
    """A plan's own words can quote a screen, so only its reason is given."""
    key, book = each.agent.fingerprint, launches.LaunchBook()
    with open_store(settings, write=False) as db:
        book.recall(db, [key])
    book.follow([each], [key])
    case = RestoreCase(each, roster.homes.get(each.belonging.home))
    obstacle = launches.find_obstacle(each.agent, book.launches.get(key))
    if why_not := restore_policy.other_repairer(case, settings) or (obstacle and obstacle.detail):
        return {"restore": f"not by us: {why_not}"}
    when = "after a crash" if restore_policy.is_on(case, settings) else "only if you ask for it"
    found = {"restore": f"{life.plan.action} ({life.plan.reason})" if life.plan else when}
    if reopening := book.reopening_of(each):
        found["it would run"] = reopening.shown
        doubt = f"; not continued, because {reopening.doubt}" if reopening.doubt else ""
        found["its mode"] = reopening.mode.permissions + doubt
    return found


def _state(status: AgentStatus) -> str:
    details = [status.cause, "a tool call has no result" * status.tool_pending, status.remark]
    return f"{status.state} ({'; '.join(filter(None, details))})" if any(details) else status.state


def _ago(moment: float, now: float) -> str:
    return f"{format_duration(max(0, now - moment))} ago"

"""`status`, as a screen."""

from rich.table import Table
from rich.text import Text

from fm_guardian.cli.screens import STYLES, agent_table, grid, lines, short_names, show, text
from fm_guardian.guardian.plan import Plan
from fm_guardian.host.text import counted, format_duration, listed
from fm_guardian.operate import machine
from fm_guardian.operate.status import Snapshot, Status
from fm_guardian.store.pauses import Pause


def draw(status: Status) -> None:
    snapshot = status.snapshot
    names = short_names(plan.case.member.key for plan in snapshot.plans)
    head = grid("", "")
    head.add_row("Passes", _passes(status))
    linger = text("on") if status.lingers else text(f"off; run `{machine.linger_command()}`", "yellow")
    head.add_row("Linger", linger)
    head.add_row("Alarms", _alarms(status))
    for problem in status.problems:
        head.add_row("Problem", text(problem, "red"))
    homes = grid("HOME", "CLASS", "")
    homes.columns[1].no_wrap = True
    for plan in snapshot.plans:
        home_class = text(plan.verdict.home_class, STYLES[plan.verdict.home_class])
        homes.add_row(text(names[plan.case.member.key], "bold"), home_class, _details(plan, snapshot))
    parts: list[Table | Text] = [_headline(status), Text(), head]
    if snapshot.plans:
        parts += [Text(), homes]
    if snapshot.agents or not snapshot.plans:
        remarks = {
            each.row.fingerprint: _pause(each.pause, snapshot.now.wall)
            for each in snapshot.agents
            if each.pause
        }
        parts += [Text(), agent_table([each.row for each in snapshot.agents], remarks)]
    parts += [text(f"{each.cause}. {each.fix}", "red") for each in snapshot.waiting_tasks]
    if snapshot.gaps:
        gaps = grid("NOT FULLY WATCHED", "WHY")
        for gap in snapshot.gaps:
            gaps.add_row(Text.assemble(text(gap.name, "bold"), text(f" {gap.harness}", "dim")), text(gap.why))
        parts += [Text(), gaps]
    show(*parts)


def _headline(status: Status) -> Text:
    total = counted(len(status.snapshot.plans), "home")
    if status.troubled:
        verb = "needs" if len(status.troubled) == 1 else "need"
        return text(f"{len(status.troubled)} of {total} {verb} you.", STYLES["dead"])
    agents = counted(len(status.snapshot.agents), "agent")
    if count := status.agents_in_need:
        return text(f"{counted(count, 'agent')} {'needs' if count == 1 else 'need'} you.", STYLES["dead"])
    if status.problems:
        return text("The guardian needs you. `fm-guardian doctor` says what to do.", STYLES["dead"])
    if not status.snapshot.plans:
        total = agents
    elif status.snapshot.agents:
        total += f" and {agents}"
    if gaps := status.snapshot.gaps:
        names = listed([gap.name for gap in gaps])
        return text(
            f"Nothing that we can see needs you. Guarding {total}. Not fully watched: {names}.", "bold yellow"
        )
    return text(f"Nothing needs you. Guarding {total}.", "bold green")


def _passes(status: Status) -> Text:
    age, next_in = status.snapshot.since_last_pass, status.schedule.next_in
    last = "none yet" if age is None else f"last {format_duration(age)} ago"
    return text(f"{last}, " + ("none due" if next_in is None else f"next in {format_duration(next_in)}"))


def _alarms(status: Status) -> Text:
    reach = status.snapshot.reach
    ago = format_duration(status.snapshot.now.wall - (reach.at or 0))
    if reach.state == "nobody":
        return text(f"have reached nobody for {ago}", STYLES["dead"])
    if not status.reaches_absent_person:
        return text("no channel reaches you when away; run `fm-guardian alarm add URL`", "yellow")
    if reach.state == "untested":
        return text("never tested; run `fm-guardian alarm test`", "yellow")
    return text(f"last reached someone {ago} ago")


def _details(plan: Plan, snapshot: Snapshot) -> Text:
    facts, now = plan.case.facts, snapshot.now.wall
    rows = [text(plan.verdict.explanation)]
    if not facts.unreadable and not plan.case.member.remote_host:
        beacon = "no beacon" if facts.beacon is None else f"beacon {format_duration(now - facts.beacon)}"
        parts = [f"session {facts.session.state}", f"watcher {facts.watcher_state}", beacon]
        parts.append(counted(facts.wakes.waiting, "wake"))
        if facts.away.on:
            parts.append(f"away {facts.away_state}")
        rows.append(text(", ".join(parts), "dim"))
        can_go_away = facts.session.process and not (facts.away.on or plan.case.member.task)
        if can_go_away and (hint := plan.case.member.home.away_hint(facts.session.harness)):
            rows.append(text(hint, "dim"))
        rows += [text(f"cannot read {problem}", "yellow") for problem in facts.problems]
    if plan.pause:
        rows.append(_pause(plan.pause, now))
    for incident in snapshot.incidents_of(plan.case.member.key):
        cause = incident.cause.removeprefix(plan.verdict.explanation).removeprefix("; ")
        headline = f"alarm open for {format_duration(incident.lasted(snapshot.now))}"
        rows.append(text(f"{headline}: {cause}" if cause else headline, "red"))
        if not plan.pause:
            rows.append(text(incident.fix))
    return lines(*rows)


def _pause(pause: Pause, now: float) -> Text:
    until = "until resumed" if pause.until is None else f"for {format_duration(pause.until - now)} more"
    return text(f"paused {until}: {pause.reason}" if pause.reason else f"paused {until}", "cyan")

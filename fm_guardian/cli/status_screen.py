"""`status`, for a person and as JSON."""

from rich.text import Text

from fm_guardian.cli import listing
from fm_guardian.cli.screens import STYLES, grid, lines, short_names, show, text
from fm_guardian.guardian.plan import Plan
from fm_guardian.host.text import counted, format_duration
from fm_guardian.operate import machine
from fm_guardian.operate.status import Snapshot, Status


def draw(status: Status) -> None:
    seen = status.snapshot
    names = short_names(plan.case.member.key for plan in seen.plans)
    head = grid("", "")
    head.add_row("Passes", _passes(status))
    linger = text("on") if status.lingers else text(f"off; run `{machine.linger_command()}`", "yellow")
    head.add_row("Linger", linger)
    head.add_row("Alarms", _alarms(status))
    for problem in status.problems:
        head.add_row("Problem", text(problem, "red"))
    homes = grid("HOME", "CLASS", "")
    homes.columns[1].no_wrap = True
    for plan in seen.plans:
        home_class = text(plan.verdict.home_class, STYLES[plan.verdict.home_class])
        homes.add_row(text(names[plan.case.member.key], "bold"), home_class, _details(plan, seen))
    show(_headline(status), Text(), head, Text(), homes)


def _headline(status: Status) -> Text:
    total = counted(len(status.snapshot.plans), "home")
    if status.troubled:
        verb = "needs" if len(status.troubled) == 1 else "need"
        return text(f"{len(status.troubled)} of {total} {verb} you.", STYLES["dead"])
    if status.problems:
        return text("The guardian needs you. `fm-guardian doctor` says what to do.", STYLES["dead"])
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


def _away(plan: Plan) -> str:
    away = plan.case.facts.away
    if not away.on:
        return "off"
    return "returning" if away.returning else "on" if away.daemon else "no-daemon"


def _watcher(plan: Plan) -> str:
    watcher = plan.case.facts.watcher
    if watcher.keeper:
        return "keeper"
    return "none" if not watcher.pid else "transient" if watcher.transient else "running"


def _details(plan: Plan, seen: Snapshot) -> Text:
    facts, now = plan.case.facts, seen.now.wall
    rows = [text(plan.verdict.explanation)]
    if not facts.unreadable and not plan.case.member.remote_host:
        beacon = "no beacon" if facts.beacon is None else f"beacon {format_duration(now - facts.beacon)}"
        parts = [f"session {facts.session.state}", f"watcher {_watcher(plan)}", beacon]
        parts += [counted(facts.wakes.waiting, "wake")] + ([f"away {_away(plan)}"] if facts.away.on else [])
        rows.append(text(", ".join(parts), "dim"))
        rows += [text(f"cannot read {problem}", "yellow") for problem in facts.problems]
    if plan.pause:
        until = (
            "until resumed"
            if plan.pause.until is None
            else f"for {format_duration(plan.pause.until - now)} more"
        )
        rows.append(text(f"paused {until}" + (f": {plan.pause.reason}" if plan.pause.reason else ""), "cyan"))
    for incident in seen.incidents_of(plan.case.member.key):
        cause = incident.cause.removeprefix(plan.verdict.explanation).removeprefix("; ")
        rows.append(
            text(
                f"incident for {format_duration(incident.lasted(now))}" + (f": {cause}" if cause else ""),
                "red",
            )
        )
        rows += [] if plan.pause else [text(incident.fix)]
    return lines(*rows)


def record(status: Status) -> dict[str, object]:
    seen = status.snapshot
    next_in = status.schedule.next_in
    return {
        "needs_person": status.needs_person,
        "problems": status.problems,
        "last_pass": seen.last_pass.wall if seen.last_pass else None,
        "next_pass": None if next_in is None else seen.now.wall + next_in,
        "linger": status.lingers,
        "alarms": {**seen.reach._asdict(), "reaches_absent_person": status.reaches_absent_person},
        "homes": [_home_record(plan, status) for plan in seen.plans],
    }


def _home_record(plan: Plan, status: Status) -> dict[str, object]:
    facts, seen = plan.case.facts, status.snapshot
    session = facts.session
    return listing.record(plan) | {
        "needs_person": any(plan is troubled for troubled in status.troubled),
        "session": {
            "state": session.state,
            "pid": session.process.pid if session.process else None,
            "harness": session.harness or None,
        },
        "watcher": {"state": _watcher(plan), "pid": facts.watcher.pid or None},
        "beacon_age": None if facts.beacon is None else round(seen.now.wall - facts.beacon, 1),
        "waiting_wakes": facts.wakes.waiting,
        "away": _away(plan),
        "pause": plan.pause._asdict() if plan.pause else None,
        "incidents": [
            {"kind": one.kind, "cause": one.cause, "fix": one.fix, "began": one.began}
            for one in seen.incidents_of(plan.case.member.key)
        ],
    }

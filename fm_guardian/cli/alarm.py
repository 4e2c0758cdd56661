"""`fm-guardian alarm`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fm_guardian.cli import alarm_add, json_records
from fm_guardian.cli.options import FromUnitOption, HomeOption, JsonOption, group, seconds
from fm_guardian.cli.output import print_json, say, warn
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.host import clock, units
from fm_guardian.host.text import counted, format_duration
from fm_guardian.settings import Settings, config_path, load

if TYPE_CHECKING:
    from fm_guardian.alarms.history import ChannelDelivery
    from fm_guardian.alarms.incidents import Incident

app = group("Channels and the outbox.")

_LISTED_SECONDS = 86400
_ADD_CHANNEL_HINT = "Add one that does: fm-guardian alarm add ntfys://ntfy.sh/YOUR-TOPIC"
_NO_REMOTE_CHANNEL = "no channel reaches you when you are away from this machine"


app.command(
    epilog="Example: fm-guardian alarm add ntfys://ntfy.sh/YOUR-TOPIC",
    context_settings={"ignore_unknown_options": True},
)(alarm_add.add)


@app.command(epilog="Example: fm-guardian alarm remove 2")
def remove(
    number: Annotated[str, typer.Argument(metavar="NUMBER", help="Its place in the config, from 1.")],
    as_json: JsonOption = False,
) -> None:
    """Take a channel out of the config."""
    from fm_guardian.alarms import channels, last_good
    from fm_guardian.host import config_file

    before = load()
    known = {str(at): each for at, each in enumerate(channels.configured(before)[: channels.LIMIT], 1)}
    if number not in known:  # it is not repeated, since it may be a URL with a token
        accepted = "; ".join(
            each.label if each.secret else f"channel {at} ({each.label})" for at, each in known.items()
        )
        raise UsageError("no channel has that number", f"The config has: {accepted or 'none'}.")
    config_file.remove("alarms.channels", before.channels[int(number) - 1])
    settings = load()
    last_good.remember(settings)
    if as_json:
        print_json({"channel": known[number].label, "removed": True, "config": config_path()})
        return
    say(f"Removed {known[number].label} from {config_path()}.")
    if not channels.reaches_absent_person(settings):
        warn(_NO_REMOTE_CHANNEL, _ADD_CHANNEL_HINT)


@app.command(epilog="Example: fm-guardian alarm snooze billing --for 2h")
def snooze(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="An agent or a home. Default: all.")
    ] = None,
    length: Annotated[str, typer.Option("--for", metavar="DURATION", help="0 ends a snooze.")] = "2h",
    as_json: JsonOption = False,
) -> None:
    """Stop the reminders of the alarms that are open now. Repairs and new alarms go on."""
    from fm_guardian.alarms import by_hand

    duration = 0 if length.strip() == "0" else seconds("--for", length)
    names = by_hand.snooze(load(), name, until := time.time() + duration)
    if as_json:
        print_json({"snoozed": names, "until": until})
    elif not names:
        say("No alarm is open.")
    elif duration:
        say(f"No reminders for {format_duration(duration)} about: {', '.join(names)}.")
    else:
        say(f"Reminders are back on for: {', '.join(names)}.")


@app.command(epilog="Example: fm-guardian alarm test --home ~/firstmate")
def test(
    home: HomeOption = None,
    wait: Annotated[
        str, typer.Option("--wait", metavar="DURATION", help="For a tap, on a channel that can answer.")
    ] = "1m",
    as_json: JsonOption = False,
) -> None:
    """Send a test alarm the real way. Exits 1 if nobody was reached, or no tap came back."""
    from fm_guardian.alarms import by_hand, channels, ping
    from fm_guardian.homes import existing_home

    settings = load()
    homes = _configured_homes(settings)
    if home:
        path = existing_home(home).path
    elif settings.home or len(homes) == 1:
        path = homes[0]
    else:
        path = ""  # the channels that all homes share
    patience, deaf, began = seconds("--wait", wait), by_hand.wait_for_listeners(settings), time.time()
    result = by_hand.send_test(settings, path)
    ping_error = ping.try_now(settings) if settings.ping_url else ""
    reaches_absent = channels.reaches_absent_person(settings, path)
    if not as_json:
        for delivery in result.deliveries:
            say(f"{delivery.channel}: {'sent' if delivery.state == 'sent' else f'FAILED: {delivery.error}'}")
        if settings.ping_url:
            say(f"ping_url: {f'FAILED: {ping_error}' if ping_error else 'sent'}")
    sent = [each.channel for each in result.deliveries if each.state == "sent"]
    way_back = _way_back(settings, deaf, sent, began, patience)
    if as_json:
        print_json(
            {
                "reached": result.reached,
                "reaches_absent_person": reaches_absent,
                "through_unit": result.through_unit,
                "silenced_by": result.silenced_by,
                "deliveries": [json_records.delivery(delivery) for delivery in result.deliveries],
                "ping": {"error": ping_error} if settings.ping_url else None,
                "way_back": [{"channel": label, "error": error} for label, error in way_back.items()],
            }
        )
    else:
        for label, error in way_back.items():
            say(f"{label}: the way back {f'FAILED: {error}' if error else 'works'}")
        if result.reached and not reaches_absent:
            warn(_NO_REMOTE_CHANNEL, _ADD_CHANNEL_HINT)
        elif result.reached and not channels.reaches_absent_person(settings):
            warn(
                f"for a secondmate, or a failure of the guardian itself, {_NO_REMOTE_CHANNEL}",
                _ADD_CHANNEL_HINT,
            )
    if not result.reached:
        if result.silenced_by:
            hint = f"Alarms are turned off by {result.silenced_by}."
        else:
            hint = "Mend a channel, or add one with `fm-guardian alarm add CHANNEL`."
        raise GuardianError("the test alarm reached nobody", hint)
    if any(way_back.values()):
        raise GuardianError("the way back was not proved", "`fm-guardian doctor` says what to do.")


def _way_back(
    settings: Settings, deaf: dict[str, str], sent: list[str], began: float, wait: float
) -> dict[str, str]:
    """Wait for a tap on each channel that can answer. Returns why none came from each, by its label."""
    from fm_guardian.alarms import by_hand

    errors = {
        label: problem or ("" if label in sent else "the test did not arrive")
        for label, problem in deaf.items()
    }
    if awaited := [label for label, error in errors.items() if not error]:
        warn(f"tap the test's button on {', '.join(awaited)}, within {format_duration(wait)}")
        tapped = by_hand.wait_for_taps(settings, awaited, began, wait)
        errors |= {
            label: f"no tap came within {format_duration(wait)}" for label in awaited if label not in tapped
        }
    return errors


@app.command("list", epilog="Example: fm-guardian alarm list --json")
def list_alarms(as_json: JsonOption = False) -> None:
    """Show the channels and the last day's alarms. Says whether each channel reaches anybody."""
    from fm_guardian.alarms import channels, history
    from fm_guardian.store.database import open_store

    settings, now = load(), clock.now()
    with open_store(settings, write=False) as db:
        reach = history.reach(db)
        found = [
            (one, history.deliveries(db, one.id))
            for one in history.incidents_since(db, now.wall - _LISTED_SECONDS)
        ]
    homes = dict.fromkeys([*_configured_homes(settings), *(incident.home for incident, _ in found)])
    shared = channels.route(settings)
    with_own_channels = [home for home in homes if home and channels.route(settings, home) != shared]
    routes = [_route(settings, home) for home in ("", *with_own_channels)]
    if as_json:
        incidents = [json_records.incident(incident, deliveries, now) for incident, deliveries in found]
        print_json({"routes": routes, "reach": json_records.reach(reach), "incidents": incidents})
        return
    for row in routes:
        say(f"Channels for {row['home']}:" if row["home"] else "Channels:")
        for channel in row["channels"]:
            note = channel["problem"] or ("can answer" if channel["answers"] else "")
            say(f"  {channel['channel']} {note}".rstrip())
        if row["silenced_by"]:
            say(f"  turned off by {row['silenced_by']}")
        elif not row["reaches_absent_person"]:
            say(f"  Note: {_NO_REMOTE_CHANNEL}. {_ADD_CHANNEL_HINT}")
    ago = format_duration(now.wall - (reach.at or now.wall))
    say(
        {
            "untested": "No alarm has been sent yet. Try one: fm-guardian alarm test",
            "reached": f"Last reached {ago} ago, on {reach.detail}.",
            "nobody": f"REACHED NOBODY for {ago}: {reach.detail}",
        }[reach.state]
    )
    for incident, deliveries in found:
        say(_describe_incident(incident, now))
        for delivery in deliveries:
            say(f"  {_describe_delivery(delivery, now)}")


@app.command(epilog="Example: fm-guardian alarm send --now")
def send(
    at_once: Annotated[
        bool, typer.Option("--now", help="Also retry what is waiting out a back-off.")
    ] = False,
    as_json: JsonOption = False,
    from_unit: FromUnitOption = False,
) -> None:
    """Send what is due in the outbox. Exits 1 if a message failed."""
    from fm_guardian.alarms import dispatch, last_good, sender, service
    from fm_guardian.store.database import open_store

    if units.in_unit():
        raise typer.Exit(service.run())
    settings, config_error = last_good.load_or_last_good()
    if config_error:
        warn(str(config_error), "Sending on the last good channels.")
    with open_store(settings) as db:
        has_work = dispatch.has_work(settings, db) or at_once
        # It finishes whatever is edited meanwhile, since its exit code speaks for all that was due.
        attempts = sender.send(settings, db, at_once=at_once, is_edited=lambda: False) if has_work else []
    rows = [
        {
            "channel": entries[0].channel.label,
            "message": entries[0].decision.message,
            "incidents": [entry.incident.id for entry in entries],
            "error": outcome.error,
        }
        for entries, outcome in attempts
    ]
    if as_json:
        print_json({"attempts": rows})
    else:
        for row in rows:
            verdict = f"FAILED: {row['error']}" if row["error"] else "sent"
            say(f"{row['message']} to {row['channel']}: {verdict}")
        if not rows:
            say("Nothing is due.")
    if config_error:
        raise typer.Exit(config_error.exit_code)
    raise typer.Exit(1 if any(row["error"] for row in rows) else 0)


@app.command("unit-failed", hidden=True)
def unit_failed(unit: str) -> None:
    """What `fm-guardian-failed@.service` runs."""
    from fm_guardian.alarms import unit_failure

    raise typer.Exit(unit_failure.handle(unit))


def _configured_homes(settings: Settings) -> list[str]:
    from fm_guardian import fleet

    return fleet.resolved(name for name in (settings.home, *settings.homes) if name)


def _route(settings: Settings, home: str) -> dict[str, Any]:
    """Where one home's alarms go; with no home, where they go by default."""
    from fm_guardian.alarms import channels

    route = channels.route(settings, home)
    answering = channels.that_answer(route.channels)
    return {
        "home": home,
        "channels": [
            {"channel": each.label, "problem": each.problem(), "answers": each in answering}
            for each in route.channels
        ],
        "silenced_by": route.silenced_by,
        "reaches_absent_person": channels.reaches_absent_person(settings, home),
    }


def _describe_incident(incident: "Incident", now: clock.Instant) -> str:
    from fm_guardian.alarms import incidents, kinds

    lasted, cause = format_duration(incident.lasted(now)), incidents.named_cause(incident)
    state = f"OPEN for {lasted}" if incident.closed is None else f"Ended after {lasted} ({incident.outcome})"
    if kinds.look_up(incident.kind).is_notice:
        state = "Notice"
    if incident.agent and not incident.home:
        return f"{state}: {cause}"
    return f"{state}: {incident.home or 'fm-guardian'}: {cause}"


def _describe_delivery(delivery: "ChannelDelivery", now: clock.Instant) -> str:
    head = f"{delivery.message} to {delivery.channel}: {delivery.state}"
    if delivery.error:
        return f"{head} after {counted(delivery.attempts, 'attempt')}: {delivery.error}"
    return f"{head} {format_duration(now.since(delivery.instant))} ago" if delivery.state == "sent" else head

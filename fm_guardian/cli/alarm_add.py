"""`fm-guardian alarm add`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fm_guardian.cli.options import JsonOption
from fm_guardian.cli.output import print_json, say, warn
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.settings import config_path, load

if TYPE_CHECKING:
    from fm_guardian.alarms.channel_types import Channel


def add(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="CHANNEL",
            help="desktop, herdr, command:CMD or an Apprise URL. With -, it is read from standard input.",
        ),
    ],
    answers: Annotated[
        bool, typer.Option("--answers", help="Send it agents' requests, with buttons. For ntfy and Telegram.")
    ] = False,
    open_topic: Annotated[
        bool, typer.Option("--open-topic", help="With --answers: accept an ntfy topic that anybody can read.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check a channel, and add it to the config."""
    from fm_guardian.alarms import answering, channel_types, channels, last_good
    from fm_guardian.host import config_file

    text = _channel_text(words)
    plain_text, mode = channel_types.split_answers(text)
    if open_topic and not (answers or mode):
        raise UsageError("--open-topic needs --answers", "A channel that only tells needs neither.")
    mode = "open" if open_topic else mode or ("yes" if answers else "")
    before = load()
    present = channels.as_written(before)
    identity = answering.destination if mode else lambda each: each.key
    channel = channels.parse(text, f"channel {len(before.channels) + 1}")
    same = [other for other in present if identity(other) == identity(channel)]
    known = next(iter(channels.that_answer(same) or same), None)
    label = channel.label = (known or channel).label
    if problem := channel.problem():
        raise UsageError(f"{label} {problem}", channels.HINT)
    channel.check_can_be_added()
    if not known and len(before.channels) >= channels.LIMIT:
        raise UsageError(f"the config has {channels.LIMIT} channels, the limit", f"Edit {config_path()}.")
    audience = ""
    if mode:
        audience = _check_answers(channel, mode, [other for other in present if other is not known])
        text = f"{plain_text}{'&' if '?' in plain_text else '?'}answers={mode}"
    added = not known and config_file.add("alarms.channels", [text])
    old_text = next((old for old, each in zip(before.channels, present, strict=False) if each is known), "")
    changed = bool(mode and known) and config_file.replace("alarms.channels", old_text, text)
    settings = load()
    last_good.remember(settings)
    if flaw := channel.flaw():
        warn(f"{label} {flaw.what}", flaw.fix)
    if mode and settings.alarm_exec:
        warn(f"{label} cannot answer while alarms.exec is set", "That program is run in its place.")
    if as_json:
        facts = {
            "changed": changed,
            "answers": bool(mode or channels.that_answer(same)),
            "audience": audience,
        }
        print_json({"channel": label, "added": added, "config": config_path(), **facts})
        return
    done = f"Added {label} to" if added else f"Changed {label} in" if changed else f"{label} is already in"
    say(f"{done} {config_path()}.")
    if audience:
        say(audience)
    if added and channels.labels(before) == ["desktop"] and "desktop" not in channels.labels(settings):
        say("The desktop was only the default. To keep it too: fm-guardian alarm add desktop")
    say("Prove it: fm-guardian alarm test")


def _channel_text(words: list[str]) -> str:
    from fm_guardian.host import files

    if any(word.partition("=")[0] == "--home" for word in words):
        hint = "For a channel of one home only, add a line to its config/wedge-alarm."
        raise UsageError("`alarm add` takes no --home: its channel is for every home", hint)
    if len(words) > 1:  # Typer's own error would print them, and they may hold a token
        raise UsageError("add one channel at a time", "Put quotes around a channel that has spaces in it.")
    return (files.decode(sys.stdin.buffer.read(1 << 16)) if words == ["-"] else words[0]).strip()


def _check_answers(plain: "Channel", mode: str, others: list["Channel"]) -> str:
    """Check with its service that the channel can answer. Returns what to say of who gets the requests."""
    from fm_guardian.alarms import answering, web

    try:
        channel = answering.upgraded(plain, mode, others)
        channel.check_service()
    except UsageError as error:
        raise UsageError(f"{plain.label} cannot answer: {error}", error.hint) from None
    except web.ServiceError as error:
        hint = "Check the URL's host and port, and that its server runs. Nothing was changed."
        raise GuardianError(f"{plain.label} could not be checked: {error}", hint) from None
    sent = "It will be sent the text of agents' requests: commands, edits, plans and questions."
    return f"{sent}\n{channel.audience()}"

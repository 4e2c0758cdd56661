"""Sending one message on one channel, within the timeout. No outcome holds a URL, a command or its output."""

import html
import json
import re
import sys
import time

from fm_guardian.alarms.channels import Channel
from fm_guardian.alarms.outbox import Outcome
from fm_guardian.alarms.wording import Message
from fm_guardian.host import files, run
from fm_guardian.settings import Settings

COURIER_START = 30  # seconds for its imports, which are not the channel's fault
_NOTIFICATIONS = "org.freedesktop.Notifications"
_OUTPUT_LIMIT = 64 << 10


def send(settings: Settings, channel: Channel, message: Message) -> Outcome:
    timeout, summary = settings.alarm_timeout, message.summary
    if channel.kind == "malformed":
        return Outcome(channel.problem, retry=False)
    if channel.kind == "escalate":
        return _program([channel.secret, message.home or "-", summary], summary, timeout)
    if settings.alarm_exec:
        return _program([settings.alarm_exec, channel.kind, summary], summary, timeout)
    match channel.kind:
        case "command":
            return _program(["sh", "-c", channel.secret, "fm-wedge-alarm", summary], summary, timeout)
        case "herdr":
            return _herdr(message, timeout)
        case "desktop":
            return _desktop(message, timeout)
        case "apprise":
            job = {"url": channel.secret, "title": message.title, "body": message.body, "tone": message.tone}
            return _courier(job, timeout)
    return Outcome("not on this system", retry=False)


def fetch(url: str, timeout: float) -> Outcome:
    return _courier({"url": url}, timeout)


def _program(argv: list[str], summary: str, timeout: float) -> Outcome:
    result = run.run(argv, timeout=timeout, stdin=f"{summary}\n".encode(), limit=0)
    return Outcome("" if result.ok else result.outcome)


def _herdr(message: Message, timeout: float) -> Outcome:
    sound = "done" if message.tone == "success" else "request"
    argv = ["herdr", "notification", "show", message.title, "--body", message.summary, "--sound", sound]
    result = run.run(argv, timeout=timeout, limit=_OUTPUT_LIMIT)
    if not result.ok:
        code = _plain(_member(result.stderr, "error").get("code", ""))
        return Outcome(f"{result.outcome} ({code})" if code else result.outcome)
    reply = _member(result.stdout, "result")
    if reply.get("shown") is False:
        return Outcome(f"not shown ({_plain(reply.get('reason', '')) or 'no reason given'})")
    return Outcome()


def _member(output: bytes, name: str) -> dict[str, object]:
    """That object in herdr's reply, which may share the stream with other lines."""
    text = files.decode(output)
    for candidate in (text, *text.splitlines()):
        try:
            reply = json.loads(candidate)
        except ValueError:
            continue
        if isinstance(reply, dict) and isinstance(found := reply.get(name, reply), dict):
            return found
    return {}


def _plain(word: object) -> str:
    return re.sub(r"[^A-Za-z0-9 ._-]", "", str(word))[:60]


def _desktop(message: Message, timeout: float) -> Outcome:
    from fm_guardian.host.bus import Bus, BusError, Variant, converse

    async def talk(bus: Bus) -> None:
        server = (_NOTIFICATIONS, "/org/freedesktop/Notifications")
        (abilities,) = await bus.call(*server, f"{_NOTIFICATIONS}.GetCapabilities")
        body = html.escape(message.body, quote=False) if "body-markup" in abilities else message.body
        hints = {"urgency": Variant("y", 2 if message.tone == "failure" else 1)}  # 2 stays until dismissed
        fields = ("fm-guardian", 0, "", message.title, body, list[str](), hints, -1)
        await bus.call(*server, f"{_NOTIFICATIONS}.Notify", "susssasa{sv}i", *fields)

    try:
        converse(talk, timeout=timeout)
    except BusError as error:
        return Outcome("no notification server is running" if error.name == "ServiceUnknown" else str(error))
    return Outcome()


def _courier(job: dict[str, str], timeout: float) -> Outcome:
    argv = [sys.executable, "-P", "-m", "fm_guardian.alarms.courier"]
    child = run.Child(argv, stdin=json.dumps(job | {"timeout": timeout}).encode(), limit=_OUTPUT_LIMIT)
    try:
        deadline = time.monotonic() + COURIER_START
        while not child.poll(0.05) and not child.stdout and time.monotonic() < deadline:
            pass
        child.poll(timeout)
    finally:
        result = child.finish(kill_leftovers=True)
    if not result.ok:
        return Outcome(result.outcome)
    return Outcome(*json.loads(result.text.splitlines()[-1]))

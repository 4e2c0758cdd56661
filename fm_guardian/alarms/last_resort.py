"""The `sh` script that raises the alarm when the failure handler cannot run, as when Python is gone."""

import math
import os
import shlex
from collections.abc import Iterator

from fm_guardian.alarms import channels, ntfy, ping
from fm_guardian.alarms.channel_types import (
    AppriseChannel,
    Channel,
    CommandChannel,
    DesktopChannel,
    EscalateChannel,
)
from fm_guardian.host import files, units
from fm_guardian.settings import Settings

_TEMPLATE = f"{os.path.dirname(__file__)}/last_resort.sh"
_SHORTEST_REMINDER_WAIT = 60


def write(settings: Settings) -> None:
    """Write the script for these channels. It holds their secrets, so only its owner may read it."""
    files.write(units.last_resort_script(), render(settings))


def render(settings: Settings) -> str:
    numbers = {
        "timeout": settings.alarm_timeout,
        "retry_after": settings.retry_after,
        "remind_after": max(settings.remind_after, _SHORTEST_REMINDER_WAIT),
    }
    lines = [
        " ".join(f"{name}={math.ceil(seconds)}" for name, seconds in numbers.items()),
        "each_channel() {",
        "  :",
        *(f"  {shlex.join(call)}" for call in _calls(settings)),
        "}",
    ]
    return files.read_text(_TEMPLATE).replace("# @SETTINGS@", "\n".join(lines))


def reaches_absent_person(settings: Settings, *, has_curl: bool) -> bool:
    """Whether one of the script's channels may leave this machine."""
    senders = {call[0] for one in channels.route(settings).channels if (call := _sender(settings, one))}
    return "to_command" in senders or ("to_ntfy" in senders and has_curl)


def _calls(settings: Settings) -> Iterator[list[str]]:
    route = channels.route(settings)
    found = route.channels
    # If the script can use none of the channels, the desktop is better than silence.
    if not route.silenced_by and not any(_sender(settings, channel) for channel in found):
        found = [DesktopChannel()]
    for channel in found:
        if sender := _sender(settings, channel):
            yield ["channel", channel.key, channel.label, *sender]
    if settings.ping_url:
        yield ["dead_mans_switch", ntfy.curl_option("url", ping.url_for(settings, ping.PingResult.FAIL))]


def _sender(settings: Settings, channel: Channel) -> list[str]:
    """The script's function for that channel, with its arguments. Empty if only Python can send to it."""
    if settings.alarm_exec and channel.replaced_by_exec:
        return _program(settings.alarm_exec, channel.kind)
    match channel:
        case CommandChannel():
            return ["to_command", channel.secret]
        case EscalateChannel():
            return _program(channel.secret, "-")
        case DesktopChannel():
            return ["to_desktop"]
        case AppriseChannel() if (address := ntfy.parse(channel.secret)) and address.topics:
            configs = (ntfy.curl_config(address, urgent=urgent) for urgent in (True, False))
            return ["to_ntfy", address.topics[0], *configs]
    return []


def _program(*argv: str) -> list[str]:
    return ["to_command", f'exec {shlex.join(argv)} "$1"']

"""Which channels are configured, and which of them an alarm about a home goes to."""

import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple, cast

from fm_guardian.alarms import standby
from fm_guardian.alarms.channel_types import LIMIT as LIMIT
from fm_guardian.alarms.channel_types import (
    Channel,
    DesktopChannel,
    EscalateChannel,
    MalformedChannel,
    split_answers,
)
from fm_guardian.alarms.channel_types import configured as configured
from fm_guardian.alarms.channel_types import parse as parse
from fm_guardian.errors import ConfigError, UsageError
from fm_guardian.host import deadline, files
from fm_guardian.settings import Settings, config_path

if TYPE_CHECKING:
    from fm_guardian.alarms.two_way import TwoWay

_FILE_LIMIT = 64 << 10
_READ_TIMEOUT = 2  # seconds. A home that hangs must not hold up the alarm that says so.
HINT = "A channel is `desktop`, `herdr`, `command:CMD` or an Apprise URL such as ntfys://HOST/TOPIC."


class Route(NamedTuple):
    channels: list[Channel]
    silenced_by: str = ""  # the setting that turned channels off


def as_written(settings: Settings) -> list[Channel]:
    """The config's channels in order. One with `answers=` answers, or has a problem that says why not."""
    found = configured(settings)
    for at, text in enumerate(settings.channels[:LIMIT]):
        if (mode := split_answers(text)[1]) and found[at].can_deliver:
            from fm_guardian.alarms import answering

            try:
                found[at] = answering.upgraded(found[at], mode, found)
            except UsageError as error:
                found[at] = answering.CannotAnswer(found[at], error)
    return found


def that_answer(found: list[Channel]) -> list[Channel]:
    return [channel for channel in found if channel.can_answer]


def two_way(settings: Settings) -> list["TwoWay"]:
    """The channels that can answer. Only the config's can, and none while alarms are replaced or off."""
    found = [*as_written(settings), *_home_channels(settings, "")[0]]
    if settings.alarm_exec or any(channel.silences_others for channel in found):
        return []
    return cast("list[TwoWay]", that_answer(found))


def _home_channels(settings: Settings, home: str) -> tuple[list[Channel], str]:
    """A home's own channels, and where they are written."""
    if settings.wedge_channel:
        return [parse(settings.wedge_channel, "FM_WEDGE_ALARM_CHANNEL")], "FM_WEDGE_ALARM_CHANNEL"
    if not home:
        return [], ""
    # FM_CONFIG_OVERRIDE is about the home in FM_HOME, if that is set.
    overridden = not settings.home or os.path.realpath(settings.home) == home
    folder = (overridden and os.environ.get("FM_CONFIG_OVERRIDE")) or f"{home}/config"
    path = f"{folder}/wedge-alarm"
    try:
        text = deadline.read_in(home, lambda: files.read_text(path, _FILE_LIMIT), timeout=_READ_TIMEOUT)
    except (NotADirectoryError, ValueError, deadline.HungError):
        return [], path
    except OSError as error:
        return [MalformedChannel("wedge-alarm", path, f"cannot be read ({error.strerror})")], path
    found = [
        parse(line, f"wedge-alarm line {at}")
        for at, line in enumerate(re.split(r"\r\n?|\n", text), 1)
        if line.strip() and not line.strip().startswith("#")
    ]
    if len(found) > LIMIT and not any(channel.silences_others for channel in found):
        found[LIMIT:] = [MalformedChannel("wedge-alarm", path, f"has more than {LIMIT} channels")]
    return found, path


def note_hung_homes(homes: Collection[str]) -> None:
    """Wait for all that hang at once, so that `route` then waits for none of them."""
    named = [home for home in homes if home]
    deadline.read_each(lambda home: os.stat(f"{home}/config"), named, str, _READ_TIMEOUT)


def route(settings: Settings, home: str = "") -> Route:
    """Where an alarm about `home` goes. Malformed channels are kept, so that they are reported."""
    own, source = _home_channels(settings, home)
    saved = enumerate(standby.channels(settings), 1)
    parsed = (parse(text, f"last good channel {at}") for at, text in saved)
    last_good_channels = [channel for channel in parsed if not channel.silences_others]
    shared = configured(settings) if settings.alarm_exec else as_written(settings)
    for group, where in ((own, source), (shared, config_path())):
        if any(channel.silences_others for channel in group):
            return Route([], f"`off` in {where}")
    escalate: list[Channel] = []
    if settings.escalate_cmd:
        escalate.append(EscalateChannel("escalate_cmd", settings.escalate_cmd))
    if settings.alarm_exec == "discard":
        return Route(escalate, "FM_WEDGE_ALARM_EXEC=discard")
    listed = [*shared, *own, *escalate, *last_good_channels]
    unique: dict[tuple[str, str], Channel] = {}
    for target in _without_plain_copies([each for channel in listed for each in channel.one_per_target()]):
        unique.setdefault((target.kind, target.secret), target)
    found = list(unique.values())
    if not any(channel.can_deliver for channel in found):
        found.append(DesktopChannel())
    return Route(found)


def _without_plain_copies(targets: list[Channel]) -> list[Channel]:
    """Leave out the plain channels that lead to the topic or the chat of one that answers."""
    if not that_answer(targets):
        return targets
    from fm_guardian.alarms.answering import destination

    taken = [destination(channel) for channel in that_answer(targets)]
    return [channel for channel in targets if channel.can_answer or destination(channel) not in taken]


def labels(settings: Settings) -> list[str]:
    return [channel.label for channel in route(settings).channels]


def reaches_absent_person(settings: Settings, home: str = "") -> bool:
    """Whether a message on some channel may leave this machine."""
    return any(channel.reaches_absent_person() for channel in route(settings, home).channels)


def check(settings: Settings) -> None:
    """Raise ConfigError for the first malformed channel, or a malformed `ping_url`."""
    for channel in [*as_written(settings), *_home_channels(settings, "")[0]]:
        if problem := channel.problem():
            raise ConfigError(f"{config_path()}: alarms: {channel.label} {problem}", channel.hint or HINT)
    if settings.ping_url and not _is_web_address(settings.ping_url):
        raise ConfigError(
            f"{config_path()}: alarms.ping_url must be an http:// or https:// URL, in ASCII, with a host",
            "Copy the ping URL from your monitoring service.",
        )


def _is_web_address(url: str) -> bool:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        return bool(
            re.fullmatch(r"https?://[!-~]+", url, re.IGNORECASE) and parts.hostname and parts.port != 0
        )
    except ValueError:
        return False

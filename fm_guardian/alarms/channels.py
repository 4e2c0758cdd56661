"""Which channels there are, and which of them an alarm about a home goes to. Nothing here sends."""

import os
import re
from typing import Literal, NamedTuple

from fm_guardian.errors import ConfigError
from fm_guardian.host import files
from fm_guardian.settings import Settings, config_path

LIMIT = 32  # channels in the config, and in one home's file
_LENGTH_LIMIT = 8192
_FILE_LIMIT = 64 << 10
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]{0,19})://")
# Apprise services that stay on this machine.
_LOCAL = ("dbus", "glib", "gio", "gnome", "kde", "qt", "macosx", "windows", "syslog")
HINT = "A channel is `desktop`, `herdr`, `command:CMD` or an Apprise URL such as ntfys://HOST/TOPIC."

Kind = Literal["desktop", "herdr", "osascript", "command", "escalate", "apprise", "off", "malformed"]


class Channel(NamedTuple):
    kind: Kind
    label: str  # safe to show and to store
    secret: str = ""  # the URL or the command
    problem: str = ""  # why it is malformed

    def __repr__(self) -> str:
        return f"<{self.label}>"

    @property
    def key(self) -> str:
        """Names it in the store, wherever it moves in the list."""
        import hashlib

        return hashlib.sha256(os.fsencode(f"{self.kind}\0{self.secret}")).hexdigest()[:16]


class Route(NamedTuple):
    channels: list[Channel]
    silenced_by: str = ""  # the setting that turned channels off


def parse(text: str, position: str) -> Channel:
    """Its form alone: only Apprise can judge the rest of a URL."""
    text = text.strip()
    scheme = _SCHEME.match(text)
    name = "command" if text.startswith("command:") else scheme[1].lower() if scheme else "no scheme"
    label = f"{position} ({name})"

    def malformed(problem: str) -> Channel:
        return Channel("malformed", label, text, problem)

    match text:
        case "desktop" | "auto" | "default":
            return Channel("desktop", "desktop")
        case "herdr" | "osascript" | "off":
            return Channel(text, text)
    if len(text) > _LENGTH_LIMIT:
        return malformed(f"is longer than {_LENGTH_LIMIT} characters")
    if "\0" in text:
        return malformed("holds a NUL byte (is the file saved as UTF-16?)")
    if name == "command":
        command = text.removeprefix("command:").strip()
        if scheme or not command:
            return malformed("needs a command straight after `command:`")
        return Channel("command", label, command)
    if not scheme:
        return malformed("is not a channel" if text else "is empty")
    if " " in text or not text.isprintable():
        return malformed("holds white space or a control character; write a space as %20")
    return Channel("apprise", label, text)


def configured(settings: Settings) -> list[Channel]:
    found = [parse(text, f"channel {at}") for at, text in enumerate(settings.channels[:LIMIT], 1)]
    if len(settings.channels) > LIMIT:
        found.append(Channel("malformed", f"channel {LIMIT + 1}", "", f"is past the limit of {LIMIT}"))
    return found


def _directives(settings: Settings, home: str) -> tuple[list[Channel], str]:
    """A home's own channels, and where they are written."""
    if settings.wedge_channel:
        return [parse(settings.wedge_channel, "FM_WEDGE_ALARM_CHANNEL")], "FM_WEDGE_ALARM_CHANNEL"
    if not home:
        return [], ""
    overridden = not settings.home or os.path.realpath(settings.home) == home
    folder = (overridden and os.environ.get("FM_CONFIG_OVERRIDE")) or f"{home}/config"
    path = f"{folder}/wedge-alarm"
    try:
        lines = re.split(r"\r\n?|\n", files.read_text(path, _FILE_LIMIT))
    except NotADirectoryError:
        return [], path
    except OSError as error:
        return [Channel("malformed", "wedge-alarm", path, f"cannot be read ({error.strerror})")], path
    found = [
        parse(line, f"wedge-alarm line {at}")
        for at, line in enumerate(lines, 1)
        if line.strip() and not line.strip().startswith("#")
    ]
    if len(found) > LIMIT and not any(channel.kind == "off" for channel in found):
        found[LIMIT:] = [Channel("malformed", "wedge-alarm", path, f"has more than {LIMIT} channels")]
    return found, path


def route(settings: Settings, home: str = "") -> Route:
    """Where an alarm about `home` goes. Malformed channels are kept, so that they are reported."""
    own, source = _directives(settings, home)
    shared = configured(settings)
    for group, where in ((own, source), (shared, config_path())):
        if any(channel.kind == "off" for channel in group):
            return Route([], f"`off` in {where}")
    seam = [Channel("escalate", "escalate_cmd", settings.escalate_cmd)] if settings.escalate_cmd else []
    if settings.alarm_exec == "discard":
        return Route(seam, "FM_WEDGE_ALARM_EXEC=discard")
    unique: dict[tuple[str, str], Channel] = {}
    for channel in [*shared, *own, *seam]:
        unique.setdefault((channel.kind, channel.secret), channel)
    found = list(unique.values())
    if all(channel.kind in ("malformed", "osascript") for channel in found):
        found.append(Channel("desktop", "desktop"))
    return Route(found)


def labels(settings: Settings) -> list[str]:
    return [channel.label for channel in route(settings).channels]


def reaches_absent_person(settings: Settings, home: str = "") -> bool:
    """Whether some channel may leave this machine. A command may; only `alarm test` proves it."""
    return any(
        channel.kind in ("command", "escalate")
        or (channel.kind == "apprise" and channel.secret.partition(":")[0].lower() not in _LOCAL)
        for channel in route(settings, home).channels
    )


def problem_with(channel: Channel) -> str:
    """Why it can never work; empty if it may. Imports Apprise for a URL."""
    if channel.kind != "apprise":
        return channel.problem
    from fm_guardian.alarms import courier

    return "" if courier.service(channel.secret) else courier.REFUSED


def check(settings: Settings) -> None:
    """Raise ConfigError for the first malformed channel, or a malformed `ping_url`."""
    for channel in [*configured(settings), *_directives(settings, "")[0]]:
        if problem := problem_with(channel):
            raise ConfigError(f"{config_path()}: alarms: {channel.label} {problem}", HINT)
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

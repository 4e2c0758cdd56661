"""One class for each type of channel. To add one, write its class and list it in `_PARSED`.

A send ends within `alarms.timeout`, and its result never holds a URL, a command or a command's output.
What a send needs is imported inside it, since most callers only parse.
"""

import json
import os
import re
from typing import TYPE_CHECKING, ClassVar, Self

from fm_guardian.alarms.message import Message, SendResult, Tone
from fm_guardian.errors import UsageError
from fm_guardian.host import files
from fm_guardian.settings import Settings

if TYPE_CHECKING:
    from fm_guardian.alarms.url_checks import ChannelFlaw

LIMIT = 32  # channels in the config, and in one home's file
_LENGTH_LIMIT = 8192
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]{0,19})://")


class Channel:
    """A place to send messages to. By default it is written as one word: its kind."""

    kind: ClassVar[str]  # part of the stored key, and shown to `alarms.exec`, so it never changes
    can_deliver: ClassVar[bool] = True  # if none of a home's channels can, the desktop is added
    silences_others: ClassVar[bool] = False
    replaced_by_exec: ClassVar[bool] = True  # whether `alarms.exec` runs in its place
    one_home_per_message: ClassVar[bool] = False
    can_answer: ClassVar[bool] = False  # whether it is a `TwoWay`
    hint = ""  # how to mend its problem, if the forms of a channel do not say

    def __init__(self, label: str = "", secret: str = "") -> None:
        self.label = label or self.kind  # safe to show and to store
        self.secret = secret  # the URL or the command

    def __repr__(self) -> str:
        return f"<{self.label}>"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    @property
    def key(self) -> str:
        """Its name in the store, which stays the same when it moves in the list."""
        import hashlib

        return hashlib.sha256(os.fsencode(f"{self.kind}\0{self.secret}")).hexdigest()[:16]

    @classmethod
    def parse(cls, text: str, label: str) -> "Channel | None":
        """The channel that the text names, or None if it is not of this type."""
        return cls() if text == cls.kind else None

    def reaches_absent_person(self) -> bool:
        """Whether a message may leave this machine."""
        return False

    def problem(self) -> str:
        """Why it can never work; empty if it may."""
        return ""

    def check_can_be_added(self) -> None:
        """Raise UsageError if `alarm add` should refuse it, though it is well formed."""

    def flaw(self) -> "ChannelFlaw | None":
        """Why it will not do what its author expects, though it is well formed."""
        return None

    def one_per_target(self) -> list["Channel"]:
        """A channel for each of its recipients, so that each has its own retries."""
        return [self]

    def deliver(self, settings: Settings, message: Message) -> SendResult:
        """Send the message, or give it to the program that `alarms.exec` names."""
        if settings.alarm_exec and self.replaced_by_exec:
            return _run_with_summary([settings.alarm_exec, self.kind], message, settings.alarm_timeout)
        return self.send(message, settings.alarm_timeout)

    def send(self, message: Message, timeout: float) -> SendResult:
        return SendResult("not on this system", retry=False)


class DesktopChannel(Channel):
    kind = "desktop"
    _SERVICE = "org.freedesktop.Notifications"
    _NORMAL, _UNTIL_DISMISSED = 1, 2  # urgencies

    @classmethod
    def parse(cls, text: str, label: str) -> Self | None:
        return cls() if text in ("desktop", "auto", "default") else None

    def send(self, message: Message, timeout: float) -> SendResult:
        import html

        from fm_guardian.host.bus import Bus, BusError, Variant, converse

        async def notify(bus: Bus) -> None:
            server = (self._SERVICE, "/org/freedesktop/Notifications")
            (abilities,) = await bus.call(*server, f"{self._SERVICE}.GetCapabilities")
            body = html.escape(message.body, quote=False) if "body-markup" in abilities else message.body
            is_alarm = message.urgent and message.tone == Tone.FAILURE
            hints = {"urgency": Variant("y", self._UNTIL_DISMISSED if is_alarm else self._NORMAL)}
            if not message.urgent:
                hints["suppress-sound"] = Variant("b", True)
            fields = ("fm-guardian", 0, "", message.title, body, list[str](), hints, -1)
            await bus.call(*server, f"{self._SERVICE}.Notify", "susssasa{sv}i", *fields)

        try:
            converse(notify, timeout=timeout)
        except BusError as error:
            no_server = error.name == "ServiceUnknown"
            return SendResult("no notification server is running" if no_server else str(error))
        return SendResult()


class HerdrChannel(Channel):
    """`herdr`, or `herdr:SESSION`. It says `shown` with nobody attached, so it reaches no absent person."""

    kind = "herdr"
    _BODY_LIMIT = 240  # herdr cuts a longer one without a sign

    @classmethod
    def parse(cls, text: str, label: str) -> Channel | None:
        if not text.startswith("herdr:"):
            return super().parse(text, label)
        from fm_guardian.panes.herdr_servers import SESSION_NAME

        session = text.removeprefix("herdr:")
        if not re.fullmatch(SESSION_NAME, session):
            return MalformedChannel(label, text, "needs a session's name straight after `herdr:`")
        return cls(text, session)

    def send(self, message: Message, timeout: float) -> SendResult:
        import textwrap

        from fm_guardian.panes import herdr_servers
        from fm_guardian.panes.model import PaneError

        sound = "request" if message.urgent else "none"
        body = textwrap.shorten(message.summary, self._BODY_LIMIT, placeholder=" ... (fm-guardian status)")
        words = ["notification", "show", message.title, "--body", body, "--sound", sound]
        socket = ""
        if self.secret or not os.environ.keys() & {"HERDR_SOCKET_PATH", "HERDR_SESSION"}:
            try:
                socket = herdr_servers.socket_of(self.secret or herdr_servers.DEFAULT_SESSION)
            except PaneError as error:
                return SendResult(str(error))
        result = herdr_servers.run_command(words, self.secret, socket, timeout)
        if not result.ok:
            code = self._safe_word(self._find_object(result.stderr, "error").get("code", ""))
            return SendResult(f"{result.outcome} ({code})" if code else result.outcome)
        reply = self._find_object(result.stdout, "result")
        if reply.get("shown") is False:
            return SendResult(f"not shown ({self._safe_word(reply.get('reason', '')) or 'no reason given'})")
        return SendResult()

    @staticmethod
    def _find_object(output: bytes, name: str) -> dict[str, object]:
        """The object of that name in herdr's JSON reply, which may share the stream with other lines."""
        text = files.decode(output)
        for candidate in (text, *text.splitlines()):
            try:
                reply = json.loads(candidate)
            except (ValueError, RecursionError):
                continue
            if isinstance(reply, dict) and isinstance(found := reply.get(name, reply), dict):
                return found
        return {}

    @staticmethod
    def _safe_word(word: object) -> str:
        return re.sub(r"[^A-Za-z0-9 ._-]", "", str(word))[:60]


class CommandChannel(Channel):
    kind = "command"
    PREFIX = "command:"

    @classmethod
    def parse(cls, text: str, label: str) -> Channel | None:
        scheme = _scheme_of(text)
        if not text.startswith(cls.PREFIX) and scheme != cls.kind:
            return None
        command = text.removeprefix(cls.PREFIX).strip()
        if scheme or not command:
            return MalformedChannel(label, text, "needs a command straight after `command:`")
        return cls(label, command)

    def reaches_absent_person(self) -> bool:
        return True  # it may; only `alarm test` proves it

    def send(self, message: Message, timeout: float) -> SendResult:
        return _run_with_summary(["sh", "-c", self.secret, "fm-wedge-alarm"], message, timeout)


class AppriseChannel(Channel):
    kind = "apprise"
    _LOCAL_SCHEMES = ("dbus", "glib", "gio", "gnome", "kde", "qt", "macosx", "windows", "syslog")

    @classmethod
    def parse(cls, text: str, label: str) -> Channel | None:
        if not _scheme_of(text):
            return None
        if " " in text or not text.isprintable():
            problem = "holds white space or a control character; write a space as %20"
            return MalformedChannel(label, text, problem)
        return cls(label, split_answers(text)[0])

    def reaches_absent_person(self) -> bool:
        return _scheme_of(self.secret) not in self._LOCAL_SCHEMES

    def problem(self) -> str:
        """Only Apprise can judge the rest of a URL, so this imports it, which is slow."""
        from fm_guardian.alarms import network_worker

        return "" if network_worker.apprise_plugin(self.secret) else network_worker.why_refused(self.secret)

    def flaw(self) -> "ChannelFlaw | None":
        from fm_guardian.alarms import url_checks

        return url_checks.find_flaw(self.secret)

    def check_can_be_added(self) -> None:
        if (flaw := self.flaw()) and flaw.refused:
            raise UsageError(f"{self.label} {flaw.what}", flaw.fix)

    def one_per_target(self) -> list[Channel]:
        from fm_guardian.alarms import url_checks

        urls = url_checks.one_url_per_target(self.secret)
        if len(urls) == 1:
            return [self]
        return [AppriseChannel(f"{self.label} target {at}", url) for at, url in enumerate(urls, 1)]

    def send(self, message: Message, timeout: float) -> SendResult:
        from fm_guardian.alarms import network_worker

        return network_worker.notify(self.secret, message, timeout)


class EscalateChannel(Channel):
    """The program that `alarms.escalate_cmd` names. It is never parsed from a list of channels."""

    kind = "escalate"
    replaced_by_exec = False
    one_home_per_message = True

    def reaches_absent_person(self) -> bool:
        return True

    def send(self, message: Message, timeout: float) -> SendResult:
        return _run_with_summary([self.secret, message.home or "-"], message, timeout)


class OsascriptChannel(Channel):
    """macOS notifications. A firstmate home's file may name them, but they cannot work here."""

    kind = "osascript"
    can_deliver = False

    def check_can_be_added(self) -> None:
        raise UsageError("osascript is not on this system", "Use `desktop`.")


class RexChannel(Channel):
    """Notifications in rex, a terminal that only firstmate drives. A home's file may name it."""

    kind = "rex"
    can_deliver = False

    def check_can_be_added(self) -> None:
        raise UsageError("rex is not on this system", "Use `desktop`.")


class OffChannel(Channel):
    kind = "off"
    silences_others = True

    def check_can_be_added(self) -> None:
        raise UsageError("`off` is not a channel", "To quiet one home, run `fm-guardian pause HOME`.")


class MalformedChannel(Channel):
    """Text that names no channel. It stays in the list, so that each alarm reports the mistake."""

    kind = "malformed"
    can_deliver = False
    replaced_by_exec = False

    def __init__(self, label: str, secret: str, problem: str) -> None:
        super().__init__(label, secret)
        self._problem = problem

    def problem(self) -> str:
        return self._problem

    def send(self, message: Message, timeout: float) -> SendResult:
        return SendResult(self._problem, retry=False)


# The first type that accepts a text wins.
_PARSED = (
    DesktopChannel,
    HerdrChannel,
    OsascriptChannel,
    RexChannel,
    OffChannel,
    CommandChannel,
    AppriseChannel,
)


def parse(text: str, position: str) -> Channel:
    """The channel that the text names. `position`, such as `channel 2`, labels it with no secret."""
    text = text.strip()
    scheme = CommandChannel.kind if text.startswith(CommandChannel.PREFIX) else _scheme_of(text)
    label = f"{position} ({scheme or 'no scheme'})"
    if len(text) > _LENGTH_LIMIT:
        return MalformedChannel(label, text, f"is longer than {_LENGTH_LIMIT} characters")
    if "\0" in text:
        return MalformedChannel(label, text, "holds a NUL byte (is the file saved as UTF-16?)")
    for channel_type in _PARSED:
        if channel := channel_type.parse(text, label):
            return channel
    return MalformedChannel(label, text, "is not a channel" if text else "is empty")


def configured(settings: Settings) -> list[Channel]:
    """The config's channels, all of them plain. `channels.as_written` has those that answer."""
    found = [parse(text, f"channel {at}") for at, text in enumerate(settings.channels[:LIMIT], 1)]
    if len(settings.channels) > LIMIT:
        found.append(MalformedChannel(f"channel {LIMIT + 1}", "", f"is past the limit of {LIMIT}"))
    return found


def split_answers(text: str) -> tuple[str, str]:
    """A URL without our own option `answers`, and that option's value. `answers=no` gives none."""
    address, _, query = text.strip().partition("?")
    pairs = query.split("&")
    ours = [pair for pair in pairs if pair.lower().startswith("answers=")]
    if not ours or not _scheme_of(address):
        return text, ""
    rest, mode = "&".join(pair for pair in pairs if pair not in ours), ours[-1].partition("=")[2].lower()
    return f"{address}?{rest}" if rest else address, "" if mode == "no" else mode


def _scheme_of(text: str) -> str:
    found = _SCHEME.match(text)
    return found[1].lower() if found else ""


def _run_with_summary(argv: list[str], message: Message, timeout: float) -> SendResult:
    """Run a program with the summary as its last argument, and on its standard input."""
    from fm_guardian.host.run import run

    env = os.environ | {"FM_ALARM_QUIET": "0" if message.urgent else "1"}
    stdin = f"{message.summary}\n".encode()
    result = run([*argv, message.summary], timeout=timeout, env=env, stdin=stdin, limit=0)
    return SendResult("" if result.ok else result.outcome)

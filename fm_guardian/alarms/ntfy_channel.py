"""An ntfy topic that answers. A button posts its token to a second topic, to which we subscribe."""

import re
import secrets
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fm_guardian.alarms import web
from fm_guardian.alarms.answering_channel import CONNECT_TIMEOUT, TOKEN, AnsweringChannel, around_request
from fm_guardian.alarms.message import Message
from fm_guardian.alarms.ntfy import NtfyAddress
from fm_guardian.alarms.two_way import DeafError, Heard, Reply
from fm_guardian.errors import UsageError

if TYPE_CHECKING:
    from http.client import HTTPResponse

REPLY_SUFFIX = "-answers"
_MESSAGE_LIMIT, _JSON_LIMIT = 4095, 8191  # bytes
# ntfy.sh pushes an open topic's message twice in 4,000 bytes, and cuts its text, but not its buttons, to fit.
_PUSHED_JSON_LIMIT = 1400
_LINE_LIMIT = 4096  # bytes; the event of a tap is far shorter
_REFUSALS = (401, 403)
_INVALID_PRIORITY = 40007
_LONGEST_SILENCE = 50  # seconds. By default, ntfy sends a keepalive every 45.
_RECONNECT_EVERY = 600  # seconds. ntfy applies its access rules only to a new subscription.
_PRIVATE_FOR = 10  # seconds after a check of the topic in which a tap needs no other
_LEAST_GAP = 5  # seconds between yields that have no reply
_BYTES_A_SECOND = 1 << 20  # the pace at which a flood is read
_REMEMBERED_SECONDS, _REMEMBERED_TAPS = 60, 500
_READABLE = "anybody can read its topic"
_BUTTONS_REFUSED = f"its reply topic, TOPIC{REPLY_SUFFIX}, refuses the buttons, which carry no login"
_CANNOT_READ = f"its login may not read the reply topic, TOPIC{REPLY_SUFFIX}"


class NtfyChannel(AnsweringChannel):
    most_buttons = 3
    takes_text = False
    _ALTERED = re.compile("[\0\ud800-\udfff]")

    def __init__(self, label: str, secret: str, address: NtfyAddress, *, is_open: bool) -> None:
        super().__init__(label, secret)
        self._address, self._is_open = address, is_open
        self._topic = address.topics[0]
        self._reply_topic = self._topic + REPLY_SUFFIX

    @property
    def inbox(self) -> object:
        return self._address.server.lower(), self._reply_topic

    def audience(self) -> str:
        who = "Anybody who knows the topic's name" if self._is_open else "Each login that may read the topic"
        return f"{who} can read them and tap their buttons, and so can whoever runs the server."

    def check_service(self) -> None:
        def allow(user: str, topic: str, permission: str) -> str:
            return f"On the server, with your names filled in: ntfy access {user} {topic} {permission}"

        if not self._may_write(self._topic, as_us=True):
            hint = (
                f"Put the login in the URL: ntfys://TOKEN@HOST/TOPIC. {allow('USER', 'TOPIC', 'read-write')}"
            )
            raise UsageError("its login may not publish to the topic", hint)
        if not self._is_open and self._may_read(self._topic, CONNECT_TIMEOUT, as_us=False):
            hint = (
                f"{allow('everyone', 'TOPIC', 'deny')}. On ntfy.sh, reserve the topic. Or add --open-topic,"
                f" to rely on a name that nobody can guess, such as {random_topic()}"
            )
            raise UsageError(f"{_READABLE}, and so could tap its buttons", hint)
        replies = f"TOPIC{REPLY_SUFFIX}"
        if not self._may_read(self._reply_topic, CONNECT_TIMEOUT, as_us=True):
            raise UsageError(_CANNOT_READ, allow("USER", replies, "read-only"))
        if not self._may_write(self._reply_topic, as_us=False):
            raise UsageError(_BUTTONS_REFUSED, allow("everyone", replies, "write-only"))
        deletion = self._request("DELETE", f"{self._reply_topic}/fm-guardian-check", as_us=False)
        if web.fetch(deletion, CONNECT_TIMEOUT).status == 404:
            raise UsageError(
                "its server cannot withdraw a message", "Upgrade the server to ntfy 2.16 or later."
            )

    def acknowledge(self, reply: Reply, words: str, timeout: float) -> None:
        """The app expects nothing."""

    def listen(self, cursor: str) -> Iterator[Heard]:
        position = _Position(cursor)
        while True:
            self._require_private()
            if not self._may_write(self._reply_topic, as_us=False):
                raise DeafError(_BUTTONS_REFUSED)
            with web.hanging_up(self._subscribe(position.since)) as stream:
                yield from self._follow(stream, position)

    def _subscribe(self, since: int) -> "HTTPResponse":
        request = self._request("GET", f"{self._reply_topic}/json?since={since or 'none'}", as_us=True)
        stream = web.within(CONNECT_TIMEOUT, lambda: web.connect(request, _LONGEST_SILENCE + 1))
        if stream.status == 200:
            return stream
        refusal = web.within(CONNECT_TIMEOUT, lambda: web.read(stream, time.monotonic() + CONNECT_TIMEOUT))
        raise refusal.error(_CANNOT_READ if refusal.status == 403 else "")

    def _follow(self, stream: "HTTPResponse", position: "_Position") -> Iterator[Heard]:
        """Yield what one subscription hears, until it is time for a new one."""
        began = checked = time.monotonic()
        yielded = 0.0
        for events in _events(stream):
            replies = tuple(filter(None, map(position.take, events)))
            now = time.monotonic()
            if replies and now > checked + _PRIVATE_FOR:
                self._require_private()
                checked = now
            if replies or now > yielded + _LEAST_GAP:
                yield Heard(str(position), replies)
                yielded = now
            if now > began + _RECONNECT_EVERY:
                return
        if not yielded:
            raise DeafError("the server does not answer as ntfy does")

    def _require_private(self) -> None:
        if not self._is_open and self._may_read(self._topic, CONNECT_TIMEOUT, as_us=False):
            raise DeafError(f"{_READABLE}, so it is sent no requests and no buttons", is_exposed=True)

    def _may_show_requests(self, timeout: float) -> bool:
        try:
            return self._is_open or not self._may_read(self._topic, timeout, as_us=False)
        except web.ServiceError as error:
            if error.retry_after:
                raise
            return False

    def _may_read(self, topic: str, timeout: float, *, as_us: bool) -> bool:
        response = web.fetch(self._request("GET", f"{topic}/json?poll=1&since=none", as_us=as_us), timeout)
        if response.status not in (200, *_REFUSALS):
            raise response.error("so who can read the topic is not known")
        return response.status == 200

    def _may_write(self, topic: str, *, as_us: bool) -> bool:
        """ntfy checks access before the priority, so a wrong one publishes nothing and uses no quota."""
        request = self._request("POST", f"{topic}?priority=none", as_us=as_us)
        response = web.fetch(request, CONNECT_TIMEOUT)
        if response.fields.get("code") == _INVALID_PRIORITY:
            return True
        if response.status not in _REFUSALS:
            raise response.error("" if response.status == 429 else "the server does not answer as ntfy does")
        return False

    def _has_room(self, message: Message) -> bool:
        fields = self._fields(message, _new_ref())
        posted = web.encode(fields)
        if message.request and self._is_open and self._address.server.lower().endswith("//ntfy.sh"):
            return len(re.sub(b"[<>&]", rb"\\u0000", posted)) <= _PUSHED_JSON_LIMIT  # as ntfy escapes them
        return (
            len(fields["message"].encode(errors="replace")) <= _MESSAGE_LIMIT and len(posted) <= _JSON_LIMIT
        )

    def _post(self, message: Message, timeout: float) -> str:
        ref = _new_ref()
        priority = self._address.priority_for(urgent=message.urgent)
        request = self._request("POST", f"?priority={priority}", as_us=True)
        response = web.fetch(request._replace(body=web.encode(self._fields(message, ref))), timeout)
        if response.status != 200 or response.fields.get("event") != "message":
            raise response.error("the server does not answer as ntfy does" if response.status == 200 else "")
        return ref

    def _withdraw(self, ref: str, timeout: float) -> None:
        response = web.fetch(self._request("DELETE", f"{self._topic}/{ref}", as_us=True), timeout)
        if response.status != 200:
            raise response.error()

    def _fields(self, message: Message, ref: str) -> dict[str, Any]:
        before, after = around_request(message)
        url = f"{self._address.server}/{self._reply_topic}"
        # ntfy decodes `=?…?=` in the JSON of the actions, with which a label could rewrite the buttons.
        actions = [
            {"action": "http", "label": button.label.replace("=?", "= ?"), "url": url, "body": button.token}
            for button in message.buttons
        ]
        text = f"{before}{message.request}{after}"
        return {
            "topic": self._topic,
            "sequence_id": ref,
            "title": message.title,
            "message": text,
            "actions": actions,
        }

    def _request(self, method: str, path: str, *, as_us: bool) -> web.Request:
        address = self._address
        headers = address.authorization if as_us else {}
        return web.Request(method, f"{address.server}/{path}", headers, verify=address.verify)


class _Position:
    """How far the reply topic has been heard: a second by the server's clock, and the taps around it.

    An id alone will not do, since one that the server has forgotten replays its whole cache.
    """

    def __init__(self, cursor: str) -> None:
        self.since = int(found[0]) if (found := re.match(r"[0-9]{1,12}\b", cursor)) else 0
        self._taps = {name: int(at) for name, at in re.findall(r" (\w+)@([0-9]{1,12})", cursor)}
        self._clock_ahead = 0.0  # the server's clock, less our monotonic one

    def __str__(self) -> str:
        return " ".join([str(self.since), *(f"{name}@{at}" for name, at in self._taps.items())])

    def take(self, event: dict[str, Any]) -> Reply | None:
        """Move past an event, and return its reply if it is a new tap."""
        name, at, text = str(event.get("id")), event["time"], event.get("message")
        if event["event"] in ("open", "keepalive"):
            self._clock_ahead = at - time.monotonic()
            self.since = min(self.since or at, at)  # the server's clock may have been set back
            return None
        self.since = at
        is_tap = event["event"] == "message" and isinstance(text, str) and TOKEN.fullmatch(text)
        if not is_tap or not re.fullmatch(r"\w{1,32}", name) or name in self._taps:
            return None
        recent = [tap for tap in self._taps.items() if tap[1] >= at - _REMEMBERED_SECONDS]
        self._taps = dict([*recent[-_REMEMBERED_TAPS:], (name, at)])
        return Reply(token=str(text), age=max(0, time.monotonic() + self._clock_ahead - at))


def _events(stream: "HTTPResponse") -> Iterator[list[dict[str, Any]]]:
    """The events of a subscription as they come, without garbage. It ends when none has come for too long."""
    rest, end = b"", time.monotonic() + CONNECT_TIMEOUT
    while True:
        try:
            piece = web.within(end - time.monotonic(), lambda: stream.read1(web.PIECE))
        except web.ServiceError:
            if time.monotonic() >= end:
                return
            piece = b""
        if not piece:
            raise DeafError("the connection was lost")
        *lines, rest = (rest + piece).split(b"\n")
        rest = rest[:_LINE_LIMIT]
        parsed = (web.decode(line) for line in lines if len(line) < _LINE_LIMIT and b'"event"' in line)
        if events := [one for one in parsed if "event" in one and _is_time(one.get("time"))]:
            yield events
            end = time.monotonic() + _LONGEST_SILENCE
        time.sleep(max(len(piece), 512) / _BYTES_A_SECOND)


def _is_time(value: object) -> bool:
    return type(value) is int and 0 < value < 10**12


def _new_ref() -> str:
    return secrets.token_hex(8)


def looks_random(topic: str) -> bool:
    """Whether a name is long, and changes between digits, small letters and capitals as words do not."""
    runs = re.findall(r"[0-9]+|[A-Z]?[a-z_-]+|[A-Z]+", topic)
    return (
        len(topic) >= 22 and len(set(topic)) >= 8 and len(runs) >= 7 and len(re.findall("[0-9]", topic)) >= 2
    )


def random_topic() -> str:
    return next(filter(looks_random, iter(lambda: secrets.token_hex(16), "")))

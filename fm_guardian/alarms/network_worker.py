"""One request over the network, made by a child process so that a deadline can end it.

The child is this module, run with `python -m`. It reads its job on stdin, since an argument would show the
URL in `ps`. It prints an empty line when its imports are done, and then its result. An error is put in our
own fixed words, because libraries quote URLs in theirs.
"""

import json
import logging
import re
import sys
import textwrap
from typing import Any, NamedTuple

from fm_guardian.alarms import ntfy
from fm_guardian.alarms.message import Message, SendResult
from fm_guardian.host import records, run
from fm_guardian.host.waiting import poll_until

START_TIMEOUT = 30  # seconds for the child's imports, which do not count against the channel
_OUTPUT_LIMIT = 64 << 10
_LEAST_ROOM_FOR_PARTS = 500  # characters; a smaller service, such as SMS, would get a flood of parts
_REFUSED = "is not a URL that Apprise accepts: its scheme is unknown, or a part is missing or wrong"
_PACKAGE_MISSING = "Python lacks the package"
_CHECK_NOT_FOUND = b"OK (not found)"  # healthchecks.io's body, with status 200, for a UUID it does not know

# Only a person can mend these, so they get no quick retry.
_LASTING_STATUSES = (400, 401, 403, 410)
_LOGIN_REFUSED = re.compile(r"\((53[045]), b['\"]")  # how smtplib prints a server's reply
# ntfy's own codes are the HTTP status and two more digits.
_NTFY_DAILY_QUOTA = "42908"
_NTFY_FORBIDDEN = "40301"  # a busy server now and then says so to a login that is allowed
_NTFY_MEANINGS = {
    "401": "the login or token was refused",
    "403": "this login may not publish to the topic",
    "429": "too many requests",
}

# A pattern in a library's error, and the cause that we report for it.
_CAUSES = (
    (r"CERTIFICATE_VERIFY_FAILED|SSLError", "TLS failed"),
    (r"Connection refused", "connection refused"),
    (r"Name or service not known|name resolution|Failed to resolve", "host not found"),
    (r"Network is unreachable|No route to host", "network unreachable"),
    (r"timed out", "timed out"),
    (r"[Cc]onnection (error|aborted|reset)|closed connection", "connection failed"),
)
# Chat services read these as markup or as a mention, whatever the format. Each becomes a look-alike.
_CHAT = ("discord", "guilded", "slack", "mmost", "mmosts", "rocket", "rockets", "gchat", "zulip")
_LOOK_ALIKES = str.maketrans("<>@[]", "‹›＠［］")
# The `@` in the name of one of our units stays, so that a command can be pasted, unless it calls a crowd.
_UNIT_NAME = re.compile(r"(fm-guardian-[a-z-]+@(?!(?i:everyone|here|channel|all))[A-Za-z0-9-]+\.service)")

_SUPPRESS_NOTIFICATIONS = 4096  # one of Discord's flags
# For each scheme: Apprise's option that sets how loud a message is, its loud value, and its quiet one.
_LOUDNESS = {
    **dict.fromkeys(("gotify", "gotifys"), ("priority", "high", "low")),
    **dict.fromkeys(("pover", "prowl"), ("priority", "high", "moderate")),
    **dict.fromkeys(("bark", "barks"), ("level", "", "passive")),
    "tgram": ("silent", "", "yes"),
    "discord": ("flags", "", str(_SUPPRESS_NOTIFICATIONS)),
}
_DISCORD_WEBHOOK = re.compile(r"(?i)https?://discord(app)?\.com/api/webhooks/")


class NetworkJob(NamedTuple):
    url: str
    timeout: float
    message: Message | None = None  # None: only fetch the URL


def notify(url: str, message: Message, timeout: float) -> SendResult:
    """Send the message to an Apprise URL."""
    result = _run_in_child(NetworkJob(url, timeout, message))
    if result.error.startswith(_PACKAGE_MISSING) and _sent_with_curl(url, message, timeout):
        return SendResult()
    return result


def _sent_with_curl(url: str, message: Message, timeout: float) -> bool:
    """Reach ntfy as the last resort does, so that the alarm about a missing package can leave."""
    address = ntfy.parse(url)
    if address is None or not address.topics:
        return False
    fields = {"topic": address.topics[0], "title": message.title, "message": message.body}
    data = ntfy.curl_option("data-raw", json.dumps(fields))
    config = f"{ntfy.curl_config(address, urgent=message.urgent)}\n{data}\n"
    argv = ["curl", "--disable", "--silent", "--fail", "--globoff", "--config", "-"]
    return run.run(argv, timeout=timeout, stdin=config.encode(), limit=0).ok


def fetch(url: str, timeout: float) -> SendResult:
    return _run_in_child(NetworkJob(url, timeout))


def _run_in_child(job: NetworkJob) -> SendResult:
    argv = [sys.executable, "-P", "-m", __name__]
    child = run.Child(argv, stdin=records.encode(job).encode(), limit=_OUTPUT_LIMIT)
    try:
        poll_until(lambda: child.poll(0.05) or bool(child.stdout), START_TIMEOUT, interval=0)
        child.poll(job.timeout)
    finally:
        result = child.finish(kill_leftovers=True)
    if not result.ok:
        return SendResult(result.outcome)
    return records.decode(SendResult, result.text.splitlines()[-1])


class _LogCollector(logging.Handler):
    """Keeps what Apprise logs, which is the only place where it says why a send failed."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += record.getMessage() + "\n"


_apprise_log = _LogCollector()


def apprise_plugin(url: str) -> Any:
    """Apprise's plugin for the URL, or None."""
    import apprise

    logger = logging.getLogger("apprise")
    logger.handlers, logger.propagate = [_apprise_log], False
    logger.setLevel(logging.DEBUG)
    # By default a message names an icon on Apprise's site, which the reader's device fetches.
    asset = apprise.AppriseAsset(image_url_mask="", image_url_logo="")
    try:
        plugin = apprise.Apprise.instantiate(url, asset=asset)
    except Exception:  # some plugins' parsers raise, with the URL in the text
        return None
    return plugin if plugin is not None and plugin.enabled else None


def why_refused(url: str) -> str:
    """Why `apprise_plugin` gave None."""
    from apprise.plugins import N_MGR

    scheme = url.partition(":")[0].lower()
    if scheme not in N_MGR or N_MGR[scheme].enabled:
        return _REFUSED
    needs = N_MGR[scheme].requirements.get("packages_required") or []
    names = ", ".join([needs] if isinstance(needs, str) else needs)
    return f"needs a Python package that is not installed: {names}" if names else "is not on this system"


def failure(error_text: str) -> SendResult:
    """A library's error in our own words, and whether a retry can help."""
    if found := re.search(r"(?:error=|HTTP Error )([1-5][0-9][0-9])([0-9][0-9])?\b", error_text):
        status, ntfy_detail = found[1], found[2] or ""
        if status + ntfy_detail == _NTFY_DAILY_QUOTA:
            return SendResult(f"HTTP {status} (the daily quota of messages is used up)", retry=False)
        meaning = f" ({_NTFY_MEANINGS[status]})" if ntfy_detail and status in _NTFY_MEANINGS else ""
        may_pass = int(status) not in _LASTING_STATUSES or status + ntfy_detail == _NTFY_FORBIDDEN
        return SendResult(f"HTTP {status}{meaning}", retry=may_pass)
    if found := _LOGIN_REFUSED.search(error_text):
        return SendResult(f"SMTP {found[1]} (the login was refused)", retry=False)
    causes = (cause for pattern, cause in _CAUSES if re.search(pattern, error_text))
    return SendResult(next(causes, "the service did not take it"))


def _without_markup(text: str) -> str:
    parts = _UNIT_NAME.split(text)
    return "".join(part if _UNIT_NAME.fullmatch(part) else part.translate(_LOOK_ALIKES) for part in parts)


def with_priority(url: str, message: Message) -> str:
    """The URL with the option that makes the message loud or quiet. Its own value holds for a loud one."""
    scheme = "discord" if _DISCORD_WEBHOOK.match(url) else url.partition(":")[0].lower()
    option, loud, quiet = _LOUDNESS.get(scheme, ("", "", ""))
    if address := ntfy.parse(url):
        option, loud, quiet = "priority", ntfy.URGENT, address.priority_for(urgent=False)
    own = re.search(rf"(?i)[?&]{option}=([^&]*)", url)
    if not option or (message.urgent and (own or not loud)):
        return url
    if scheme == "discord" and own and own[1].isdecimal():
        quiet = str(int(own[1]) | _SUPPRESS_NOTIFICATIONS)
    # Of two values, Apprise takes the last.
    return f"{url}{'&' if '?' in url else '?'}{option}={loud if message.urgent else quiet}"


def _send_with_apprise(url: str, message: Message, timeout: float) -> SendResult:
    import apprise

    from fm_guardian.alarms import telegram

    plugin = apprise_plugin(with_priority(url, message))
    if plugin is None:
        return SendResult(why_refused(url), retry=False)
    if chat := telegram.parse(url):
        plugin.notify_url = f"{chat.server}/bot"
    # Apprise gives up after 4 s unless the URL says otherwise.
    if not re.search(r"[?&]rto=", url):
        plugin.socket_read_timeout = timeout
    if not re.search(r"[?&]cto=", url):
        plugin.socket_connect_timeout = timeout
    title, body = message.title, message.body
    if plugin.url().partition(":")[0] in _CHAT:
        title, body = _without_markup(title), _without_markup(body)
    room = plugin.body_maxlen - (0 if plugin.title_maxlen else len(title) + 2)
    sender = apprise.Apprise()
    sender.add(plugin)
    _apprise_log.text = ""
    _signal_ready()
    text = apprise.NotifyFormat.TEXT
    sent = all(
        sender.notify(part, title, message.tone.value, body_format=text) for part in fitted(body, room)
    )
    return SendResult() if sent else failure(_apprise_log.text)


def fitted(body: str, room: int) -> list[str]:
    """The body in parts of whole lines, for a service that refuses more than `room` characters."""
    if not 0 < room < len(body):
        return [body]
    if room < _LEAST_ROOM_FOR_PARTS:
        return [body[: room - 1] + "…"]
    parts: list[str] = []
    for line in (piece for whole in body.split("\n") for piece in textwrap.wrap(whole, room)):
        if parts and len(parts[-1]) + len(line) < room:
            parts[-1] += f"\n{line}"
        else:
            parts.append(line)
    return parts


def _http_get(url: str, timeout: float) -> SendResult:
    import requests

    _signal_ready()
    with requests.get(url, timeout=timeout, stream=True) as reply:
        if not reply.ok:
            return SendResult(f"HTTP {reply.status_code}")
        if next(reply.iter_content(64), b"").startswith(_CHECK_NOT_FOUND):
            return SendResult("the service knows no check at this URL", retry=False)
        return SendResult()


def _signal_ready() -> None:
    """Tell the parent that the imports are done, so that it starts the timeout."""
    print(flush=True)


def main() -> None:
    job = records.decode(NetworkJob, sys.stdin.buffer.read())
    try:
        if job.message:
            result = _send_with_apprise(job.url, job.message, job.timeout)
        else:
            result = _http_get(job.url, job.timeout)
    except ImportError as error:
        result = SendResult(f"{_PACKAGE_MISSING} {error.name}")
    except Exception as error:
        result = SendResult(f"{failure(str(error)).error} ({type(error).__name__})")
    print(records.encode(result))


if __name__ == "__main__":
    main()

"""One request over the network, made by a child process so that a deadline can end it.

The child is this module, run with `python -m`. It reads its job on stdin, since an argument would show the
URL in `ps`. It prints an empty line when its imports are done, and then its result. An error is put in our
own fixed words, because libraries quote URLs in theirs.
"""

import logging
import re
import sys
from typing import Any, NamedTuple

from fm_guardian.alarms.channel_types import Message, SendResult
from fm_guardian.host import records, run
from fm_guardian.host.waiting import poll_until

START_TIMEOUT = 30  # seconds for the child's imports, which do not count against the channel
_OUTPUT_LIMIT = 64 << 10
REFUSED = "is not a URL that Apprise accepts: its scheme is unknown, or a part is missing or wrong"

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


class NetworkJob(NamedTuple):
    url: str
    timeout: float
    message: Message | None = None  # None: only fetch the URL


def notify(url: str, message: Message, timeout: float) -> SendResult:
    """Send the message to an Apprise URL."""
    return _run_in_child(NetworkJob(url, timeout, message))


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
    try:
        plugin = apprise.Apprise.instantiate(url)
    except Exception:  # some plugins' parsers raise, with the URL in the text
        return None
    return plugin if plugin is not None and plugin.enabled else None


def _cause(error_text: str) -> str:
    if status := re.search(r"(?:error=|HTTP Error )([1-5][0-9][0-9])\b", error_text):
        return f"HTTP {status[1]}"
    return next(
        (cause for pattern, cause in _CAUSES if re.search(pattern, error_text)), "the service did not take it"
    )


def _send_with_apprise(url: str, message: Message) -> SendResult:
    import apprise

    plugin = apprise_plugin(url)
    if plugin is None:
        return SendResult(REFUSED, retry=False)
    title, body = message.title, message.body
    if plugin.url().partition(":")[0] in _CHAT:
        title, body = title.translate(_LOOK_ALIKES), body.translate(_LOOK_ALIKES)
    room = plugin.body_maxlen - (0 if plugin.title_maxlen else len(title) + 2)
    if 0 < room < len(body):  # a service refuses what is too long
        body = body[: room - 1] + "…"
    sender = apprise.Apprise()
    sender.add(plugin)
    _apprise_log.text = ""
    _signal_ready()
    sent = sender.notify(body, title, message.tone.value, body_format=apprise.NotifyFormat.TEXT)
    return SendResult("" if sent else _cause(_apprise_log.text))


def _http_get(url: str, timeout: float) -> SendResult:
    import requests

    _signal_ready()
    with requests.get(url, timeout=timeout, stream=True) as reply:
        return SendResult("" if reply.ok else f"HTTP {reply.status_code}")


def _signal_ready() -> None:
    """Tell the parent that the imports are done, so that it starts the timeout."""
    print(flush=True)


def main() -> None:
    job = records.decode(NetworkJob, sys.stdin.buffer.read())
    try:
        result = _send_with_apprise(job.url, job.message) if job.message else _http_get(job.url, job.timeout)
    except Exception as error:
        result = SendResult(f"{_cause(str(error))} ({type(error).__name__})")
    print(records.encode(result))


if __name__ == "__main__":
    main()

"""One request over the network, as a program of its own, so that a deadline can end it.

It reads a JSON job on stdin (an argument would show the URL in `ps`), prints an empty line once its imports
are done, then a JSON verdict. A verdict is built from fixed words: library errors quote URLs.
"""

import json
import logging
import re
import sys
from collections.abc import Callable
from typing import Any

REFUSED = "is not a URL that Apprise accepts: its scheme is unknown, or a part is missing or wrong"

# What a library's complaint may hold, and what we say for it.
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


class _Complaints(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += record.getMessage() + "\n"


_complaints = _Complaints()


def service(url: str) -> Any:
    """Apprise's plugin for the URL, or None."""
    import apprise

    logger = logging.getLogger("apprise")
    logger.handlers, logger.propagate = [_complaints], False
    logger.setLevel(logging.DEBUG)
    try:
        plugin = apprise.Apprise.instantiate(url)
    except Exception:  # some plugins' parsers raise, with the URL in the text
        return None
    return plugin if plugin is not None and plugin.enabled else None


def _cause(complaint: str) -> str:
    if status := re.search(r"(?:error=|HTTP Error )([1-5][0-9][0-9])\b", complaint):
        return f"HTTP {status[1]}"
    return next((said for sign, said in _CAUSES if re.search(sign, complaint)), "the service did not take it")


def _notify(job: dict[str, Any], ready: Callable[[], None]) -> tuple[str, bool]:
    import apprise

    plugin = service(job["url"])
    if plugin is None:
        return REFUSED, False
    title, body = job["title"], job["body"]
    if plugin.url().partition(":")[0] in _CHAT:
        title, body = title.translate(_LOOK_ALIKES), body.translate(_LOOK_ALIKES)
    room = plugin.body_maxlen - (0 if plugin.title_maxlen else len(title) + 2)
    if 0 < room < len(body):  # a service refuses what is too long
        body = body[: room - 1] + "…"
    sender = apprise.Apprise()
    sender.add(plugin)
    _complaints.text = ""
    ready()
    sent = sender.notify(body, title, job["tone"], body_format=apprise.NotifyFormat.TEXT)
    return "" if sent else _cause(_complaints.text), True


def _fetch(job: dict[str, Any], ready: Callable[[], None]) -> tuple[str, bool]:
    import requests

    ready()
    with requests.get(job["url"], timeout=job["timeout"], stream=True) as reply:
        return "" if reply.ok else f"HTTP {reply.status_code}", True


def main() -> None:
    job = json.load(sys.stdin)
    try:
        verdict = (_notify if "body" in job else _fetch)(job, lambda: print(flush=True))
    except Exception as error:
        verdict = (f"{_cause(str(error))} ({type(error).__name__})", True)
    print(json.dumps(verdict))


if __name__ == "__main__":
    main()

"""The dead-man's switch: we fetch a URL after each pass, and an outside service alarms when that stops."""

import contextlib
import os
import time
from enum import StrEnum

from fm_guardian.alarms import sender_unit
from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.host import files, units
from fm_guardian.settings import Settings
from fm_guardian.store import events

EVERY = 60  # seconds between two pings with the same result


class PingResult(StrEnum):
    """What a ping reports. The values name files in the runtime folder."""

    GOOD = "good"
    FAIL = "fail"


def after_pass(settings: Settings, *, good: bool) -> None:
    """Ping, if one is due. Never raises. From a unit, the request is left to the sender unit."""
    if not settings.ping_url:
        return
    result = PingResult.GOOD if good else PingResult.FAIL
    with contextlib.suppress(Exception):
        try:
            if not _claim_ping(result):
                return
            if units.in_unit():
                write_runtime_file("ping-wanted", result)
                if not sender_unit.start(settings):
                    send_requested(settings)
                return
        except OSError:
            pass  # no runtime folder: ping without a rate limit, since a missed ping is a false alarm
        _send(settings, result)


def _claim_ping(result: PingResult) -> bool:
    """Note a ping as made, or return False if it is too soon. A failure after a good ping is always due."""
    now, last = time.time(), files.mtime(runtime_file(f"ping-{result}"))
    if last is not None and abs(now - last) < EVERY:
        return False
    write_runtime_file(f"ping-{result}", "")
    if result == PingResult.GOOD:
        files.remove(runtime_file("ping-fail"))
    return True


def send_requested(settings: Settings) -> None:
    """Make the request that a pass left for the sender, if there is one."""
    taken = runtime_file(f"ping-taken-{os.getpid()}")
    with contextlib.suppress(OSError):
        os.rename(runtime_file("ping-wanted"), taken)
        result = files.read_text(taken)
        files.remove(taken)
        if settings.ping_url:
            _send(settings, result)


def url_for(settings: Settings, result: str) -> str:
    url = settings.ping_url.partition("#")[0]
    if result != PingResult.FAIL:
        return url
    base, mark, query = url.partition("?")
    return f"{base.rstrip('/')}/fail{mark}{query}"


def try_now(settings: Settings) -> str:
    """Make a good ping from this process. Returns why it failed, or an empty string."""
    return _send(settings, PingResult.GOOD)


def last_good_at() -> float | None:
    """When a good pass last asked for a ping; None if none has since the boot."""
    return files.mtime(runtime_file(f"ping-{PingResult.GOOD}"))


def last_error() -> str:
    """Why the latest ping failed; empty if it worked, or none was made since the boot."""
    return files.read_text(runtime_file("ping-error"))


def _send(settings: Settings, result: str) -> str:
    from fm_guardian.alarms import network_worker

    error = network_worker.fetch(url_for(settings, result), settings.alarm_timeout).error
    with contextlib.suppress(OSError):  # no runtime folder
        if error != last_error():  # log a change, not every minute
            if error:
                events.record(settings, None, events.Event("WARN", "", "ping-failed", f"detail={error}"))
            else:
                events.record(settings, None, events.Event("INFO", "", "ping-sent", "detail=works again"))
            write_runtime_file("ping-error", error)
    return error

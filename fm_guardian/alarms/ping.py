"""The dead-man's switch: a URL that someone else expects to be fetched."""

import contextlib
import os
import time

from fm_guardian.alarms import sender_unit
from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.host import files, units
from fm_guardian.settings import Settings
from fm_guardian.store import events

EVERY = 60


def after_pass(settings: Settings, *, good: bool) -> None:
    """Never raises. From a unit, the sender makes the request."""
    if not settings.ping_url:
        return
    verdict = "good" if good else "fail"
    with contextlib.suppress(Exception):
        try:
            if not _take_turn(verdict):
                return
            if units.in_unit():
                write_runtime_file("ping-wanted", verdict)
                if not sender_unit.start(settings):
                    send_wanted(settings)
                return
        except OSError:
            pass  # with no runtime folder there is no rate limit, and a missed ping would be a false alarm
        _send(settings, verdict)


def _take_turn(verdict: str) -> bool:
    """Each verdict goes once a minute at most, but a failure after a good ping always goes."""
    now, last = time.time(), files.mtime(runtime_file(f"ping-{verdict}"))
    if last is not None and abs(now - last) < EVERY:
        return False
    write_runtime_file(f"ping-{verdict}", "")
    if verdict == "good":
        files.remove(runtime_file("ping-fail"))
    return True


def send_wanted(settings: Settings) -> None:
    """Make the request that a pass left for the sender, if there is one."""
    taken = runtime_file(f"ping-taken-{os.getpid()}")
    with contextlib.suppress(OSError):
        os.rename(runtime_file("ping-wanted"), taken)
        verdict = files.read_text(taken)
        files.remove(taken)
        if settings.ping_url:
            _send(settings, verdict)


def _send(settings: Settings, verdict: str) -> None:
    from fm_guardian.alarms import transports

    url = settings.ping_url.partition("#")[0]
    if verdict == "fail":
        base, mark, query = url.partition("?")
        url = f"{base.rstrip('/')}/fail{mark}{query}"
    error = transports.fetch(url, settings.alarm_timeout).error
    if error != files.read_text(runtime_file("ping-error")):  # log a change, not every minute
        event = events.Event("WARN", "", "ping-failed", f"detail={error}")
        events.record(
            settings, None, event if error else events.Event("INFO", "", "ping-sent", "detail=works again")
        )
        write_runtime_file("ping-error", error)

"""What each channel was last told about each agent's stop, kept outside the store.

A store that is locked or lost just after a message has gone cannot record that, and would have it sent again.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator

from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.policy import OutboxEntry
from fm_guardian.host import files, units

_KEPT = 86400  # seconds


@contextlib.contextmanager
def locked(channel_key: str, wait: float) -> Iterator[None]:
    """Take turns with the fallback store's sender. Without the lock, a message still goes."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            os.makedirs(_folder(), mode=0o700, exist_ok=True)
            held.enter_context(files.exclusive(f"{_folder()}/{files.short_hash(channel_key)}.lock", wait))
        yield


def exists(entry: OutboxEntry) -> bool:
    """Whether this very message was the channel's last about that stop. A reminder is meant to repeat."""
    if entry.incident.agent and entry.decision.message != MessageKind.REMINDER:
        with contextlib.suppress(OSError):
            return files.read_text(_path(entry)) == _content(entry)
    return False


def write(entries: Iterable[OutboxEntry]) -> None:
    with contextlib.suppress(OSError):  # at worst, a message is repeated
        for entry in (each for each in entries if each.incident.agent):
            files.write(_path(entry), _content(entry), sync=False)
        for old in [each for each in os.scandir(_folder()) if time.time() - each.stat().st_mtime > _KEPT]:
            files.remove(old.path)


def _folder() -> str:
    return f"{units.runtime_dir()}/fm-guardian/receipts"


def _path(entry: OutboxEntry) -> str:
    agent = entry.incident.agent
    assert agent
    return (
        f"{_folder()}/{files.short_hash(entry.channel.key)}-{files.short_hash(f'{agent.tag} {agent.stop}')}"
    )


def _content(entry: OutboxEntry) -> str:
    incident = entry.incident
    assert incident.agent
    has_ended = entry.decision.message == MessageKind.RECOVERY
    return f"{incident.kind} {incident.agent.cause} {incident.flaps} {has_ended}"

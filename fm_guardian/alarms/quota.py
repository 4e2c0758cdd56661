"""Keeps part of an ntfy server's daily quota for loud messages.

We count our own messages and deletions, and ask the server after every few. Its figure also has the taps, and
whatever other programs and hosts have sent.
"""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.alarms import ntfy
from fm_guardian.alarms.channel_types import AppriseChannel
from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.host import files, records

# The shares of the quota that must be left for a quiet message to go.
FOR_NEWS = 0.4
FOR_ACTION = 0.2  # for one that a person acts on: a stop, its buttons, an answer's outcome, the summary
_PUBLIC_LIMIT = 250  # ntfy.sh's, with no paid plan
_ASK_EVERY = 5  # messages


class Quota(NamedTuple):
    day: int  # in UTC, at whose midnight ntfy starts a new count
    limit: int  # 0 if none is known
    left: int
    unasked: int = 0  # what we have sent since we asked the server


def has_room(channel: object, reserve: float) -> bool:
    """Whether a quiet message would leave that share of the channel's quota."""
    if not (address := _address(channel)):
        return True
    quota = _read(address)
    return not quota.limit or quota.left > reserve * quota.limit


def count(channel: object) -> None:
    """Note that the channel has taken a message or a deletion."""
    if address := _address(channel):
        _change(address, lambda quota: quota._replace(left=quota.left - 1, unasked=quota.unasked + 1))


def ask_if_due(channel: object, timeout: float) -> None:
    """Take the server's own figures, which cost no quota. If it gives none, our count stands."""
    if not (address := _address(channel)) or _read(address).unasked < _ASK_EVERY:
        return
    from fm_guardian.alarms import web

    request = web.Request("GET", f"{address.server}/v1/account", address.authorization, verify=address.verify)
    figures = {"unasked": 0}
    with contextlib.suppress(web.ServiceError):
        account = web.fetch(request, timeout).fields
        limit, left = web.dig(account, "limits", "messages"), web.dig(account, "stats", "messages_remaining")
        if type(limit) is int and type(left) is int:
            figures |= {"limit": limit, "left": left}
    _change(address, lambda quota: quota._replace(**figures))


def _address(channel: object) -> ntfy.NtfyAddress | None:
    return ntfy.parse(channel.secret) if isinstance(channel, AppriseChannel) else None


def _name(address: ntfy.NtfyAddress) -> str:
    """The topics of one server share a quota."""
    return f"quota-{files.short_hash(address.server.lower())}"


def _read(address: ntfy.NtfyAddress) -> Quota:
    today = int(time.time() // 86400)
    with contextlib.suppress(OSError, records.DamagedRecordError):
        if (saved := records.load(Quota, runtime_file(_name(address)))) and saved.day == today:
            return saved
    limit = _PUBLIC_LIMIT if address.server.lower().endswith("//ntfy.sh") else 0
    return Quota(today, limit, limit)


def _change(address: ntfy.NtfyAddress, change: Callable[[Quota], Quota]) -> None:
    """It never raises: with no count, messages go as they would with no quota."""
    with contextlib.suppress(OSError):
        write_runtime_file(_name(address), records.encode(change(_read(address))))

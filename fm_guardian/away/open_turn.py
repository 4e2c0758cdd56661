"""A digest whose turn has not ended yet. It counts as delivered only once that turn has not failed.

Its items leave the buffer when the agent takes it, and wait in a file of their own. If the turn fails, they
go back to the front of the buffer.
"""

import contextlib
import itertools
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource
from fm_guardian.away import buffer, retype_limit
from fm_guardian.away.retype_limit import TypedDigest
from fm_guardian.home.away import BUFFER, TURN_ITEMS
from fm_guardian.home.layout import Home
from fm_guardian.host import files, records
from fm_guardian.settings import Settings

RECORD = ".fm-guardian-away-turn"
_RECORDS_LAG = 5  # seconds in which an agent's files may still show the turn before


class OpenTurn(NamedTuple):
    typed: TypedDigest
    session: str  # the fingerprint of the agent that took it
    taken_at: float
    oldest_since: float  # of its items
    stop_before: str = ""  # the `stop_id` of the limit that it was typed after


class TurnOutcome(Enum):
    RUNNING = auto()  # or we cannot tell yet
    WORKED = auto()
    FAILED = auto()


def judge(turn: OpenTurn, status: AgentStatus | None, now: float, settings: Settings) -> TurnOutcome:
    """`status` is that of the live agent that took the digest, or None for a program we do not know. Pure."""
    if status is None:
        return TurnOutcome.WORKED
    if status.in_turn or status.state in (AgentState.ASKING, AgentState.STALLED):
        return TurnOutcome.RUNNING
    from_records = status.source in (EvidenceSource.TRANSCRIPT, EvidenceSource.PID_FILE)
    waited = abs(now - turn.taken_at)
    if status.failed:
        is_new = status.stop_id != turn.stop_before
        return TurnOutcome.FAILED if is_new or waited >= _RECORDS_LAG else TurnOutcome.RUNNING
    if from_records:
        has_ended = status.since >= turn.typed.at or waited >= _RECORDS_LAG
    else:  # a screen can look idle for a moment before the turn shows
        has_ended = waited >= 2 * settings.confirm_wait
    return TurnOutcome.WORKED if has_ended else TurnOutcome.RUNNING


def read(home: Home) -> OpenTurn | None:
    return records.load(OpenTurn, home.file(RECORD))


def begin(home: Home, turn: OpenTurn) -> None:
    """Move the digest's items out of the buffer. After a crash, the same call completes it."""
    if buffer.content_id(home, turn.typed.end) == turn.typed.content:
        files.write(home.file(TURN_ITEMS), buffer.chunks(home, 0, turn.typed.end))
        records.save(home.file(RECORD), turn)
        buffer.remove_through(home, turn.typed.end, turn.typed.at)
    retype_limit.clear(home)


def put_back(home: Home, turn: OpenTurn) -> None:
    """Return the items to the front of the buffer. The failed turn counts towards the retype limit."""
    if buffer.content_id(home, turn.typed.end) != turn.typed.content and files.mtime(home.file(TURN_ITEMS)):
        with open(files.open_regular(home.file(TURN_ITEMS))[0], "rb") as items:
            rest = buffer.chunks(home, 0, buffer.size(home))
            files.write(home.file(BUFFER), itertools.chain(items, rest))
    buffer.set_since(home, turn.oldest_since)
    failed = turn.typed._replace(entered=True, turn_failed=True)
    retype_limit.write(home, failed)
    if failed.tries >= retype_limit.MOST_TRIES:
        retype_limit.cap(home, failed)
    end(home)


def count(home: Home) -> int:
    """How many items the open turn's digest stands for."""
    with contextlib.suppress(OSError), open(files.open_regular(home.file(TURN_ITEMS))[0], "rb") as items:
        return sum(1 for line in items if line.strip())
    return 0


def end(home: Home) -> None:
    files.remove(home.file(RECORD))
    files.remove(home.file(TURN_ITEMS))

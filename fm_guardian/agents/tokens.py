"""Counts agents' tokens from their own records, each reply once, reading only what is new.

A reply belongs to the agent that had the conversation open at its time. So the history that a resume opens
or a fork copies is never counted again.
"""

import os
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fm_guardian.agents import opencode_records, own_records, transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.program import TokenRules
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.transcripts import MALFORMED, Usage
from fm_guardian.host import proc
from fm_guardian.host.deadline import read_in
from fm_guardian.store.tokens import MINUTE, Counts, Cursor, Ledger, Owner, Tokens

_OWNERS_KEPT, _REPLIES_KEPT = 8, 64
_ALWAYS_READ = 32 << 10  # bytes of a file, even past the deadline, so that one backlog holds up no other
_SEARCH_SLACK = 60  # seconds
_MOST = 10**10  # of one kind in one reply; more is a damaged record


class _Advance(NamedTuple):
    ledger: Ledger
    counts: Counts
    is_done: bool


def key_of(agent: Agent) -> str:
    """That of its conversation's ledger. Empty if its tokens cannot be known."""
    is_readable = program_of(agent.harness).tokens and not agent.is_series
    key = (agent.transcript or agent.conversation) if is_readable else ""
    return key.encode(errors="backslashreplace").decode()  # the store takes only UTF-8


class Tally:
    """Counts on from stored ledgers for `seconds`. It waits `patience` longer for a read that hangs."""

    def __init__(self, ledgers: Iterable[Ledger], seconds: float, patience: float) -> None:
        self.ledgers = {each.key: each for each in ledgers}
        self.changed: dict[str, Ledger] = {}
        self.counts: Counts = {}
        self.behind: set[str] = set()  # the fingerprints of the agents for which the time ran out
        self.unread: set[str] = set()  # and of those with a record that could not be read
        self._deadline, self._patience = time.monotonic() + seconds, patience
        self._advanced: set[str] = set()

    def count(self, agent: Agent) -> None:
        """Its earlier conversations come first: where they end, a fork's own replies begin."""
        latest = max((each.latest for each in self.catch_up(agent.fingerprint)), default=0)
        if not (key := key_of(agent)) or agent.fingerprint in self.behind:
            return
        ledger = self.ledgers.get(key) or _new_ledger(key, agent)
        if ledger.path and _takes_over(agent, ledger):
            since = max(agent.started_at, latest, ledger.latest, *(each.since for each in ledger.owners))
            owners = (*ledger.owners, Owner(agent.fingerprint, since))[-_OWNERS_KEPT:]
            self.ledgers[key] = self.changed[key] = ledger._replace(owners=owners)
            self._advance(self.ledgers[key])

    def catch_up(self, fingerprint: str) -> list[Ledger]:
        """Count the conversations that this agent was the last to have open, and return them."""
        own = [each for each in self.ledgers.values() if each.owners[-1].fingerprint == fingerprint]
        for each in own:
            if each.key not in self._advanced:
                self._advance(each)
        return [self.ledgers[each.key] for each in own]

    def close(self, fingerprint: str, at: float) -> None:
        """The agent has ended. Later replies in its conversations are somebody else's."""
        for key, each in self.ledgers.items():
            *earlier, last = each.owners
            if last.fingerprint == fingerprint and not last.until:
                owners = (*earlier, last._replace(until=at))
                self.ledgers[key] = self.changed[key] = each._replace(owners=owners)

    def _advance(self, ledger: Ledger) -> None:
        self._advanced.add(ledger.key)
        owners = {each.fingerprint for each in ledger.owners}
        folder, deadline = ledger.config_dir or os.path.dirname(ledger.path), self._deadline
        if time.monotonic() > deadline + self._patience:
            self.behind |= owners
            return
        timeout = max(0, deadline - time.monotonic()) + self._patience
        try:
            new, counts, is_done = read_in(
                folder, lambda: _advanced(ledger, deadline), "tokens", timeout=timeout
            )
        except (OSError, *MALFORMED):
            self.unread |= owners
            return
        if new.cursors != ledger.cursors:
            self.ledgers[new.key] = self.changed[new.key] = new
        _merge(self.counts, counts)
        if not is_done:
            self.behind |= owners


def _new_ledger(key: str, agent: Agent) -> Ledger:
    try:
        path = agent.transcript or opencode_records.database_in(own_records.open_files(agent))
    except OSError:  # it has ended
        path = ""
    return Ledger(key, agent.harness, agent.config_dir, agent.conversation, path, (), {})


def _takes_over(agent: Agent, ledger: Ledger) -> bool:
    """Of two agents that have one conversation open, the later has its tokens."""
    if not ledger.owners:
        return True
    last = ledger.owners[-1]
    if last.fingerprint == agent.fingerprint:
        return False
    is_left = proc.has_ended(last.fingerprint) and not proc.has_ended(agent.fingerprint)
    return is_left or agent.started_at > last.since


def _advanced(ledger: Ledger, deadline: float) -> _Advance:
    """It changes nothing, so a read that is given up leaves no half count."""
    rules, now = program_of(ledger.harness).tokens, time.time()
    assert rules
    cursors, counts, is_done = dict(ledger.cursors), Counts(), True
    seen = dict.fromkeys(ledger.recent)
    since = max(ledger.searched_at, ledger.owners[0].since) - _SEARCH_SLACK
    subagents = rules.subagents(ledger.config_dir, ledger.path, ledger.conversation, since)
    for path in dict.fromkeys([ledger.path, *cursors, *subagents]):
        try:
            info = os.stat(path)
        except FileNotFoundError:  # not yet written, or deleted
            continue
        cursor = cursors.get(path, Cursor())
        if cursor.inode != info.st_ino or cursor.offset > info.st_size:
            cursor = cursor._replace(inode=info.st_ino, offset=0)
        least, offset, own = cursor.offset + _ALWAYS_READ, cursor.offset, Counts()
        for usage, offset in _new_usage(rules, ledger, path, cursor, info.st_size):
            if usage:
                usage = usage._replace(reply=str(usage.reply or usage.at), at=min(usage.at, time.time()))
                if path == ledger.path:
                    seen[usage.reply] = None
                cursor = _add(own, ledger.owners, cursor, usage)
                if path != ledger.path and usage.reply in seen:  # it and all before it are copied history
                    own.clear()
            if least < offset < info.st_size and time.monotonic() > deadline:
                is_done = False
                break
        cursors[path] = cursor._replace(offset=offset)
        _merge(counts, own)
    recent = tuple(seen)[-_REPLIES_KEPT:]
    return _Advance(ledger._replace(cursors=cursors, searched_at=now, recent=recent), counts, is_done)


def _merge(counts: Counts, more: Counts) -> None:
    for key, tokens in more.items():
        counts[key] = tokens.plus(counts.get(key, Tokens()))


def _new_usage(
    rules: TokenRules, ledger: Ledger, path: str, cursor: Cursor, size: int
) -> Iterator[tuple[Usage | None, int]]:
    """What each new record gives, with the offset of its end."""
    if rules.since:
        after = max(cursor.latest, ledger.owners[0].since)
        yield from ((each, 0) for each in rules.since(path, ledger.conversation, after))
    elif rules.read and size > cursor.offset:
        for line, offset in transcripts.lines_from(path, cursor.offset):
            try:
                usage = rules.read(transcripts.parse(line)) if rules.mark in line else None
            except MALFORMED:
                usage = None
            yield usage, offset


def _add(counts: Counts, owners: tuple[Owner, ...], cursor: Cursor, usage: Usage) -> Cursor:
    """A reply that is recorded again adds only what has grown. One older than the last adds nothing."""
    reply, at, *given = usage
    is_sound = all(type(each) is int and each < _MOST for each in given) and any(given)
    if not is_sound or (reply != cursor.reply and at < cursor.latest):
        return cursor
    before = cursor.counted if reply == cursor.reply else Tokens()
    added = Tokens(*(max(0, new - old) for new, old in zip(given, before, strict=True)))
    owner = next((each for each in reversed(owners) if each.since < at), None)
    if owner and at <= (owner.until or at):
        _merge(counts, {(owner.fingerprint, int(at - at % MINUTE)): added})
    return Cursor(cursor.inode, cursor.offset, at, reply, before.plus(added))

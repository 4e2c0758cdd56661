"""Each agent's tokens in a report's period: what the monitor has stored, and what was recorded since."""

from collections.abc import Sequence

from fm_guardian.agents.registry import program_of
from fm_guardian.agents.tokens import Tally, key_of
from fm_guardian.observe import watched
from fm_guardian.operate.agent_history import AgentHistory, TokenUse
from fm_guardian.store import tokens
from fm_guardian.store.agent_rows import AgentRow, AgentSpell
from fm_guardian.store.database import Database
from fm_guardian.store.tokens import MINUTE, Tokens

_CATCH_UP, _PATIENCE = 0.2, 0.3  # seconds


class StoredTokens:
    """It reads the store as it is made, and the transcripts later, so that they hold no lock on it."""

    def __init__(
        self, db: Database, rows: Sequence[AgentRow], spells: Sequence[AgentSpell], start: float
    ) -> None:
        self._agents, self._start = [each.agent for each in watched.from_rows(rows).values()], start
        self._worked = {each.fingerprint for each in spells if each.state == "working"}
        db.execute("BEGIN")  # the counts must be those of these cursors
        with db:
            self._sums = tokens.since(db, start)
            self._ledgers = tokens.ledgers(
                db, {each.fingerprint for each in spells}, map(key_of, self._agents)
            )

    def added_to(self, histories: Sequence[AgentHistory]) -> list[AgentHistory]:
        """It stores nothing."""
        tally, sums = Tally(self._ledgers, _CATCH_UP, _PATIENCE), dict(self._sums)
        for agent in sorted(self._agents, key=lambda each: each.started_at):
            tally.count(agent)
        for each in self._ledgers:
            tally.catch_up(each.owners[-1].fingerprint)
        for (fingerprint, minute), added in tally.counts.items():
            if minute > self._start - MINUTE:
                sums[fingerprint] = added.plus(sums.get(fingerprint, Tokens()))
        with_usage = (each for each in tally.ledgers.values() if each.latest)
        incomplete = tally.behind | tally.unread
        known = {owner.fingerprint for each in with_usage for owner in each.owners} | sums.keys() | incomplete
        owners = {owner.fingerprint for each in tally.ledgers.values() for owner in each.owners}
        incomplete |= self._worked - known - owners  # their conversations were never proven

        def use_of(history: AgentHistory) -> TokenUse | None:
            rules, total = program_of(history.harness).tokens, Tokens()
            if rules is None or known.isdisjoint(history.fingerprints):
                return None
            for fingerprint in history.fingerprints:
                total = total.plus(sums.get(fingerprint, Tokens()))
            written = total.cache_write if rules.has_cache_writes else None
            return TokenUse(*total[:3], written, incomplete.isdisjoint(history.fingerprints))

        return [each._replace(tokens=use_of(each)) for each in histories]

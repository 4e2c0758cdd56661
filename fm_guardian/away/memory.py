"""What triage has already dealt with. It is saved with the items that it gave rise to, in one step."""

import json
from typing import NamedTuple

from fm_guardian.away import buffer
from fm_guardian.home.layout import Home
from fm_guardian.home.status import Cursor
from fm_guardian.host import files
from fm_guardian.host.text import printable

MEMORY = ".fm-guardian-away-memory"
BY_ROW, BY_LOG = -1, 1
_FILE_LIMIT = 256 << 20
_MOST_UNPAIRED = 20_000
_MOST_ONCE = 1000


class Log(NamedTuple):
    cursor: Cursor = Cursor()
    early: str = ""  # the digest of a last line that was judged before its newline came
    problem: str = ""


class Memory:
    def __init__(self, home: Home) -> None:
        """A damaged file is forgotten, which costs repeats only."""
        self._home = home
        self.logs: dict[str, Log] = {}
        self.rows: list[str] = []  # buffered, but perhaps not yet acknowledged
        self.once: list[str] = []
        self.owed: list[str] = []  # items that the buffer may not have yet
        self._unpaired: dict[str, int] = {}
        self._owed_at: int | None = None
        try:
            stored = json.loads(files.read_text(home.file(MEMORY), _FILE_LIMIT))
            self.owed = [printable(item, buffer.ITEM_LIMIT) for item in stored["owed"]]
            self._owed_at = int(stored["owed_at"]) if self.owed else None
            self.rows, self.once = list(map(str, stored["rows"])), list(map(str, stored["once"]))
            self._unpaired = {key: int(number) for key, number in stored["unpaired"].items()}
            self.logs = {
                task: Log(Cursor._make(map(int, cursor)), str(early), str(problem))
                for task, (cursor, early, problem) in stored["logs"].items()
            }
        except (ValueError, LookupError, TypeError, AttributeError):
            pass

    def escalate(self, item: str) -> None:
        self.owed.append(printable(item, buffer.ITEM_LIMIT))

    def escalate_once(self, item: str) -> None:
        if (tag := files.short_hash(item)) not in self.once:
            self.once = [*self.once[-_MOST_ONCE:], tag]
            self.escalate(item)

    def is_first_sight(self, name: str, line: str, source: int) -> bool:
        """A plain home's line comes twice, in its log and in a row. Each sight cancels one of the other."""
        key = files.short_hash(f"{printable(name)}: {printable(line)}")
        before = self._unpaired.pop(key, 0)
        if before + source:
            self._unpaired[key] = before + source
        if len(self._unpaired) > _MOST_UNPAIRED:
            del self._unpaired[next(iter(self._unpaired))]
        return before * source >= 0

    def commit(self) -> None:
        """Save, and move what is owed into the buffer. After a crash, the same call completes it."""
        if self.owed:
            if self._owed_at is None:
                self._owed_at = buffer.size(self._home)
            self.save()
            buffer.put(self._home, self.owed, self._owed_at)
            self.owed, self._owed_at = [], None
        self.save()

    def save(self) -> None:
        stored = {
            "version": 1,
            "logs": self.logs,
            "rows": self.rows,
            "once": self.once,
            "unpaired": self._unpaired,
            "owed": self.owed,
            "owed_at": buffer.size(self._home) if self._owed_at is None else self._owed_at,
        }
        files.write(self._home.file(MEMORY), json.dumps(stored, separators=(",", ":")) + "\n")

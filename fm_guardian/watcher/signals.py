"""Status lines and turn ends."""

import os
import time

from fm_guardian.errors import cause_of
from fm_guardian.home import meta, queue, status
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.watcher.memory import Memory, Record
from fm_guardian.watcher.stale import stance_of

STATUS, TURN = ".status", ".turn-ended"

Signature = tuple[int, ...]


def signature(path: str) -> Signature:
    """Changes when the file does. Empty if there is none."""
    try:
        info = os.stat(path)
    except FileNotFoundError:
        return ()
    except OSError as error:
        return (0, error.errno or 0)
    return (info.st_mtime_ns, info.st_ctime_ns, info.st_ino, info.st_size)


def last_status(record: Record) -> str:
    return f"last status: {record.standing}" if record.standing else "no status yet"


class Signals:
    def __init__(self, settings: Settings, home: Home, memory: Memory) -> None:
        self._settings, self._home, self._memory = settings, home, memory
        self._seen: dict[str, tuple[Signature, Signature]] = {}
        self._deleted: set[str] = set()
        self._unfinished: dict[str, tuple[str, float]] = {}  # the text, and when it is judged anyway
        self._saving: dict[str, float] = {}  # until when an emptied log may get its lines back
        self._covered: dict[str, float] = {}  # until when a late report stands for further turn ends
        self.silent: dict[str, float] = {}  # when a turn that has no report yet ended
        self.busy_at: dict[str, float] = {}  # when the task's pane was last seen, if it was busy then

    def has_changed(self, task_id: str) -> bool:
        return self._signatures(task_id) != self._seen.get(task_id, ((), ()))

    def log_deleted(self, task_id: str) -> None:
        """The next log of this name is news, even if it says the same."""
        self._deleted.add(task_id)

    def timers(self) -> list[tuple[float, str]]:
        """When each task must be looked at again, though its files stay as they are."""
        grace = self._settings.signal_grace
        due = {task_id: at + grace for task_id, at in self.silent.items()}
        # A report that lacks only its newline is heard out before its turn is called silent.
        for task_id, (_, at) in self._unfinished.items():
            due[task_id] = at
        return [(at, task_id) for task_id, at in (due | self._saving).items()]

    def retire(self, keep: set[str]) -> None:
        for table in (self._seen, self._unfinished, self._saving, self._covered, self.silent, self.busy_at):
            for task_id in table.keys() - keep:
                del table[task_id]
        self._deleted &= keep

    def look(self, task_id: str) -> bool:
        """Judge what is new. True if there is more. An OSError is about writing, and nothing has moved."""
        # Taken before the read, so that a write during it is a change, and a turn's lines precede its end.
        log, turn = signatures = self._signatures(task_id)
        if self._may_be_mid_save(task_id, log):
            return False
        if not log:
            self.log_deleted(task_id)
        more = self._read_log(task_id)
        self._saving.pop(task_id, None)
        if not more:
            # A log that was only opened, or whose line is only begun, has said nothing yet.
            written = log[0] if log and log[-1] and task_id not in self._unfinished else 0
            self._judge_turn(task_id, turn[0] if turn else 0, written)
            self._seen[task_id] = signatures
        return more

    def rescue(self, task_id: str) -> None:
        """The last net, which trusts no cursor: a relevant last line that was never queued."""
        line, record = status.last_line(self._home, task_id), self._memory.of(task_id)
        if self.has_changed(task_id) or task_id in self._unfinished:
            return  # `look` is about to judge it
        if status.is_relevant(line, self._settings) and files.short_hash(line) != record.reported:
            record = self._heard(record, line)._replace(reported=files.short_hash(line))
            self._memory.update(task_id, record, [_row(task_id + STATUS, line)])

    def _signatures(self, task_id: str) -> tuple[Signature, Signature]:
        turn = signature(self._home.file(task_id + TURN))
        return signature(self._home.file(task_id + STATUS)), turn

    def _may_be_mid_save(self, task_id: str, log: Signature) -> bool:
        """An editor empties the log, or moves it away, a moment before it writes the old lines back."""
        hollow = not log or log[-1] == 0
        if not hollow or task_id in self._deleted or not self._memory.of(task_id).cursor.offset:
            return False
        return time.monotonic() < self._saving.setdefault(task_id, time.monotonic() + status.SAVE_WAIT)

    def _read_log(self, task_id: str) -> bool:
        record, name = self._memory.of(task_id), task_id + STATUS
        if task_id in self._deleted:
            record = Record(spoke=record.spoke, turn=record.turn, episode=record.episode, blind=record.blind)
        try:
            reading = status.read_new(self._home.file(name), record.cursor)
        except OSError as error:
            self._unfinished.pop(task_id, None)
            problem = cause_of(error)
            rows = [_row(name, f"failed: this log cannot be read ({problem})")] * (problem != record.problem)
            self._memory.update(task_id, record._replace(problem=problem), rows)
            self._deleted.discard(task_id)
            return False

        rows = []
        for line in reading.lines:
            repeat = record.early and files.short_hash(line) == record.reported
            if not repeat:
                record = self._heard(record, line)
                if status.is_relevant(line, self._settings):
                    rows.append(_row(name, line))
                    record = record._replace(reported=files.short_hash(line))
            if record.early:
                record = record._replace(early=False)
        tail = reading.unfinished
        if record.early and not tail and not reading.more:  # the log was emptied
            record = record._replace(early=False)
        if ripe := self._is_ripe(
            task_id, "" if record.early and files.short_hash(tail) == record.reported else tail
        ):
            record = self._heard(record, tail)
            if status.is_relevant(tail, self._settings):
                rows.append(_row(name, tail))
                record = record._replace(reported=files.short_hash(tail), early=True)
        self._memory.update(task_id, record._replace(cursor=reading.cursor, problem=""), rows)
        self._deleted.discard(task_id)
        if ripe:
            del self._unfinished[task_id]
        return reading.more

    def _is_ripe(self, task_id: str, tail: str) -> bool:
        """A writer may never add the newline. Its line is judged once it has stopped growing."""
        if not tail:
            self._unfinished.pop(task_id, None)
        elif self._unfinished.get(task_id, ("", 0))[0] != tail:
            self._unfinished[task_id] = (tail, time.monotonic() + status.UNFINISHED_WAIT)
        return bool(tail) and time.monotonic() >= self._unfinished[task_id][1]

    def _heard(self, record: Record, line: str) -> Record:
        if stance := stance_of(line, self._settings):
            return record._replace(standing=printable(line, 200), stance=stance, spoke=stance != "working")
        return record

    def _judge_turn(self, task_id: str, ended: int, written: int) -> None:
        record, now, grace = self._memory.of(task_id), time.monotonic(), self._settings.signal_grace
        if ended in (0, record.turn):
            self.silent.pop(task_id, None)
            return
        rows, since = [], self.silent.get(task_id, now)
        if record.spoke or written > ended:
            if record.spoke and task_id in self.silent:  # a late report, or that of the next, quick turn
                self._covered[task_id] = now + grace
        elif record.stance == "paused" or now < self._covered.pop(task_id, 0) or self._is_mate(task_id):
            pass
        elif now < since + grace or task_id in self._unfinished:
            self.silent[task_id] = since
            return
        elif self.busy_at.get(task_id, 0) <= since:  # else a new turn has begun, and the pane is watched
            rows = [_row(task_id + TURN, f"the turn ended with nothing reported ({last_status(record)})")]
        record = record._replace(turn=ended, spoke=False)
        self._memory.update(task_id, record._replace(told=record.progress if rows else ""), rows)
        self.silent.pop(task_id, None)

    def _is_mate(self, task_id: str) -> bool:
        """A secondmate ends a turn whenever it has nothing to do."""
        task = meta.read_task(self._home, task_id)
        return bool(task and task.is_secondmate)


def _row(name: str, text: str) -> queue.Row:
    return "signal", queue.own_key(printable(name)), f"signal: {printable(name)}: {printable(text)}"

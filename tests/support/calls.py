"""Records of tool calls and of usage: the real agents' own, and new ones in Claude Code's form."""

import contextlib
import json
import sqlite3
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "agents/samples/calls"


def record(kind, message, at=None):
    stamp = datetime.fromtimestamp(at or time.time(), UTC).isoformat()
    common = {"type": kind, "uuid": str(uuid.uuid4()), "sessionId": "s", "timestamp": stamp}
    return json.dumps(common | {"message": message}) + "\n"


def prompt():
    return record("user", {"content": "Try again"})


def call(tool="Bash", **given):
    block = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": given or {"command": "make test"}}
    return record("assistant", {"content": [block], "stop_reason": "tool_use"})


def result(said="Exit code 2\n1 failed", *, failed=True, at=None):
    return record("user", {"content": [{"type": "tool_result", "content": said, "is_error": failed}]}, at)


def failures(count):
    return "".join(call() + result() for _ in range(count))


def reply(output=10, *, at=None, id=None, text="Done"):
    usage = {"input_tokens": 100, "output_tokens": output}
    usage |= {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 50}
    message = {"id": id or uuid.uuid4().hex, "content": [{"type": "text", "text": text}], "usage": usage}
    return record("assistant", message | {"stop_reason": "end_turn"}, at)


def append(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        file.write(text)


def bytes_read(pid="self", thread="*"):
    """By its own threads. The figure of the whole process also has that of its children."""
    return sum(int(each.read_text().split()[1]) for each in Path(f"/proc/{pid}/task").glob(f"{thread}/io"))


def opencode_database(folder):
    """The saved rows as a database. Returns its path, and the session."""
    path, rows = f"{folder}/opencode.db", (SAMPLES / "opencode-rows.jsonl").read_text().splitlines()
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE session (id, parent_id)")
        db.execute("CREATE TABLE message (id, session_id, time_created, time_updated, data)")
        db.execute("CREATE TABLE part (id, message_id, session_id, time_created, time_updated, data)")
        for table, *values, data in map(json.loads, rows):
            db.execute(f"INSERT INTO {table} VALUES (?{', ?' * len(values)})", [*values, json.dumps(data)])
    return path, json.loads(rows[0])[2]

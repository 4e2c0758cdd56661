"""One-time conversions of what earlier releases stored. Only here are stored words read as data."""

import json
import re
import sqlite3
from collections.abc import Callable
from typing import Any

from fm_guardian.host import clock

Step = str | Callable[[sqlite3.Connection], None]  # an SQL statement, or a function of the connection

_AGENT_KIND = r"(agent-(?:stop|end|limit|idle|restored))-(.*)/([^/]*)/([^/]*)"
_OUTCOME_BY_ENDING = {
    "; it has since been quit": "closed",
    "; it did not come back, and was forgotten": "forgotten",
    "; it did not come back within a day": "given-up",
    "; it is no longer watched": "unwatched",
    "; then it ended": "superseded",
    "; then it was only reopened": "reopened",
    "; it was not repaired, but has left the fleet": "unguarded",
}
_SHARED_CAUSE_BY_WORDS = {
    "the tmux server died": "tmux",
    "the machine went down": "reboot",
    "the disk is full": "disk-full",
}


def _add_awake_times(db: sqlite3.Connection) -> None:
    """Only wall times were stored, so this assumes that the clock has not moved since."""
    now = clock.now()
    values = {"offset": now.awake - now.wall, "boot": now.boot}
    db.execute(
        "UPDATE incidents SET opened_awake = opened + :offset, opened_boot = :boot,"
        " closed_awake = coalesce(closed + :offset, 0), closed_boot = :boot",
        values,
    )
    db.execute("UPDATE deliveries SET awake = at + :offset, boot = :boot", values)


def _split_incidents_into_fields(db: sqlite3.Connection) -> None:
    for row in db.execute("SELECT id, kind, cause, origin, closed FROM incidents").fetchall():
        if all(isinstance(text, str) for text in row[1:4]):  # a damaged row is set aside when it is read
            fields = _fields_of(*row[1:])
            columns = ", ".join(f"{column} = :{column}" for column in fields)
            db.execute(f"UPDATE incidents SET {columns} WHERE id = :id", fields | {"id": row[0]})


def _fields_of(kind: str, cause: str, origin: str, closed: object) -> dict[str, Any]:
    if kind == "summary":
        title, _, body = cause.partition("\n")
        return {"headline": title, "cause": body, "outcome": "recovered"}
    fields = {"shared_cause": _SHARED_CAUSE_BY_WORDS.get(origin.removeprefix("restored after "), "")}
    outcome = "recovered"
    if about := re.fullmatch(_AGENT_KIND, kind):
        family, name, tag, stop = about.groups()
        agent: dict[str, object] = {"tag": tag, "stop": stop, "name": name}
        if named := re.fullmatch(rf"({re.escape(name)}|.*?)(?: \((\S+)( session)?\))?: (.*)", cause):
            agent |= {"name": named[1], "harness": named[2] or "", "is_session": bool(named[3])}
            cause = named[4]
        fields |= {"kind": family, "stop_key": f"{tag}/{stop}", "agent": json.dumps(agent)}
        outcome = "restored" if family == "agent-restored" else "went-on"
    elif "No space left on device" in cause:
        fields["shared_cause"] = "disk-full"
    if closed is not None:
        ending = next(filter(cause.endswith, _OUTCOME_BY_ENDING), "")
        fields["outcome"], cause = _OUTCOME_BY_ENDING.get(ending, outcome), cause.removesuffix(ending)
    return fields | {"cause": cause, "headline": re.split(r'[;.] |: "| \(', cause)[0]}


TO_VERSION_3: list[Step] = [
    _add_awake_times,
    _split_incidents_into_fields,
    # The agent of an event was the start of its detail: `NAME: …` or `agent=NAME …`.
    "UPDATE events SET agent = substr(detail, 1, instr(detail, ': ') - 1)"
    " WHERE action IN ('continued', 'continue-failed') AND instr(detail, ': ')",
    "UPDATE events SET agent = substr(detail, 7, instr(detail || ' ', ' ') - 7)"
    " WHERE action LIKE 'restore%' AND detail LIKE 'agent=%'",
]

"""One-time conversions of what earlier releases stored. Only here are stored words read as data."""

import contextlib
import json
import re
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

from fm_guardian.host import clock, records

Step = str | Callable[[sqlite3.Connection], None]  # an SQL statement, or a function of the connection

_AGENT_KIND = r"(agent-(?:stop|end|limit|idle|restored))-(.*)/([^/]*)/([^/]*)"
_PHASE_BY_OUTCOME = {"pending": "opening", "started": "starting", "stuck": "stuck"}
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


def _gather_lives(db: sqlite3.Connection) -> None:
    """Move what four tables held about each agent into its own row, as a `monitor.life.Life`."""
    offset = clock.now().awake - clock.now().wall
    tries = [
        each | {"awake": each["at"] + offset} for each in _bodies(db, "restores") if _is_time(each.get("at"))
    ]
    plans = {
        each["row"]: each
        for each in _bodies(db, "restore_plans", "fingerprint")
        if each.get("reason") != "program-upgraded"
    }
    typed = {each["row"]: each for each in _bodies(db, "continuations", "subject")}
    owed = dict(map(tuple, db.execute("SELECT conversation, text FROM continuation_requests")))
    for agent in _bodies(db, "agents"):
        row = agent.pop("row")
        with contextlib.suppress(
            KeyError, TypeError, ValueError
        ):  # a damaged record leaves it with a fresh life
            subject = agent["conversation"] or agent["fingerprint"]
            life = _restoring_of(agent, tries) | {"plan": plans.get(agent["fingerprint"])}
            life["continuation"] = _continuation_of(typed.get(subject), owed.get(subject), life["origin"])
            owner = (
                None if agent["state"] in ("working", "idle") else ["person"]
            )  # until a monitor has looked
            body = json.dumps(agent | {"plan": life["plan"], "next": owner, "life": json.dumps(life)})
            db.execute("UPDATE agents SET body = ? WHERE rowid = ?", (body, row))


def _restoring_of(agent: dict[str, Any], tries: list[dict[str, Any]]) -> dict[str, Any]:
    key = agent["fingerprint"]
    own = [each for each in tries if each["fingerprint"] == key]
    back = [
        each for each in tries if each.get("successor") == key and each["outcome"] in ("restored", "reopened")
    ]
    attempt, origin = own[-1] if own else None, back[-1] if back else None
    phase = (
        _PHASE_BY_OUTCOME.get(attempt["outcome"] if attempt else "", "down") if agent["ended"] else "running"
    )
    return {
        "phase": phase,
        "stop": _stop_of(agent),
        "attempt": attempt,
        "strangers": [
            each["successor"] for each in own if each["outcome"] == "refused" and each["successor"]
        ],
        "origin": origin,
        "doubt": origin.get("doubt", "") if origin else "",
    }


def _stop_of(agent: dict[str, Any]) -> list[object]:
    """Its id is part of the key of an open incident, which must stay the same."""
    stop_id = json.loads(agent["details"])["status"]["stop_id"] or str(int(agent["since"]))
    return [stop_id, clock.now().at_wall(agent["since"]), agent["cause"] or agent["state"]]


def _continuation_of(
    old: dict[str, Any] | None, owed: str | None, origin: dict[str, Any] | None
) -> dict[str, Any]:
    new: dict[str, Any] = {} if owed is None else {"debt": "owed", "message": owed}
    if origin and origin["turn_cut"]:
        new["cuts"] = origin.get("continued_before", 0) + 1
    if old is None:
        return new
    is_answered, typed = old["phase"] != "waiting", clock.now().at_wall(old["typed_at"])
    if old["phase"] == "typing":
        new |= {"text": old["text"]} | ({} if old["stop"] else {"debt": "typed"})
    return new | {
        "failure": old["stop"],
        "tries": max(0, old["tries"] - is_answered),  # it now counts only those that have failed
        "is_answered": is_answered,
        "menu_keys": old["menu_keys"],
        "typed": typed if old["typed_at"] else None,
    }


def _bodies(db: sqlite3.Connection, table: str, key: str = "rowid") -> Iterator[dict[str, Any]]:
    """Each row's JSON record, oldest first, with its key as `row`."""
    for row, body in db.execute(f"SELECT {key}, body FROM {table} ORDER BY rowid").fetchall():
        with contextlib.suppress(records.DamagedRecordError):
            yield records.parse_object(body) | {"row": row}


def _is_time(value: object) -> bool:
    return isinstance(value, int | float)


def _split_events_into_fields(db: sqlite3.Connection) -> None:
    """An event's detail was `NAME: …` for a continuation, and otherwise `key=value` pairs."""
    for row_id, action, detail in db.execute(
        "SELECT id, action, CAST(detail AS TEXT) FROM events"
    ).fetchall():
        if action in ("continued", "continue-failed"):
            agent, _, words = detail.partition(": ")
        else:
            agent = named[1] if (named := re.match(r"agent=(.*?) [a-z]+=", detail)) else ""
            words = re.sub(r"(^| )reason=[a-z-]+(?= |$)| (command|conversation)=.*", "", detail)
            words = re.sub(r"(^| )(?:detail|note)=", r"\1", words)
            words = re.sub(r"(^| )([a-z]+)=", r"\1\2 ", words).strip()
        db.execute("UPDATE events SET agent = ?, words = ? WHERE id = ?", (agent, words, row_id))


TO_VERSION_3: list[Step] = [
    # A request to restore lasts only while its command waits.
    """DELETE FROM restores WHERE instr(body, '"outcome": "requested"')""",
    _gather_lives,
    "DROP TABLE restore_plans",
    "DROP TABLE continuations",
    "DROP TABLE continuation_requests",
    _add_awake_times,
    _split_incidents_into_fields,
    _split_events_into_fields,
    "UPDATE events SET action = replace(action, 'summary', 'alarm') WHERE action LIKE 'summary-%'",
]

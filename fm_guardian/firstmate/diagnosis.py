"""What `doctor` says of a checkout."""

import json
from collections.abc import Iterator

from fm_guardian.firstmate import features, script
from fm_guardian.home.layout import Home, HomeNote
from fm_guardian.host.run import run

_READY_SCHEMA = "fm-primary-ready.v1"
_UPDATE = "Update fm-guardian, which may be older than this firstmate."


def notes(home: Home, *, supervised: bool | None) -> Iterator[HomeNote]:
    """`supervised` is our own verdict: whether a live session gets its wakes. None for an idle home."""
    found = [feature.description for feature in features.ALL if feature.found_in(home)]
    yield HomeNote(f"has {', '.join(found)}" if found else "has none of the features added after August 2026")
    for name in features.missing_scripts(home):
        yield HomeNote(f"bin/{name} is missing, which stops {features.RELIED_ON[name]}", _UPDATE)
    if supervised is None or not features.READINESS.found_in(home):
        return
    theirs = _can_receive(home)
    if theirs is None:
        yield HomeNote("could not tell what `fm-inbox.sh ready` says", "Run it in that home.")
    elif theirs == supervised:
        yield HomeNote("`fm-inbox.sh ready` agrees with us")
    else:
        said = "can" if theirs else "cannot"
        detail = (
            f"`fm-inbox.sh ready` says that the session {said} get wakes, and we do not; our alarms stand"
        )
        yield HomeNote(detail, "Look at the session's pane.")


def _can_receive(home: Home) -> bool | None:
    result = run(
        [script(home.path, "fm-inbox.sh"), "ready"], timeout=5, env=home.environment(), cwd=home.path
    )
    try:
        reply = json.loads(result.text)
        answer = reply["can_receive"] if result.ok and reply["schema"] == _READY_SCHEMA else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return answer if isinstance(answer, bool) else None

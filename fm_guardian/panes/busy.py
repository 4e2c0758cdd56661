"""Whether a plain screen shows a turn in progress. Cheap: the watcher asks for every pane, at every poll."""

import re

from fm_guardian.panes.profiles import GENERIC, profile_of

_LAST_ROWS = 12
_STATUS_ROWS = 24  # a task list or a tall draft can stand between the status row and the foot
# A composer's floor, or the glyph row of one that has none.
_FLOOR = re.compile(r"\s*[╰╹]?[─━▀]{8}|[❯›](\s|$)")
_WIDEST = 1000


def busy_row(screen: str, harness: str, busy_re: str = "") -> str:
    """The row that says so, or nothing. The same words quoted in the history do not count."""
    rows = [row[:_WIDEST].replace("\xa0", " ") for row in screen.split("\n") if row and not row.isspace()]
    rows = rows[-_STATUS_ROWS:]
    if busy_re:
        return _first(busy_re, rows[-_LAST_ROWS:])
    profile = profile_of(harness)
    floor = next((at for at in reversed(range(len(rows))) if _FLOOR.match(rows[at])), None)
    status = profile.busy_status and _first(rf"^(?:{profile.busy_status})", rows[:floor])
    if floor is None or not (profile.busy_footer or profile.busy_status):
        return status or _first(profile.busy_text, rows[-_LAST_ROWS:])
    footer = rows[floor + 1 :]
    if profile.busy_footer:
        item = rf"(?:^\s?|[·•] |\s\s)(?:{profile.busy_footer})(?:\s*$| [·•]|\s\s)"
        return status or _first(item, footer)
    return status or _first(GENERIC.busy_text, footer)


def _first(pattern: str, rows: list[str]) -> str:
    return next(filter(re.compile(pattern, re.IGNORECASE).search, rows), "")

"""Whether a screen's text shows a turn in progress."""

import re

from fm_guardian.panes.profiles import Profile

_LAST_ROWS = 12
_STATUS_ROWS = 24  # a task list or a tall draft can stand between the status row and the foot
# A composer's floor, or the glyph row of one that has none.
_FLOOR = re.compile(r"\s*[╰╹]?[─━▀]{8}|[❯›»](\s|$)")
_ANY_BUSY_FOOTER = r"esc (twice )?(to )?(interrupt|cancel)|ctrl\+c( to stop|:cancel)|Working(\.\.\.|…)"
_WIDEST = 1000


def busy_row(screen: str, profile: Profile, busy_re: str = "") -> str:
    """The row that says so, or nothing. The same words quoted in the history do not count."""
    rows = [row[:_WIDEST].replace("\xa0", " ") for row in screen.split("\n") if row and not row.isspace()]
    rows = rows[-_STATUS_ROWS:]
    if busy_re:
        return _first(busy_re, rows[-_LAST_ROWS:])
    floor = _floor(rows, profile)
    if status := _status_row(rows[:floor], profile):
        return status
    if floor is None or not (profile.busy_footer or profile.busy_status):
        return _first(profile.busy_text, rows[-_LAST_ROWS:])
    footer = rows[floor + 1 :]
    if profile.busy_footer:
        return _first(rf"(?:^\s?|[·•] |\s\s)(?:{profile.busy_footer})(?:\s*$| [·•]|\s\s)", footer)
    return _first(_ANY_BUSY_FOOTER, footer)


def _floor(rows: list[str], profile: Profile) -> int | None:
    floors = [at for at, row in enumerate(rows) if _FLOOR.match(row)]
    if profile.mode_row:  # an indented rule is part of the user's status line
        floors = [at for at in floors if not rows[at].startswith("  ")] or floors
    return floors[-1] if floors else None


def _status_row(rows: list[str], profile: Profile) -> str:
    if profile.busy_status and (found := _first(rf"^(?:{profile.busy_status})", rows)):
        return found
    if profile.busy_last_entry:
        entries = [row for row in rows if not row.startswith(" ") and not _FLOOR.match(row)]
        return _first(rf"^(?:{profile.busy_last_entry})", entries[-1:])
    return ""


def _first(pattern: str, rows: list[str]) -> str:
    return next(filter(re.compile(pattern, re.IGNORECASE).search, rows), "")

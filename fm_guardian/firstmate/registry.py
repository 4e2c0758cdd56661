"""`data/secondmates.md`: where a secondmate lives, when its record does not say."""

import os
import re
from typing import NamedTuple

from fm_guardian.errors import GuardianError
from fm_guardian.home.layout import Home
from fm_guardian.home.meta import TASK_ID
from fm_guardian.host import files

_LINE_LIMIT = 8192
_PLACE = r"\((?:host: *([^;)]+); *root:[^;)]+; *)?home: *([^;)]+); *scope:"
_ENDING = r"; *projects:[^;)]*; *added +\d{4}-\d\d-\d\d *\)$"


class RegistryEntry(NamedTuple):
    home: str
    host: str  # empty for a local secondmate


def look_up(main: Home, mate_id: str) -> RegistryEntry:
    """Raises GuardianError or OSError, with the cause, unless the id is listed exactly once."""
    path = _path(main)
    if os.path.islink(path):
        raise GuardianError(f"{path} is a link, which firstmate does not follow")
    listed = [line for listed_id, line in _lines(main) if listed_id == mate_id]
    if len(listed) != 1:
        raise GuardianError(f"{path} {'lists it more than once' if listed else 'does not list it'}")
    # The summary is free text and may look like a place, so the last one counts.
    places = re.findall(_PLACE, listed[0])
    if not places or not re.search(_ENDING, listed[0]):
        raise GuardianError(f"its line in {path} is malformed")
    host, home = places[-1]
    return RegistryEntry(home.strip(), host.strip())


def listed_ids(main: Home) -> list[str]:
    return list(dict.fromkeys(mate_id for mate_id, _ in _lines(main) if TASK_ID.fullmatch(mate_id)))


def _path(main: Home) -> str:
    return f"{main.path}/data/secondmates.md"


def _lines(main: Home) -> list[tuple[str, str]]:
    """Each line that lists a secondmate, with its id."""
    lines = [line.strip() for line in files.read_text(_path(main)).split("\n") if len(line) < _LINE_LIMIT]
    return [(found[1], line) for line in lines if (found := re.match(r"-\s+(\S+)\s+-(\s|$)", line))]

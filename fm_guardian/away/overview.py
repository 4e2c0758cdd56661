"""`away status`. It writes nothing."""

import itertools
import os
import time
from typing import Literal, NamedTuple

from fm_guardian.away import buffer, cap, diagnosis
from fm_guardian.home import away
from fm_guardian.home.layout import AWAY_FLAG, Home
from fm_guardian.host import files

_SHOWN = 20


class Overview(NamedTuple):
    home: str
    state: Literal["off", "on", "no-daemon", "catch-up"]
    owner: Literal["fm-guardian", "firstmate"] | None
    since: float | None
    daemon: int | None
    backend: str | None
    target: str | None
    buffered: int
    oldest: float | None  # its age, in seconds
    items: list[str]  # the first few
    tries: int  # without confirmation
    capped: bool
    cause: dict[str, str | int] | None
    wedge: str
    diagnostic: list[str]

    @property
    def is_fine(self) -> bool:
        return self.state in ("off", "on") and not self.wedge


def read(home: Home) -> Overview:
    stay = away.read_away(home)
    hosted = not stay.on and os.path.exists(home.file(away.CONTRACT))
    entry = away.read_entry(home) if stay.on and stay.ours else None
    buffered, since, attempt = buffer.count(home), buffer.since(home), cap.read(home)
    cause = diagnosis.read(home) if buffered else None
    state: Literal["off", "on", "no-daemon", "catch-up"] = "off"
    if os.path.exists(home.file(away.RETURN_GATE)) or (buffered and not stay.on and not hosted):
        state = "catch-up"
    elif stay.on or hosted:
        state = "on" if stay.daemon or hosted else "no-daemon"
    return Overview(
        home.path,
        state,
        "fm-guardian" if stay.on and stay.ours else "firstmate" if stay.on or hosted else None,
        entry.since if entry else files.mtime(home.file(AWAY_FLAG)),
        stay.daemon.pid if stay.daemon else None,
        entry.backend if entry else None,
        entry.target if entry else None,
        buffered,
        max(0, time.time() - since) if buffered and since else None,
        list(itertools.islice(buffer.items(home), _SHOWN)),
        attempt.tries if attempt else 0,
        cap.is_capped(home, attempt),
        {name: value for name, value in cause._asdict().items() if name != "record"} if cause else None,
        diagnosis.wedge_line(home) if buffered else "",
        files.read_text(home.file(diagnosis.DIAGNOSTIC)).splitlines() if buffered else [],
    )

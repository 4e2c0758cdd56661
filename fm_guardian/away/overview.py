"""`away status`. It writes nothing."""

import itertools
import os
import time
from typing import Literal, NamedTuple

from fm_guardian.away import buffer, diagnosis, retype_limit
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
    cause: diagnosis.Holdup | None
    wedge: str
    diagnostic: list[str]
    quiet: bool

    @property
    def is_fine(self) -> bool:
        return self.state in ("off", "on") and not self.wedge


def read(home: Home) -> Overview:
    stay = away.read_away(home)
    hosted = not stay.on and os.path.exists(home.file(away.CONTRACT))
    entry = away.read_stay(home) if stay.on and stay.ours else None
    buffered, since, attempt = buffer.count(home), buffer.since(home), retype_limit.read(home)
    cause = diagnosis.read(home) if buffered else None
    state: Literal["off", "on", "no-daemon", "catch-up"] = "off"
    if os.path.exists(home.file(away.RETURN_GATE)) or (buffered and not stay.on and not hosted):
        state = "catch-up"
    elif stay.on or hosted:
        state = "on" if stay.daemon or hosted else "no-daemon"
    owner: Literal["fm-guardian", "firstmate"] | None = None
    if stay.on or hosted:
        owner = "fm-guardian" if stay.on and stay.ours else "firstmate"
    return Overview(
        home=home.path,
        state=state,
        owner=owner,
        since=entry.since if entry else files.mtime(home.file(AWAY_FLAG)),
        daemon=stay.daemon.pid if stay.daemon else None,
        backend=entry.backend if entry else None,
        target=entry.target if entry else None,
        buffered=buffered,
        oldest=max(0, time.time() - since) if buffered and since else None,
        items=list(itertools.islice(buffer.items(home), _SHOWN)),
        tries=attempt.tries if attempt else 0,
        capped=retype_limit.is_capped(home, attempt),
        cause=cause,
        quiet=away.is_quiet(home),
        wedge=diagnosis.wedge_line(home) if buffered else "",
        diagnostic=files.read_text(home.file(diagnosis.DIAGNOSTIC)).splitlines() if buffered else [],
    )

"""What a checkout can do, and what in it we cannot read. It has no version number, so its files tell."""

import os
import re
from typing import NamedTuple

from fm_guardian.firstmate import script
from fm_guardian.home import away, queue
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.host.text import counted

# The scripts that we run, and what stops without each.
RELIED_ON = {
    "fm-watch-arm.sh": "the keeper",
    "fm-watch.sh": "the keeper and away mode",
    "fm-wake-drain.sh": "away mode",
    "fm-afk-return.sh": "`away off`",
    "fm-spawn.sh": "relaunches",
}
_SCRIPT_LIMIT = 4 << 20
_MARKER = re.compile(r"(pending|announced|acked):(downtime|handling):[\w.-]+")
_NEWEST_AWAY_RECORD = 2


class Feature(NamedTuple):
    description: str
    script: str
    sign: str = ""  # a pattern in that script; with none, it is enough that the script exists

    def found_in(self, home: Home) -> bool:
        """It reads the script and never runs it, since a call can leave a record."""
        path = script(home.path, self.script)
        if not self.sign:
            return os.path.exists(path)
        return bool(re.search(self.sign, files.read_text(path, _SCRIPT_LIMIT)))


RELAUNCHES_MATES = Feature("a watcher that relaunches secondmates", "fm-secondmate-liveness-lib.sh")
SPAWN_TAKES_MATE_LOCK = Feature(
    "a spawn that takes the mate's lock", "fm-spawn.sh", r"(?m)^[^#\n]*secondmate.liveness.(lock|\$)"
)
AWAY_RECORD = Feature("the away record and quiet mode", "fm-afk-contract.sh")
SUPERVISION_HOST = Feature("the supervision host", "fm-supervision-host.sh")
READINESS = Feature("`fm-inbox.sh ready`", "fm-inbox.sh", r"fm-primary-ready\.")
DOORBELL = Feature(
    "the doorbell",
    "fm-operational-input.sh",
    r"(?m)^\s*([\w-]+\|)*record(\|[\w-]+)*\)|operational-input\.sh record\b",
)
ALL = (RELAUNCHES_MATES, SPAWN_TAKES_MATE_LOCK, AWAY_RECORD, SUPERVISION_HOST, READINESS, DOORBELL)


def missing_scripts(home: Home) -> list[str]:
    return [name for name in RELIED_ON if not os.path.exists(script(home.path, name))]


def unparsed(home: Home, names: list[str]) -> list[str]:
    """The files that show a firstmate we do not know, each with what is wrong. `names` lists `state/`."""
    found = []
    if not os.path.exists(arm := script(home.path, "fm-watch-arm.sh")):
        found.append(f"{arm}: it is missing")
    if queue.QUEUE in names and (lines := queue.count_foreign(home)):
        found.append(f"{home.file(queue.QUEUE)}: {counted(lines, 'line')} in an unknown format")
    if queue.DOWNTIME in names:
        marker = files.read_text(home.file(queue.DOWNTIME)).strip()
        if marker and not _MARKER.fullmatch(marker):
            found.append(f"{home.file(queue.DOWNTIME)}: its format is unknown")
    if away.CONTRACT in names and (record := files.read_text(home.file(away.CONTRACT))).strip():
        version = re.search(r"(?m)^version: *(\d{1,9})\s*$", record)
        if not version or int(version[1]) > _NEWEST_AWAY_RECORD:
            found.append(f"{home.file(away.CONTRACT)}: its version is unknown")
    return found

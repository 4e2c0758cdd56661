"""Firstmate's drain: the script that shows the queued rows, and acknowledges them."""

import re
from typing import NamedTuple

from fm_guardian.firstmate import script
from fm_guardian.home.layout import Home
from fm_guardian.home.queue import Wake
from fm_guardian.host.run import Result, run

_TIMEOUT = 120
_OUTPUT_LIMIT = 8 << 20
_ROW = re.compile(r"(?m)^(\d{1,18})\t(\d{1,18})\t([a-z][a-z-]*)\t([^\t\n]*)\t(.*)\n")
_ACK = re.compile(rb"WAKE_ACK_REQUIRED:.*--ack-through (\d+) --recovery-generation ([A-Za-z0-9._-]+)")


class Drained(NamedTuple):
    rows: list[Wake]  # to take in
    ack: tuple[str, ...]  # the arguments that then acknowledge them; empty if there is nothing to acknowledge


def run_drain(home: Home, env: dict[str, str], *arguments: str) -> Result:
    argv = [script(home.path, "fm-wake-drain.sh"), *arguments]
    return run(argv, timeout=_TIMEOUT, env=env, cwd=home.path, limit=_OUTPUT_LIMIT)


def interpret(result: Result, queued: list[Wake]) -> Drained:
    """What a run of the drain hands over, given the rows in the queue just after it. Pure."""
    requests = _ACK.findall(result.stderr)  # it can ask, and then fail at a part that is not ours
    through, generation = (word.decode() for word in requests[-1]) if requests else ("", "")
    if (result.ok or requests) and not (result.truncated or result.timed_out):
        shown = [
            Wake(int(epoch), int(seq), kind, key, payload)
            for epoch, seq, kind, key, payload in _ROW.findall(result.text)
        ]
        # It shows only the newest row of a key, and its acknowledgement removes the older ones too.
        newest = {(wake.kind, wake.key): wake.seq for wake in shown}
        hidden = [wake for wake in queued if wake.seq <= newest.get((wake.kind, wake.key), -1)]
        rows = sorted({wake.seq: wake for wake in (*shown, *hidden)}.values(), key=lambda wake: wake.seq)
    else:  # we did not see all that it showed, so only what we read ourselves may be acknowledged
        rows, through = queued, str(queued[-1].seq) if queued else ""
    if not (through and generation):
        return Drained(rows, ())
    return Drained(rows, ("--ack-through", through, "--recovery-generation", generation))

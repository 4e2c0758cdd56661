"""tmux. Its own target matching guesses, so we list the panes, match exactly, and then use only pane ids."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.host import proc
from fm_guardian.host.run import Result, run
from fm_guardian.host.text import printable
from fm_guardian.panes import foreground
from fm_guardian.panes.model import (
    PASTE_END,
    PASTE_START,
    SCREEN_LIMIT,
    TIMEOUT,
    Capture,
    Endpoint,
    KeysRefused,
    Occupant,
    PaneError,
    PaneGone,
)
from fm_guardian.panes.profiles import profile_of

_BATCH_LIMIT = 64 << 20
_GONE = re.compile(
    rb"no server running on |error connecting to .* \(No such file or directory\)"
    rb"|can't find pane|no current target"
)
_OBSTACLE = "#{?pane_in_mode,copy-mode,#{?pane_input_off,input-off,#{?pane_synchronized,synchronized,}}}"
_FIELDS = "pane_id pane_pid pane_dead pane_active pane_index window_index session_name window_name"
# A window with several panes stands for the one that matters most, whichever has the focus.
_RANK = ("agent", "unknown", "other", "shell")


class Pane(NamedTuple):
    id: str
    pid: str
    dead: str
    active: str
    number: str
    window: str
    session: str
    window_name: str


class Listing:
    """Every pane of one server, at one moment."""

    def __init__(self, socket: str) -> None:
        mark = _mark()  # a window's name can hold any character
        template = "".join(f"#{{{field}}}{mark}" for field in _FIELDS.split())
        text = _call(socket, "list-panes", "-a", "-F", template, limit=_BATCH_LIMIT).text
        rows = [row.split(mark) for row in text.split(f"{mark}\n")[:-1]]
        if (text.strip() and not rows) or any(len(row) != len(Pane._fields) for row in rows):
            raise PaneError(f"tmux list-panes printed something else: {printable(text, 80)}")
        self._by_number: dict[str, list[Pane]] = defaultdict(list)
        self._by_name: dict[str, list[Pane]] = defaultdict(list)
        for pane in map(Pane._make, rows):
            self._by_number[pane.id] = [pane]
            self._by_number[f"{pane.session}:{pane.window}"].append(pane)
            self._by_name[f"{pane.session}:{pane.window_name}"].append(pane)

    def occupant(self, target: str, *, every_pid: bool) -> Occupant:
        if not re.fullmatch(r"%[0-9]+|[^:]+:.+", target):
            forms = "session:window, session:index.pane or %N"
            return Occupant("unknown", detail=f"'{printable(target, 80)}' is no tmux target: use {forms}")
        window, _, number = target.rpartition(".")
        panes = self._named(target) or [pane for pane in self._named(window) if pane.number == number]
        if not panes:
            return Occupant("missing", detail=f"tmux has no pane {printable(target, 80)}")
        if len({pane.window for pane in panes}) > 1:
            return Occupant("unknown", detail=f"several tmux windows are called {printable(target, 80)}")
        found = [_occupant(pane, every_pid) for pane in sorted(panes, key=lambda pane: pane.active != "1")]
        return min(found, key=lambda each: _RANK.index(each.state))

    def terminal(self, pane: str) -> int:
        """The device number of the pane's terminal; 0 if its process has ended."""
        found = self._by_number[pane][0]
        process = None if found.dead == "1" else proc.read(int(found.pid))
        return process.tty if process else 0

    def _named(self, target: str) -> list[Pane]:
        return self._by_number.get(target) or self._by_name.get(target) or []


def _occupant(pane: Pane, every_pid: bool) -> Occupant:
    if pane.dead == "1":  # remain-on-exit: as free to close as a shell
        return Occupant("shell", pane=pane.id, detail="the pane's program has exited")
    try:
        return foreground.occupant_under(int(pane.pid), pane.id, every_pid=every_pid)
    except OSError as error:
        return Occupant("unknown", pane=pane.id, detail=cause_of(error))


def screens(socket: str, panes: Iterable[str]) -> dict[str, str]:
    """The plain text of each pane that could be read, from one process."""
    mark = _mark()
    # A script on stdin has no limit on its length, and an error in it ends only that line.
    script = "".join(f"capture-pane -p -t {pane} ; display-message -p '{mark}{pane[1:]}'\n" for pane in panes)
    if not script:
        return {}
    parts = re.split(
        rf"{mark}(\d+)\n", _run(socket, "source-file", "-", stdin=script, limit=_BATCH_LIMIT).text
    )
    return {f"%{number}": screen for screen, number in zip(parts[::2], parts[1::2], strict=False)}


def capture(endpoint: Endpoint, pane: str) -> Capture:
    facts = ("display-message", "-p", "-t", pane, f"#{{cursor_x}} #{{cursor_y}} {_OBSTACLE}")
    said = _call(endpoint.socket, *facts, ";", "capture-pane", "-e", "-p", "-t", pane).stdout
    found = re.match(rb"(\d+) (\d+) ([a-z-]*)\n", said)
    if not found:
        raise PaneError("tmux gave no cursor position")
    return Capture(said[found.end() :], (int(found[1]), int(found[2])), found[3].decode())


def paste(endpoint: Endpoint, pane: str, text: str, harness: str) -> None:
    name = _mark()
    load = ("load-buffer", "-b", name, "-", ";")
    command = f"paste-buffer -d -b {name} -t {pane}"
    if profile_of(harness).needs_paste:
        # -p adds the brackets only once the agent has asked for them, and Gemini draws its composer first.
        start, end = (f"send-keys -H -t {pane} {each.encode().hex(' ')}" for each in (PASTE_START, PASTE_END))
        command = f"{start} ; {command} ; {end}"
    else:
        command += " -p"
    keys = _guarded(pane, command, f"delete-buffer -b {name} ; ")
    _check_sent(_call(endpoint.socket, *load, *keys, stdin=text))


def enter(endpoint: Endpoint, pane: str) -> None:
    _check_sent(_call(endpoint.socket, *_guarded(pane, f"send-keys -t {pane} Enter")))


def close(endpoint: Endpoint, pane: str) -> None:
    _call(endpoint.socket, "kill-pane", "-t", pane)


def _guarded(pane: str, command: str, tidy: str = "") -> tuple[str, ...]:
    """The server tests and sends in one step, so no mode can begin between the two."""
    return (
        "if-shell",
        "-F",
        "-t",
        pane,
        _OBSTACLE,
        f"{tidy}display-message -p -t {pane} '{_OBSTACLE}'",
        command,
    )


def _check_sent(result: Result) -> None:
    if obstacle := result.text.strip():
        raise KeysRefused(printable(obstacle, 80))


def _mark() -> str:
    return f"fmg{os.urandom(8).hex()}x"


def _run(socket: str, *words: str, stdin: str = "", limit: int = SCREEN_LIMIT) -> Result:
    # Without -u, a unit that has no locale gets `_` for every character past ASCII.
    argv = ["tmux", "-u", *(["-S", socket] if socket else []), *words]
    return run(argv, timeout=TIMEOUT, stdin=stdin.encode(), limit=limit)


def _call(socket: str, *words: str, stdin: str = "", limit: int = SCREEN_LIMIT) -> Result:
    result = _run(socket, *words, stdin=stdin, limit=limit)
    if result.truncated:
        raise PaneError(f"tmux printed more than the limit of {limit} bytes")
    if not result.ok:
        gone = result.code == 1 and _GONE.match(result.stderr)
        raise (PaneGone if gone else PaneError)(f"tmux {result.complaint}")
    return result

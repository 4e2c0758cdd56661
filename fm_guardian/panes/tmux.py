"""The tmux backend. tmux guesses at targets, so we list the panes, match exactly, and use only pane ids."""

import os
import re
import shutil
import string
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from fm_guardian.errors import cause_of
from fm_guardian.host.proc import Process
from fm_guardian.host.run import Result, run
from fm_guardian.host.text import printable
from fm_guardian.panes import foreground, tmux_servers
from fm_guardian.panes.model import (
    PASTE_END,
    PASTE_START,
    SCREEN_LIMIT,
    TIMEOUT,
    Capture,
    Endpoint,
    KeysRefused,
    Occupant,
    OccupantKind,
    PaneContents,
    PaneError,
    PaneGone,
    PaneInfo,
    PaneServer,
    Recognizer,
    ShownRows,
    TypingCause,
)
from fm_guardian.panes.screen import exact_rows

PROGRAM = "tmux"
STATUS_COMMAND = "tmux list-panes -a"
CHECKS_AS_IT_SENDS = True
KEY_LIFETIME = 5  # seconds after which the server drops keys that it has not yet sent; under TIMEOUT

_PROBE_TIMEOUT = 3
_DETACHED_SIZE = ("-x", "160", "-y", "48")
_BATCH_LIMIT = 64 << 20
_NO_SERVER = re.compile(rb"no server running on |error connecting to .* \(No such file or directory\)")
_NO_PANE = re.compile(rb"can't find pane|no current target")
# A server hangs up on a client that is too old to understand, which then says that the server has exited.
_TURNED_AWAY = re.compile(rb"protocol version mismatch|server exited unexpectedly")
_TOO_OLD = "its server turns it away, as it does a client that is older than the server"
_OBSTACLE = "#{?pane_in_mode,copy-mode,#{?pane_input_off,input-off,#{?pane_synchronized,synchronized,}}}"
# A person's key of the last second or two may be on its way to the program, with the screen not yet redrawn.
_IN_USE = (
    "#{&&:#{&&:#{session_attached},#{&&:#{window_active},#{pane_active}}},"
    "#{e|<:#{e|-:#{T;l:%s},#{session_activity}},2}}"
)
_KEY_NAMES = {"esc": "Escape", "enter": "Enter"} | {
    key: key for key in string.digits + string.ascii_lowercase
}
_FIELDS = (
    *("pid", "pane_id", "pane_pid", "session_name", "window_index", "window_name", "pane_index"),
    *("pane_active", "automatic-rename", "pane_title", "cursor_x", "cursor_y", "pane_width", "pane_height"),
    *("window_activity", "alternate_on", "cursor_flag", "pane_dead", "pane_dead_status", "pane_dead_signal"),
)
# A window with several panes stands for the one that matters most.
_RANK = (OccupantKind.AGENT, OccupantKind.UNKNOWN, OccupantKind.OTHER, OccupantKind.SHELL)


class TmuxListing:
    """Every pane of one server, at one moment."""

    def __init__(self, socket: str) -> None:
        mark = _mark()  # a window's name can hold any character
        template = "".join(f"#{{{field}}}{mark}" for field in _FIELDS)
        text = _call(socket, "list-panes", "-a", "-F", template, limit=_BATCH_LIMIT).text
        try:
            rows = [dict(zip(_FIELDS, row.split(mark), strict=True)) for row in text.split(f"{mark}\n")[:-1]]
            self.panes = [_pane_info(row) for row in rows]
            self.server_pid = int(rows[0]["pid"]) if text.strip() else 0
        except (ValueError, IndexError):
            raise PaneError(f"tmux list-panes printed something else: {printable(text, 80)}") from None
        self.by_id = {pane.id: pane for pane in self.panes}
        self._socket = socket
        self._has_predecessor: bool | None = None
        self._by_index: dict[str, list[PaneInfo]] = defaultdict(list)
        self._by_name: dict[str, list[PaneInfo]] = defaultdict(list)
        for pane in self.panes:
            self._by_index[_unescaped(f"{pane.session}:{pane.window}")].append(pane)
            self._by_name[_unescaped(f"{pane.session}:{pane.window_name}")].append(pane)

    def occupant(self, target: str, recognize: Recognizer, *, every_pid: bool) -> Occupant:
        shown = printable(target, 80)
        if not re.fullmatch(r"%[0-9]+|[^:]+:.+", target):
            forms = "session:window, session:index.pane or %N"
            return Occupant(OccupantKind.UNKNOWN, detail=f"'{shown}' is no tmux target: use {forms}")
        window, _, number = target.rpartition(".")
        panes = self._named(target) or [pane for pane in self._named(window) if number in ("", pane.number)]
        if not panes:
            if self._hides_another_server():
                return _lost_socket(self._socket).occupant
            return Occupant(OccupantKind.MISSING, detail=f"tmux has no pane {shown}")
        if len({pane.window for pane in panes}) > 1:
            return Occupant(OccupantKind.UNKNOWN, detail=f"several tmux windows are called {shown}")
        # Of equals the oldest pane wins, so that a teammate in a later split does not stand for the worker.
        oldest_first = sorted(panes, key=lambda pane: int(pane.id[1:]))
        found = [_occupant_of(pane, recognize, every_pid) for pane in oldest_first]
        return min(found, key=lambda each: _RANK.index(each.state))

    def _named(self, target: str) -> list[PaneInfo]:
        if target in self.by_id:
            return [self.by_id[target]]
        name = _unescaped(target)
        return self._by_index.get(name) or self._by_name.get(name) or []

    def _hides_another_server(self) -> bool:
        """Whether an earlier server still runs, whose socket file was deleted and replaced by this one's."""
        if self._has_predecessor is None:
            self._has_predecessor = len(tmux_servers.bound_to(self._socket)) > 1
        return self._has_predecessor


def own_endpoint(environ: Mapping[str, str]) -> Endpoint | None:
    pane = environ.get("TMUX_PANE")
    return named_endpoint(pane, environ) if pane else None


def named_endpoint(target: str, environ: Mapping[str, str]) -> Endpoint:
    return Endpoint("tmux", target, tmux_servers.socket_of(environ))


def pinned(endpoint: Endpoint, pane: str) -> Endpoint:
    return endpoint._replace(target=pane)


def occupant(endpoint: Endpoint, recognize: Recognizer) -> Occupant:
    return TmuxListing(endpoint.socket).occupant(endpoint.target, recognize, every_pid=True)


def survey(endpoints: Collection[Endpoint], recognize: Recognizer) -> dict[Endpoint, PaneContents]:
    """The occupant and screen of each pane, for two tmux processes on each server."""
    contents = {}
    for socket in {endpoint.socket for endpoint in endpoints}:
        group = [endpoint for endpoint in endpoints if endpoint.socket == socket]
        try:
            listing = TmuxListing(socket)
        except PaneError as error:
            contents.update(dict.fromkeys(group, PaneContents(error.occupant)))
            continue
        found = {each: listing.occupant(each.target, recognize, every_pid=False) for each in group}
        captures = {
            pane: Capture(screen, listing.by_id[pane].cursor, title=listing.by_id[pane].title)
            for pane, screen in screens(socket, {each.pane for each in found.values() if each.pane}).items()
        }
        contents.update({key: PaneContents(each, captures.get(each.pane)) for key, each in found.items()})
    return contents


def attachment(endpoint: Endpoint, found: Occupant, process: Process, harness: str) -> foreground.Attachment:
    return foreground.attachment(process, found.terminal)


def capture(endpoint: Endpoint, pane: str) -> Capture:
    facts = ("display-message", "-p", "-t", pane, f"#{{cursor_x}} #{{cursor_y}} {_OBSTACLE} #{{pane_title}}")
    said = _call(endpoint.socket, *facts, ";", "capture-pane", "-e", "-p", "-t", pane).stdout
    found = re.match(rb"(\d+) (\d+) (copy-mode|input-off|synchronized|) (.*)\n", said)
    if not found:
        raise PaneError("tmux gave no cursor position")
    column, row, obstacle, title = (part.decode(errors="replace") for part in found.groups())
    return Capture(said[found.end() :], (int(column), int(row)), TypingCause(obstacle), title=title)


def paste(endpoint: Endpoint, pane: str, text: str, *, force_brackets: bool) -> None:
    name = _mark()
    load = ("load-buffer", "-b", name, "-", ";")
    command = f"paste-buffer -d -b {name} -t {pane}"
    if force_brackets:
        # -p adds the brackets only once the agent has asked for them, and Gemini draws its composer first.
        start, end = (f"send-keys -H -t {pane} {each.encode().hex(' ')}" for each in (PASTE_START, PASTE_END))
        command = f"{start} ; {command} ; {end}"
    else:
        command += " -p"
    keys = _guarded(pane, command, f"delete-buffer -b {name} ; ")
    _check_sent(_call(endpoint.socket, *load, *keys, stdin=text))


def enter(endpoint: Endpoint, pane: str) -> None:
    _check_sent(_call(endpoint.socket, *_guarded(pane, f"send-keys -t {pane} Enter")))


def press(endpoint: Endpoint, pane: str, key: str, shown: ShownRows | None = None) -> None:
    words = _guarded(pane, f"send-keys -t {pane} {_KEY_NAMES[key]}")
    if shown:
        refuse = f"display-message -p {TypingCause.CHANGED}"
        words = ("if-shell", "-F", "-t", pane, _still_shows(shown), script(words), refuse)
    # As a script, so that the pane's text is in no process's arguments.
    _check_sent(_call(endpoint.socket, "source-file", "-", stdin=f"{script(words)}\n"))


def _still_shows(shown: ShownRows) -> str:
    """A format that is true while each row is where it was. A search gives the first row that matches."""
    rows, expected, searches = exact_rows(shown.screen), "0", f"#{{?{_IN_USE},1,0}}"
    for row in {rows[at] for at in shown.rows} - {""}:
        literal = re.sub(r"[#,}]", r"#\g<0>", re.sub(r"[\\^$.|?*+()[{]", r"\\\g<0>", row))
        expected += f" {rows.index(row) + 1}"
        searches += f" #{{C/r:^{literal}$}}"
    return f"#{{==:{expected},{searches}}}"


def script(words: Sequence[str]) -> str:
    """One command for tmux's parser. Each sign that it could act on is written in octal."""
    escaped = (re.sub(r"""[\x00-\x1f"#$\\~]""", lambda sign: f"\\{ord(sign[0]):03o}", word) for word in words)
    return " ".join(f'"{word}"' for word in escaped)


def close(endpoint: Endpoint, pane: str) -> None:
    _call(endpoint.socket, "kill-pane", "-t", pane)


def servers(names: Sequence[tuple[int, str]] = ()) -> list[PaneServer]:
    return tmux_servers.find(names)


def list_panes(server: PaneServer) -> list[PaneInfo]:
    listing = TmuxListing(server.socket)
    if listing.panes and listing.server_pid != server.process.pid:
        raise _lost_socket(server.socket)
    return listing.panes


def screens(socket: str, panes: Collection[str]) -> dict[str, bytes]:
    """Capture them all with one tmux script, which has no limit on its length and survives an error."""
    if not panes:
        return {}
    mark = _mark()
    commands = "".join(
        f"capture-pane -ep -t {pane} ; display-message -p '{mark}{pane[1:]}'\n" for pane in panes
    )
    said = _run(socket, "source-file", "-", stdin=commands, limit=_BATCH_LIMIT).stdout
    parts = re.split(rf"{mark}(\d+)\n".encode(), said)
    return {f"%{int(number)}": screen for screen, number in zip(parts[::2], parts[1::2], strict=False)}


def attach_command(socket: str, target: str) -> list[str]:
    folder, name = os.path.split(socket)
    if folder != os.path.realpath(tmux_servers.socket_folder(os.environ)):
        options = ["-S", socket]
    elif name == "default" and tmux_servers.socket_of(os.environ) == socket:
        options = []
    else:
        options = ["-L", name]
    return [PROGRAM, *options, "attach", "-t", _typed_target(target)]


def _typed_target(target: str) -> str:
    """A pane's id or address, or a session's name, as tmux takes it from a person."""
    session, _, rest = target.partition(":")
    if re.fullmatch(r"%[0-9]+", target) or re.fullmatch(r"[\w-]*", session):
        return target
    # A leading `$` means an id and `=` an exact name, and only a pattern takes that meaning away.
    if session.startswith("=") or "$" in session:
        # tmux 3.4 lists more backslashes than it keeps: one before what looks like a variable, else none.
        kept = re.sub(r"\\+\$(?=[A-Za-z_{])", r"\\$", re.sub(r"\\+\$$", "$", session))
        session = re.sub(r"[=$*?[\\]", r"\\\g<0>", kept)
    return f"{session}:{rest}"  # with the colon, it is no pane's or window's id


def run_in_pane(server: PaneServer, pane: str, argv: Sequence[str]) -> None:
    # A respawn keeps the title, and a dead agent's would say that the new one works or asks.
    clear_title = ("select-pane", "-t", pane, "-T", "", ";")
    _call(server.socket, *clear_title, "respawn-pane", "-k", "-t", pane, "--", *map(_whole_word, argv))


def open_window(server: PaneServer, session: str, name: str, argv: Sequence[str]) -> None:
    same = (pane for pane in list_panes(server) if _unescaped(pane.session) == _unescaped(session))
    if (pane := next(same, None)) is None:
        _call(server.socket, *_new_session(session, name, argv))
        return
    session_id = _call(server.socket, "display-message", "-p", "-t", pane.id, "#{session_id}").text.strip()
    _call(server.socket, "new-window", "-d", "-t", f"{session_id}:", *_window(name, argv))


def server_command(socket: str, session: str, name: str, argv: Sequence[str]) -> list[str]:
    """The command that starts a server. This makes the socket's folder, since `-S` does not."""
    folder = os.path.dirname(socket)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.path.basename(folder) == f"tmux-{os.getuid()}" and os.stat(folder).st_uid != os.getuid():
        raise PaneError(f"{printable(folder)} belongs to another user")
    return [shutil.which(PROGRAM) or PROGRAM, "-u", "-S", socket, *_new_session(session, name, argv)]


def _new_session(session: str, name: str, argv: Sequence[str]) -> list[str]:
    typed = _unescaped(session).replace("\\\\", "\\")  # tmux doubles the backslashes of a session's name
    return ["new-session", "-d", "-s", _literal(typed), *_DETACHED_SIZE, *_window(name, argv)]


def _window(name: str, argv: Sequence[str]) -> list[str]:
    return [*(["-n", _literal(name)] if name else []), "--", *map(_whole_word, argv)]


def _literal(name: str) -> str:
    """A name from a listing, as an argument that tmux expands."""
    return _whole_word(_unescaped(name).replace("#", "##"))


def _whole_word(word: str) -> str:
    """Escape a final `;`, at which tmux would end the command."""
    return f"{word[:-1]}\\;" if word.endswith(";") else word


def turns_away(server: PaneServer, client: str) -> bool:
    """Whether a server that still runs refuses to talk to that tmux program."""
    result = run([client, "-S", server.socket, "list-sessions"], timeout=_PROBE_TIMEOUT)
    return _was_turned_away(result, server.socket)


def _was_turned_away(result: Result, socket: str) -> bool:
    return bool(_TURNED_AWAY.match(result.stderr) and tmux_servers.bound_to(socket))


def _unescaped(name: str) -> str:
    """Remove the backslashes that tmux puts before a `$` in a name. Their number depends on its version."""
    return re.sub(r"\\+\$", "$", name)


def _pane_info(row: dict[str, str]) -> PaneInfo:
    status, signal = row["pane_dead_status"], row["pane_dead_signal"]
    return PaneInfo(
        id=row["pane_id"],
        pid=int(row["pane_pid"]),
        session=row["session_name"],
        window=row["window_index"],
        window_name=row["window_name"],
        number=row["pane_index"],
        active=row["pane_active"] == "1",
        name_chosen=row["automatic-rename"] in ("0", "off"),
        title=row["pane_title"],
        cursor=(int(row["cursor_x"]), int(row["cursor_y"])),
        size=f"{row['pane_width']}x{row['pane_height']}",
        output_at=int(row["window_activity"]),
        alternate_screen=row["alternate_on"] == "1",
        cursor_hidden=row["cursor_flag"] == "0",
        dead=row["pane_dead"] == "1",
        exit_status=int(status) if status else None,
        exit_signal=int(signal) if signal.isdigit() else None,
    )


def _occupant_of(pane: PaneInfo, recognize: Recognizer, every_pid: bool) -> Occupant:
    if pane.dead:  # remain-on-exit: as safe to close as a shell
        return Occupant(OccupantKind.SHELL, pane=pane.id, detail="the pane's program has exited")
    try:
        return foreground.occupant_under(pane.pid, pane.id, recognize, every_pid=every_pid)
    except OSError as error:
        return Occupant(OccupantKind.UNKNOWN, pane=pane.id, detail=cause_of(error))


def _guarded(pane: str, command: str, tidy: str = "") -> tuple[str, ...]:
    """Run `command` unless keys would go astray. The server tests and sends in one step.

    A server that hung still runs our command when it resumes, even if we have given up on it.
    By then another program may have the pane, so the command carries its own deadline.
    """
    too_late = f"#{{>:#{{T;l:%s}},{int(time.time()) + KEY_LIFETIME}}}"
    obstacle = f"#{{?{too_late},{TypingCause.TOO_LATE},{_OBSTACLE}}}"
    return (
        "if-shell",
        "-F",
        "-t",
        pane,
        obstacle,
        f"{tidy}display-message -p -t {pane} '{obstacle}'",
        command,
    )


def _check_sent(result: Result) -> None:
    if obstacle := result.text.strip():
        if obstacle not in list(TypingCause):
            raise PaneError(f"tmux printed something else: {printable(obstacle, 80)}")
        raise KeysRefused(TypingCause(obstacle))


def _lost_socket(socket: str) -> PaneError:
    path = printable(socket or tmux_servers.socket_of(os.environ))
    return PaneError(f"a tmux server still runs, but its socket {path} is gone (SIGUSR1 makes it a new one)")


def _mark() -> str:
    return f"fmg{os.urandom(8).hex()}x"


def _run(socket: str, *words: str, stdin: str = "", limit: int = SCREEN_LIMIT) -> Result:
    # Without -u, a unit that has no locale gets `_` for every character past ASCII.
    argv = [PROGRAM, "-u", *(["-S", socket] if socket else []), *words]
    return run(argv, timeout=TIMEOUT, stdin=stdin.encode(), limit=limit)


def _call(socket: str, *words: str, stdin: str = "", limit: int = SCREEN_LIMIT) -> Result:
    result = _run(socket, *words, stdin=stdin, limit=limit)
    if result.truncated:
        raise PaneError(f"tmux printed more than the limit of {limit} bytes")
    if result.ok:
        return result
    if _was_turned_away(result, socket):
        raise PaneError(f"tmux {result.complaint}: {_TOO_OLD}")
    no_server = _NO_SERVER.match(result.stderr)
    if no_server and tmux_servers.bound_to(socket):
        raise _lost_socket(socket)
    if result.code == 1 and (no_server or _NO_PANE.match(result.stderr)):
        raise PaneGone(f"tmux {result.complaint}")
    raise PaneError(f"tmux {result.complaint}")

"""This user's tmux servers and their sockets, from /proc. That also finds one whose socket file is gone."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from fm_guardian.host import proc
from fm_guardian.panes.model import PaneServer, without_forks

_sockets: dict[str, str] = {}  # by the server's fingerprint; a server never changes its socket's path


def find(names: Sequence[tuple[int, str]] = ()) -> list[PaneServer]:
    found = []
    for pid, name in names or proc.own_names():
        if not name.startswith("tmux") or name.endswith(": client"):
            continue
        with contextlib.suppress(OSError):  # it has just ended, or is a client that forbids the look
            process = proc.alive(pid)
            if process:
                socket = _sockets.get(process.fingerprint) or next(proc.listening_sockets(pid), "")
                if socket:
                    found.append(PaneServer("tmux", process, socket))
    found = without_forks(found)
    _sockets.clear()
    _sockets.update({server.process.fingerprint: server.socket for server in found})
    return found


def socket_of(environ: Mapping[str, str]) -> str:
    """The socket that a plain `tmux` uses. It is spelled out, because a unit has no $TMUX."""
    return os.path.abspath(environ.get("TMUX", "").rsplit(",", 2)[0] or f"{socket_folder(environ)}/default")


def socket_folder(environ: Mapping[str, str]) -> str:
    return f"{environ.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}"


def bound_to(socket: str) -> list[int]:
    """The pids of the servers that were started on this socket."""
    wanted = os.path.realpath(socket or socket_of(os.environ))
    return [server.process.pid for server in find() if os.path.realpath(server.socket) == wanted]

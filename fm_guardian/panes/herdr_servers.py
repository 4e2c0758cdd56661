"""This user's herdr servers, and how to reach one.

A server's socket depends on XDG_CONFIG_HOME and HERDR_SOCKET_PATH, which a unit lacks. So it is read from
/proc, and not worked out from our own environment.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Sequence
from typing import Any

from fm_guardian.errors import cause_of
from fm_guardian.host import proc
from fm_guardian.host.run import Result, run
from fm_guardian.host.text import printable
from fm_guardian.panes.model import SCREEN_LIMIT, TIMEOUT, PaneError, PaneGone, PaneServer, without_forks

PROGRAM = "herdr"
DEFAULT_SESSION = "default"
SESSION_NAME = r"[A-Za-z0-9._-]{1,64}"

_REPLY_LIMIT = 8 * SCREEN_LIMIT  # JSON spells each escape of a screen in six bytes


class Unanswered(PaneError):
    """The session's server hangs, so its other panes are not worth a wait each."""


def find(names: Sequence[tuple[int, str]] = ()) -> list[PaneServer]:
    found = []
    for pid, name in names or proc.own_names():
        with contextlib.suppress(OSError):  # it has just ended
            if name == PROGRAM and (process := proc.alive(pid)):
                found += [PaneServer("herdr", process, path) for path in _api_sockets(pid)[:1]]
    return without_forks(found)


def _api_sockets(pid: int) -> list[str]:
    """A server also listens for the terminals that attach to it, and during a handoff for its successor."""
    others = r"(-client|/herdr-handoff-\d+)\.sock$"
    return [path for path in proc.listening_sockets(pid) if not re.search(others, path)]


def took_over(server: proc.Process) -> bool:
    """Whether `herdr update --handoff` started it. The panes that it was given are not its children."""
    return server.comm == PROGRAM and "--handoff-import" in server.argv


def first_pids(server: proc.Process) -> list[int]:
    """The first process of each pane, as far as the server answers."""
    pids = []
    with contextlib.suppress(PaneError, OSError, LookupError, TypeError, ValueError):
        socket = _api_sockets(server.pid)[0]
        for pane in request(socket, "pane.list")["panes"]:
            with contextlib.suppress(PaneGone, KeyError):  # it has just closed, or has no process
                info = request(socket, "pane.process_info", pane_id=pane["pane_id"])["process_info"]
                pids.append(int(info["shell_pid"] or 0))
    return pids


def session_of(server: PaneServer) -> str:
    if named := re.search(rf"/sessions/({SESSION_NAME})/herdr\.sock$", server.socket):
        return named[1]
    with contextlib.suppress(OSError):
        return proc.environ(server.process.pid).get("HERDR_SESSION") or DEFAULT_SESSION
    return DEFAULT_SESSION


def socket_of(session: str) -> str:
    """The socket of that session's running server; empty if none runs."""
    sockets = {server.socket for server in find() if session_of(server) == session}
    if len(sockets) > 1:
        raise PaneError(f"several herdr servers have a session called {session}")
    return sockets.pop() if sockets else ""


def run_command(words: Sequence[str], session: str, socket: str, timeout: float = TIMEOUT) -> Result:
    """Run herdr's command line. `--session` would override the socket, so it gets only one of the two."""
    env = {**os.environ, "HERDR_SOCKET_PATH": socket} if socket else None
    options = ["--session", session] if session and not socket else []
    return run([PROGRAM, *words, *options], timeout=timeout, env=env, limit=SCREEN_LIMIT)


def request(socket: str, method: str, **params: object) -> dict[str, Any]:
    """One call on the server's socket. It starts no process, and reaches what the command line does not."""
    try:
        reply = json.loads(_exchange(socket, {"id": "fm-guardian", "method": method, "params": params}))
        if "error" not in reply:
            return dict(reply["result"])
        code = printable(str(reply["error"]["code"]), 80)
    except TimeoutError:
        raise Unanswered(f"herdr did not answer {method}") from None
    except OSError as error:
        raise PaneError(f"herdr's socket {printable(socket)} cannot be used: {cause_of(error)}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise PaneError(f"herdr answered {method} with something else") from None
    raise (PaneGone if code == "pane_not_found" else PaneError)(f"herdr refused {method}: {code}")


def _exchange(path: str, message: dict[str, object]) -> bytes:
    import socket

    deadline, reply = time.monotonic() + TIMEOUT, b""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect(path)
        connection.sendall(json.dumps(message).encode() + b"\n")
        while not reply.endswith(b"\n"):
            if len(reply) > _REPLY_LIMIT:
                raise PaneError(f"herdr sent more than the limit of {_REPLY_LIMIT} bytes")
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            connection.settimeout(left)
            if not (more := connection.recv(1 << 16)):
                break
            reply += more
    return reply

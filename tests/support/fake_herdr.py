"""A fake herdr: a server on a socket, and a `herdr` on the world's PATH that talks to it.

Its commands and replies follow the source of herdr 0.8.2 (protocol 20).

    herdr = FakeHerdr(world)
    herdr.pane("w1:p1", agent="claude", status="idle", screen="...")     # a fixed screen, and no process
    agent = herdr.stand_in("w1:p2", mode="normal", home=home)            # a live StandIn; see its .endpoint
    herdr.run("w1:p3", ["bash", "--norc"])                               # any live program
    herdr.update("w1:p2", agent_status="working"); herdr.hand_off(); herdr.stop(); herdr.calls()

A live pane's program is a child of the server, as in herdr. A tmux pane lends it a terminal, and draws it.
The sockets are under a config folder that only the panes' variables name.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import termios
from pathlib import Path

# Gives up the terminal of its tmux pane, so that a child of the server can take it.
LEND_TERMINAL = """import fcntl, os, signal, sys, termios
signal.signal(signal.SIGHUP, signal.SIG_IGN)
fcntl.ioctl(0, termios.TIOCNOTTY)
with open(sys.argv[1], "w") as ready:
    ready.write(os.ttyname(0))
import select
hangup = select.poll()
hangup.register(0, 0)
hangup.poll()
"""
KEYS = {"enter": "\r", "esc": "\x1b", "escape": "\x1b", **{digit: digit for digit in "0123456789"}}


class FakeHerdr:
    def __init__(self, world, version=(0, 8, 2)):
        self.world, self.folder, self.servers = world, world.root / "herdr", {}
        self.folder.mkdir()
        # One world at a time: servers are found by session name, among all of the user's processes.
        lock = os.open(__file__, os.O_RDONLY)
        world.held.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX)
        (self.folder / "version").write_text(json.dumps(version))
        world.script("herdr", f'exec "{sys.executable}" -IS "{__file__}" "{self.folder}" "$@"')

    def socket(self, session="default"):
        return socket_in(self.folder, session)

    def pane(self, pane, *, agent=None, status="unknown", screen="", session="default", **more):
        self.update(pane, session, agent=agent, agent_status=status, screen=screen, **more)

    def run(self, pane, argv, *, cwd=None, **fields):
        """The pid of the pane's first process."""
        self.pane(pane, **fields)
        return self._ask("default", "fake.run", pane_id=pane, argv=argv, cwd=str(cwd or self.world.root))[
            "pid"
        ]

    def stand_in(self, pane="w1:p1", mode="normal", *, home=None):
        from fm_guardian.panes.model import Endpoint
        from tests.support.stand_in_agent import StandIn

        agent = StandIn(self.world, mode)
        self.run(pane, ["sh", "-c", f"exec {agent.command}"], cwd=home, agent="claude", status="idle")
        agent.wait_ready()
        agent.pane, agent.target = pane, f"default:{pane}"
        agent.endpoint = Endpoint("herdr", agent.target)
        if home:
            (home / "state/.lock").write_text(f"{agent.pid}\n")
        return agent

    def update(self, pane, session="default", **fields):
        """`agent`, `agent_status`, `screen`, `label`, `scrolled` rows, `refuses`: the sends that fail, or
        `pane_id`, which moves it."""
        self._ask(session, "fake.update", pane=pane, fields=fields)

    def type(self, pane, text):
        self._ask("default", "pane.send_text", pane_id=pane, text=text)

    def hand_off(self):
        """As `herdr update --handoff`: a new server has the panes, whose programs lose their parent."""
        state = self.folder / "handoff"
        state.write_text(json.dumps(self._ask("default", "fake.export")))
        self.stop()
        os.unlink(self.socket())
        os.unlink(self.socket().replace(".sock", "-client.sock"))
        self._start("default", "--handoff-import", state, "token")

    def stop(self):
        for server in self.servers.values():
            server.kill()
            server.wait()

    def calls(self):
        path = self.folder / "calls"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def _ask(self, session, method, **params):
        if session not in self.servers:
            self._start(session)
        return ask(self.socket(session), method, **params)["result"]

    def _start(self, session, *options):
        from tests.support.world import wait_for

        argv = [sys.executable, "-IS", __file__, self.folder, "server", *options, "--session", session]
        self.servers[session] = self.world.spawn(*argv)
        wait_for(lambda: ask(self.socket(session), "ping"), "the fake herdr to listen")


def socket_in(folder, session):
    return f"{folder}/herdr.sock" if session == "default" else f"{folder}/sessions/{session}/herdr.sock"


def ask(path, method, **params):
    """None if no server listens."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        try:
            connection.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        connection.sendall(
            json.dumps({"id": "cli:request", "method": method, "params": params}).encode() + b"\n"
        )
        return json.loads(connection.makefile().readline())


class Refusal(Exception):
    pass


class Inherited:
    """A pane's first process that an earlier server started. It stands where a Popen would."""

    def __init__(self, pid):
        self.pid, self._pidfd = pid, os.pidfd_open(pid)

    def wait(self, timeout):
        return 0 if select.select([self._pidfd], [], [], timeout)[0] else None

    def poll(self):
        return self.wait(0)


class Server:
    def __init__(self, folder, session):
        self.folder, self.session, self.path = folder, session, socket_in(folder, session)
        self.panes = {}  # by the first id of each

    def take_over(self, state):
        for key, pane in json.loads(Path(state).read_text()).items():
            self.panes[key] = pane | ({"child": Inherited(pane["child"])} if "child" in pane else {})
        return self

    def serve(self):
        Path("/proc/self/comm").write_text("herdr")
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        with socket.socket(socket.AF_UNIX) as terminals, socket.socket(socket.AF_UNIX) as api:
            for listener, path in ((terminals, self.path.replace(".sock", "-client.sock")), (api, self.path)):
                listener.bind(path)
                listener.listen()
            while True:
                with api.accept()[0] as connection, contextlib.suppress(OSError, ValueError):
                    request = json.loads(connection.makefile().readline())
                    try:
                        reply = {"result": self.answer(request["method"], **request["params"])}
                    except Refusal as refusal:
                        reply = {"error": {"code": str(refusal), "message": "refused"}}
                    connection.sendall(json.dumps({"id": request["id"], **reply}).encode() + b"\n")

    def answer(self, method, **params):
        # A pane closes when its first process ends.
        ended = [
            key for key, pane in self.panes.items() if "child" in pane and pane["child"].poll() is not None
        ]
        for key in ended:
            del self.panes[key]
        match method:
            case "ping":
                return {"type": "pong", "version": "0.8.2", "protocol": 20}
            case "fake.update":
                self.panes.setdefault(params["pane"], {"pane_id": params["pane"]}).update(params["fields"])
                return {}
            case "fake.export":
                return json.loads(json.dumps(self.panes, default=lambda child: child.pid))
            case "pane.list":
                return {"type": "pane_list", "panes": [self.describe(pane) for pane in self.panes.values()]}
            case "tab.list":
                tabs = [
                    {"tab_id": self.describe(pane)["tab_id"], "label": pane.get("label") or str(number)}
                    for number, pane in enumerate(self.panes.values(), 1)
                ]
                return {"type": "tab_list", "tabs": tabs}
            case "layout.apply" if params["root"]["type"] == "pane":
                name = f"w1:p{len(self.panes) + 100}"
                self.panes[name] = {"pane_id": name, "label": params.get("tab_label")}
                self.start(self.panes[name], params["root"]["command"], "/")
                return {"type": "layout_apply", "layout": {}}
            case "notification.show":
                return {"type": "notification_show", "shown": True, "reason": "shown"}
        for first_id, pane in self.panes.items():
            if params.get("pane_id") in (first_id, pane["pane_id"]):
                return self.answer_for(pane, method, params)
        raise Refusal("pane_not_found")

    def answer_for(self, pane, method, params):
        if method.removeprefix("pane.").replace("_", "-") in pane.get("refuses", ()):
            raise Refusal("pane_send_failed")
        match method:
            case "fake.run":
                return {"pid": self.start(pane, params["argv"], params["cwd"])}
            case "pane.get":
                return {"type": "pane_info", "pane": self.describe(pane)}
            case "pane.process_info":
                shell = {"shell_pid": pane["child"].pid} if "child" in pane else {}
                return {"type": "pane_process_info", "process_info": {"pane_id": pane["pane_id"], **shell}}
            case "pane.read":
                styled = ["-e"] if params.get("format") == "ansi" else []
                text = (
                    self.terminal(pane, "capture-pane", "-p", *styled) if "child" in pane else pane["screen"]
                )
                return {"type": "pane_read", "read": {"text": text.replace("\n", "\r\n") if styled else text}}
            case "pane.close":
                os.killpg(pane["child"].pid, signal.SIGHUP)
                pane["child"].wait(30)
            case "pane.send_keys" if not set(params["keys"]) <= set(KEYS):
                raise Refusal("invalid_key")
            case "pane.send_keys" | "pane.send_text":
                text = params.get("text") or "".join(KEYS[key] for key in params["keys"])
                if "child" in pane:
                    self.terminal(pane, "send-keys", "-H", *text.encode().hex(" ").split())
            case _:
                raise Refusal("invalid_request")
        return {"type": "ok"}

    def describe(self, pane):
        name = pane["pane_id"]
        scroll = {
            "offset_from_bottom": pane.get("scrolled", 0),
            "max_offset_from_bottom": 99,
            "viewport_rows": 30,
        }
        info = {
            "pane_id": name,
            "terminal_id": "t1",
            "workspace_id": name.partition(":")[0],
            "focused": False,
        }
        info |= {"tab_id": name.replace(":p", ":t"), "scroll": scroll, "revision": 1}
        info |= {"agent_status": pane.get("agent_status", "unknown")}
        if pane.get("agent"):
            info["agent"] = pane["agent"]
        if "child" in pane:
            info["terminal_title"] = self.terminal(pane, "display-message", "-p", "#{pane_title}").strip()
        return info

    def start(self, pane, argv, cwd):
        ready = f"{self.folder}/terminal-{pane['pane_id']}"
        os.mkfifo(ready)
        lender = [sys.executable, "-IS", "-c", LEND_TERMINAL, ready]
        pane["behind"] = self.tmux("new-session", "-dPF", "#{pane_id}", "-x100", "-y30", *lender).strip()
        terminal = os.open(Path(ready).read_text(), os.O_RDWR | os.O_NOCTTY)
        os.unlink(ready)
        env = {name: value for name, value in os.environ.items() if name not in ("TMUX", "TMUX_PANE")}
        env |= {"HERDR_ENV": "1", "HERDR_PANE_ID": pane["pane_id"], "HERDR_SOCKET_PATH": self.path}
        pane["child"] = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env | {"TERM": "xterm-256color"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(terminal)
        return pane["child"].pid

    def terminal(self, pane, command, *more):
        return self.tmux(command, "-t", pane["behind"], *more)

    def tmux(self, *words):
        argv = ["tmux", "-u", "-L", "herdr", *words]
        return subprocess.run(argv, capture_output=True, check=True, timeout=30).stdout.decode()


def main(folder, *arguments):
    words, session, path = list(arguments), "default", os.environ.get("HERDR_SOCKET_PATH")
    if "--session" in words:
        at = words.index("--session")
        session, words, path = words[at + 1], words[:at] + words[at + 2 :], None
    if words == ["server"]:
        Server(folder, session).serve()
    if words[:2] == ["server", "--handoff-import"]:
        Server(folder, session).take_over(words[2]).serve()
    with open(f"{folder}/calls", "a") as file:
        file.write(json.dumps(arguments) + "\n")
    path = path or socket_in(f"{os.environ.get('XDG_CONFIG_HOME') or Path.home() / '.config'}/herdr", session)
    version = json.loads(Path(folder, "version").read_text())
    match words:
        case ["status", "--json"]:
            running = bool(ask(path, "ping"))
            status = {"status": "running" if running else "not_running", "running": running, "socket": path}
            print(json.dumps({"server": status}))
            return
        case ["notification", "show", title, *_]:
            reply = ask(path, "notification.show", title=title)
        case ["pane", "get" | "close" as verb, pane]:
            reply = ask(path, f"pane.{verb}", pane_id=pane)
        case ["pane", "process-info", "--pane", pane] if version >= [0, 7, 0]:
            reply = ask(path, "pane.process_info", pane_id=pane)
        case ["pane", "read", pane, "--source", source, "--format", form]:
            reply = ask(path, "pane.read", pane_id=pane, source=source, format=form)
        case ["pane", "send-text", pane, *text]:
            reply = ask(path, "pane.send_text", pane_id=pane, text=" ".join(text))
        case ["pane", "send-keys", pane, *keys]:
            reply = ask(path, "pane.send_keys", pane_id=pane, keys=keys)
        case _:
            print("herdr pane commands:", file=sys.stderr)
            sys.exit(2)
    if reply is None and version < [0, 8, 0]:
        sys.exit("Error: Os { code: 111, kind: ConnectionRefused }")
    reply = reply or {"error": {"code": "server_not_running", "message": "server is not running"}}
    if "error" in reply:
        sys.exit(json.dumps(reply, separators=",:"))
    if words[1] == "read":
        sys.stdout.buffer.write(reply["result"]["read"]["text"].encode())
    elif not words[1].startswith("send"):
        print(json.dumps(reply))


if __name__ == "__main__":
    main(*sys.argv[1:])

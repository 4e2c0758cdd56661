"""A fake `herdr` on the world's PATH, with the replies that herdr 0.8.2 documents.

    herdr = FakeHerdr(world)
    herdr.pane("w1:p1", agent="claude", status="idle", screen="...")     # a fixed screen
    agent = herdr.stand_in("w1:p2", mode="normal", home=home)            # a live StandIn; see its .endpoint
    herdr.update("w1:p2", agent_status="working"); herdr.stop(); herdr.calls()

A live pane is a tmux pane behind the scenes, so that a real terminal draws it.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


class FakeHerdr:
    def __init__(self, world):
        self.world, self.folder = world, world.root / "herdr"
        self.folder.mkdir()
        self.state = {"running": True, "panes": {}}
        self._save()
        world.script("herdr", f'exec "{sys.executable}" -IS "{__file__}" "{self.folder}" "$@"')

    def pane(self, pane, *, agent=None, status="unknown", screen="", session="default", **more):
        fields = {"agent": agent, "agent_status": status, "screen": screen, **more}
        self.state["panes"][f"{session}:{pane}"] = fields
        self._save()

    def stand_in(self, pane="w1:p1", mode="normal", *, home=None):
        from fm_guardian.panes.model import Endpoint
        from tests.support.stand_in_agent import StandIn

        agent = StandIn(self.world, mode)
        start = ["-u", "-L", "herdr", "new-session", "-dPF", "#{socket_path}\t#{pane_id}", "-x100", "-y30"]
        command = f"exec env -u TMUX -u TMUX_PANE HERDR_ENV=1 HERDR_PANE_ID={pane} {agent.command}"
        behind = self.world.tmux(*start, "-c", home or self.world.root, command).split("\t")
        agent.wait_ready()
        agent.pane, agent.target = pane, f"default:{pane}"
        agent.endpoint = Endpoint("herdr", agent.target)
        self.pane(pane, agent="claude", status="idle", behind=behind)
        if home:
            (home / "state/.lock").write_text(f"{agent.pid}\n")
        return agent

    def update(self, pane, session="default", **fields):
        """`agent`, `agent_status`, `screen`, or `refuses`: the send commands that fail."""
        self.state["panes"][f"{session}:{pane}"].update(fields)
        self._save()

    def stop(self):
        self.state["running"] = False
        self._save()

    def calls(self):
        path = self.folder / "calls"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def _save(self):
        (self.folder / "next").write_text(json.dumps(self.state))
        (self.folder / "next").replace(self.folder / "state")


def main(folder, *arguments):
    with open(f"{folder}/calls", "a") as file:
        file.write(json.dumps(arguments) + "\n")
    state, words = json.loads(Path(folder, "state").read_text()), list(arguments)
    session = os.environ.get("HERDR_SESSION", "default")
    if "--session" in words:
        at = words.index("--session")
        session, words = words[at + 1], words[:at] + words[at + 2 :]
    request = f"cli:{words[0]}:{words[1]}" if "send" not in words[1] else "cli:request"

    def fail(code, message):
        sys.exit(json.dumps({"error": {"code": code, "message": message}, "id": request}, separators=",:"))

    if words[0] != "pane" or words[1] not in ("get", "read", "send-text", "send-keys"):
        print("usage: herdr pane <get|read|send-text|send-keys>", file=sys.stderr)
        sys.exit(2)
    if not state["running"]:
        fail("server_not_running", "server is not running")
    _, verb, name, *rest = words
    pane = state["panes"].get(f"{session}:{name}") or fail("pane_not_found", f"pane {name} not found")

    def terminal(command, *more):
        socket, target = pane["behind"]
        argv = ["tmux", "-u", "-S", socket, command, "-t", target, *more]
        return subprocess.run(argv, capture_output=True, check=True, timeout=30).stdout

    if verb == "get":
        info = {"pane_id": name, "terminal_id": "t1", "workspace_id": "w1", "tab_id": "w1:t1"}
        info |= {"focused": False, "agent_status": pane["agent_status"], "revision": 1}
        info |= {"agent": pane["agent"]} if pane["agent"] else {}
        print(json.dumps({"id": request, "result": {"type": "pane_info", "pane": info}}))
    elif verb == "read":
        screen = terminal("capture-pane", "-ep") if "behind" in pane else pane["screen"].encode()
        plain = re.sub(rb"\x1b\[[0-9;:]*m", b"", screen)
        sys.stdout.buffer.write(screen.replace(b"\n", b"\r\n") if "ansi" in rest else plain)
    elif verb in pane.get("refuses", ()):
        fail("pane_send_failed", "the write was refused")
    elif verb == "send-keys" and rest != ["enter"]:
        fail("invalid_key", f"unsupported key {rest[0]}")
    elif "behind" in pane:
        data = " ".join(rest).encode() if verb == "send-text" else b"\r"
        terminal("send-keys", "-H", *data.hex(" ").split())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A stand-in agent: a program called `claude` that draws a composer and records every byte it is sent.

    agent = StandIn.in_tmux(world, mode="busy")      # .pid, .pane, .target, .endpoint
    agent.set_mode("normal"); agent.draft("hold the merge")
    agent.received(), agent.pastes(), agent.submitted()

Modes, which can be joined with spaces:
    normal              Enter submits
    busy                shows a busy footer
    never-confirms      Enter does nothing: the text stays in the composer
    hides-composer      Enter submits, and then the screen shows no composer until the mode is set again
    swallows-enter      the first Enter after a paste does nothing
    queues              Enter turns it busy, and the text stays in the composer for five seconds more
    strips-mark         removes U+2063, and then wants a second Enter
    collapses           shows a paste as [Pasted text #1]
    scrolls             shows only the composer's last two rows
    deaf                shows nothing of what it is sent
    interleaves         someone types a word just after each paste
    menu                shows the usage-limit menu
"""

import codecs
import json
import os
import select
import shlex
import sys
import tempfile
import time
import tty
from pathlib import Path

PASTE, END = "\x1b[200~", "\x1b[201~"


class StandIn:
    def __init__(self, world, mode="normal"):
        self.world = world
        self.folder = Path(tempfile.mkdtemp(prefix="agent", dir=world.root))
        self.program = self.folder / "claude"
        self.program.write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
        self.program.chmod(0o755)
        self.command = shlex.quote(str(self.program))
        self._write("control", {"serial": 0, "mode": mode})

    @classmethod
    def in_tmux(cls, world, mode="normal", *, window="captain", home=None, columns=100):
        """In a new window of the session `fleet`. With `home`, it runs there and holds that home's lock."""
        from fm_guardian.panes.model import Endpoint

        agent = cls(world, mode)
        if world.run("tmux", "has-session", "-t", "=fleet", code=None).returncode == 0:
            start = ["new-window", "-t", "fleet:"]
        else:
            start = ["-u", "new-session", "-s", "fleet", "-x", columns, "-y", 30]
        options = ["-d", "-P", "-F", "#{pane_id}", "-n", window, "-c", home or world.root]
        agent.pane = world.tmux(*start, *options, f"exec {agent.command}")
        agent.target = f"fleet:{window}"
        agent.endpoint = Endpoint("tmux", agent.pane)
        agent.wait_ready()
        if home:
            (home / "state/.lock").write_text(f"{agent.pid}\n")
        return agent

    def wait_ready(self):
        """For one started by other means, such as typing `.command` into a shell."""
        from tests.support.world import wait_for

        self.pid = int(wait_for(lambda: (self.folder / "pid").read_text(), "the stand-in to start"))

    def set_mode(self, mode):
        self._control(mode=mode)

    def draft(self, text):
        """Replace the composer's text as the captain would, without adding to `received`."""
        self._control(draft=text)

    def received(self):
        path = self.folder / "input"
        return path.read_bytes() if path.exists() else b""

    def pastes(self):
        return [part.partition(END)[0] for part in self.received().decode().split(PASTE)[1:]]

    def submitted(self):
        path = self.folder / "submitted"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def _control(self, **change):
        from tests.support.world import wait_for

        serial = json.loads((self.folder / "control").read_text())["serial"] + 1
        self._write("control", {"serial": serial, **change})
        wait_for(lambda: (self.folder / "drawn").read_text() == str(serial), "the stand-in to redraw")

    def _write(self, name, value):
        (self.folder / "next").write_text(json.dumps(value))
        (self.folder / "next").replace(self.folder / name)


class Program:
    def __init__(self, folder):
        self.folder, self.modes, self.serial = folder, [], None
        self.text, self.history, self.unread = "", [], ""
        self.swallow = self.hidden = self.pasted = False
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def run(self):
        tty.setraw(0)
        os.write(1, b"\x1b[?2004h")
        while True:
            control = json.loads((self.folder / "control").read_text())
            if control["serial"] != self.serial:
                self.serial = control["serial"]
                if "mode" in control:
                    self.modes, self.hidden = control["mode"].split(), False
                if "draft" in control:
                    self.text, self.pasted = control["draft"], False
                self.draw()
                self.sync()
                (self.folder / "drawn").write_text(str(self.serial))
                if not (self.folder / "pid").exists():
                    (self.folder / "pid").write_text(str(os.getpid()))
            if self.unread or select.select([0], [], [], 0.05)[0]:
                self.take()
                self.draw()

    def sync(self):
        """Ask the terminal for its status: once it answers, it has drawn all that came before."""
        os.write(1, b"\x1b[5n")
        data = b""
        while b"\x1b[0n" not in data:
            data += self.read()
        self.record(data.replace(b"\x1b[0n", b""))

    def read(self):
        return os.read(0, 65536) or sys.exit()

    def record(self, data):
        with open(self.folder / "input", "ab") as file:
            file.write(data)
        self.unread += self.decoder.decode(data)

    def take(self):
        while not self.unread or (self.unread.startswith(PASTE) and END not in self.unread):
            self.record(self.read())
        if self.unread.startswith(PASTE):
            text, _, self.unread = self.unread[len(PASTE) :].partition(END)
            self.pasted, self.swallow = True, "swallows-enter" in self.modes
            if "strips-mark" in self.modes and "\u2063" in text:
                text, self.swallow = text.replace("\u2063", ""), True
            self.text += text + (" wait" if "interleaves" in self.modes else "")
        else:
            key, self.unread = self.unread[0], self.unread[1:]
            if key != "\r":
                self.text += key
            elif self.swallow:
                self.swallow = False
            elif self.text and "never-confirms" not in self.modes:
                if "queues" in self.modes:
                    self.modes.append("busy")
                    self.draw()
                    time.sleep(5)
                with open(self.folder / "submitted", "a") as file:
                    file.write(json.dumps(self.text) + "\n")
                self.history.append(self.text)
                self.text, self.pasted, self.hidden = "", False, "hides-composer" in self.modes
        if "deaf" in self.modes:
            self.text = ""

    def draw(self):
        columns = os.get_terminal_size(1).columns
        rule, room = "\x1b[38;5;244m" + "─" * columns + "\x1b[0m", columns - 3
        shown = "[Pasted text #1]" if self.pasted and "collapses" in self.modes else self.text
        lines = [row[at : at + room] for row in shown.split("\n") for at in range(0, len(row) or 1, room)]
        lines = lines[-2:] if "scrolls" in self.modes else lines
        rows = [f"❯ {said[:room]}" for said in self.history[-3:]] + ["", rule]
        cursor = ""
        if "menu" in self.modes:
            rows += [" What do you want to do?", " ❯ 1. Stop and wait for limit to reset", "   2. Upgrade"]
            rows += ["", " Enter to confirm · Esc to cancel"]
        elif self.hidden:
            rows = ["redrawing"]
        else:
            rows += ["❯\xa0" + lines[0], *("  " + line for line in lines[1:])]
            rows[-1] += "\x1b7"
            rows += [rule, "  ? for shortcuts" + (" · esc to interrupt" if "busy" in self.modes else "")]
            cursor = "\x1b8"
        os.write(1, ("\x1b[H\x1b[J" + "\r\n".join(rows) + cursor).encode())


if __name__ == "__main__":
    Program(Path(sys.argv[0]).parent).run()

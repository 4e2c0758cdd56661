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

With `harness="claude"` or `"codex"` it also has turns, and writes that program's records: pid file,
transcript, title and alternate screen. It honours CLAUDE_CONFIG_DIR, CODEX_HOME, `--resume ID` and
`resume ID`, and tidies up at SIGHUP and SIGTERM as the real one does.

    agent = StandIn.in_tmux(world, harness="codex", shell=True)      # .conversation, .transcript, .pid_file
    agent.play("permission")                   # now, in the running turn or a new one
    agent.next_turns("limit", until=epoch)     # what each submitted prompt comes to; at first "finished"
    agent.choose("plan", model="Haiku 5.5")    # as a person would; Codex takes a sandbox's name
    agent.quit()

As Claude it takes a digit or Esc at a permission, a question or a plan, and records the answer.

    agent.play("permission", words="make deploy")      # `words` is the command, the question or the plan
    agent.queue("permission", words="make clean")      # shown as soon as the one before it is answered
    agent.answered()       # [["make deploy", "Yes"], ["make clean", "Esc"]]: each dialog's words and label
    agent.ran()            # ["make deploy"]: those that got a Yes of any kind. Nothing is really run

A question's options are `billing` and `search`. With nothing queued, an answer finishes the turn, and a
refusal interrupts it, as Esc does while it works.

Shift-Tab puts Claude into plan mode. It also honours the flags of its modes,
Claude's `--worktree NAME` and `--fork-session`, and Codex's `-C`.

A file in its `.folder` changes each later start: `dies` exits 1, `quits` exits 0, `dialog` shows its text
and waits for Enter, `slow` draws nothing for five seconds, `forgets` opens a new conversation whatever it
is told, and `comes-up-in` names the mode that it takes. `--help` prints the file `help`, or hangs.
Once it has tidied up, it does not exit for as long as the file `lingers` is there.

Stops: working, permission, question, 429, 401, 529, limit, finished. Claude also has plan, interrupted,
background (it waits for its agents), limit-armed (its own wait) and limit-menu; Esc ends the last two.
"""

import atexit
import codecs
import contextlib
import json
import os
import select
import shlex
import shutil
import signal
import sys
import tempfile
import time
import tty
from pathlib import Path

PASTE, END, SHIFT_TAB = "\x1b[200~", "\x1b[201~", "\x1b[Z"


class StandIn:
    def __init__(self, world, mode="normal", harness=None):
        self.world = world
        self.folder = Path(tempfile.mkdtemp(prefix="agent", dir=world.root))
        self.program = self.folder / (harness or "claude")
        self.program.write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
        self.program.chmod(0o755)
        self.command = shlex.quote(str(self.program))
        self._write("control", {"serial": 0, "mode": mode})
        if harness:
            shutil.copy(Path(__file__).with_name("stand_in_turns.py"), self.folder)

    @classmethod
    def in_tmux(
        cls, world, mode="normal", *, window="captain", home=None, columns=100,
        harness=None, cwd=None, shell=False, launch="{}", server=None,
    ):  # fmt: skip
        """In a new window of the session `fleet`. With `home`, it runs there and holds that home's lock.

        `shell` starts it from an interactive shell, which stays. `launch` is its command line, with `{}` for
        the program. `server` is a name for `tmux -L`. With `window=None`, nobody has named the window.
        """
        from fm_guardian.panes.model import Endpoint

        agent = cls(world, mode, harness)
        at, command = ["-L", server] if server else [], launch.format(agent.command)
        if world.run("tmux", *at, "has-session", "-t", "=fleet", code=None).returncode == 0:
            start = ["new-window", "-t", "fleet:"]
        else:
            start = ["-u", "new-session", "-s", "fleet", "-x", columns, "-y", 30]
        options = [
            "-d",
            "-P",
            "-F",
            "#{pane_id}",
            "-c",
            cwd or home or world.root,
            *(["-n", window] if window else []),
        ]
        agent.pane = world.tmux(*at, *start, *options, "exec bash --norc -i" if shell else f"exec {command}")
        if shell:
            world.tmux(*at, "send-keys", "-t", agent.pane, command, "Enter")
        agent.target = f"fleet:{window}"
        agent.endpoint = Endpoint(
            "tmux", agent.pane, f"{world.run_dir}/tmux-{os.getuid()}/{server}" if server else ""
        )
        agent.wait_ready()
        if home:
            (home / "state/.lock").write_text(f"{agent.pid}\n")
        return agent

    def wait_ready(self):
        """For one started by other means, such as typing `.command` into a shell."""
        from tests.support.world import wait_for

        self.pid = int(wait_for(lambda: (self.folder / "pid").read_text(), "the stand-in to start"))
        if (self.folder / "records").exists():
            self.conversation, transcript, pid_file = json.loads((self.folder / "records").read_text())
            self.transcript, self.pid_file = Path(transcript), pid_file and Path(pid_file)

    def play(self, stop, *, until=None, prompt="Any news", words=None):
        self._control(play=[stop, until, prompt, words])

    def queue(self, stop, *, words=None):
        self._control(queue=[stop, words])

    def answered(self):
        path = self.folder / "answered"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def ran(self):
        return [words for words, label in self.answered() if label.startswith("Yes")]

    def next_turns(self, stop, *, until=None):
        self._control(next=[stop, until])

    def set_up(self, mode="normal", **more):
        """For this start and each later one, so it does not wait. `once` is the next prompt's short stop."""
        serial = json.loads((self.folder / "control").read_text())["serial"] + 1
        self._write("control", {"serial": serial, "mode": mode, **more})

    def choose(self, mode, model=None):
        self._control(choose=[mode, model])

    def quit(self):
        """As a person would, by a command. It has ended when this returns, unless it has its own pids."""
        from tests.support.world import is_running, wait_for

        self._control(quit=True)
        wait_for(lambda: self.pid < 10 or not is_running(self.pid), "the stand-in to quit")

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

    def starts(self):
        """Each start's pid, time, arguments, folder, variables and umask."""
        return [json.loads(line) for line in (self.folder / "starts").read_text().split("\n")[:-1]]

    def states(self):
        """Each change of its `pid`, `stop`, `words`, `mode` or `turns`, with the monotonic time as `at`."""
        path = self.folder / "states"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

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
        self.swallow = self.hidden = self.pasted = self.announced = False
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.turns, self.next, self.once, self.noted = None, ["finished", None], None, None

    def keep_records(self):
        sys.path.insert(0, str(self.folder))
        from stand_in_turns import TURNS

        self.turns = turns = TURNS[Path(sys.argv[0]).name]()
        paths = [turns.conversation, str(turns.transcript), turns.pid_file and str(turns.pid_file)]
        (self.folder / "records").write_text(json.dumps(paths))
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, self.end_by_signal)
        atexit.register(self.tidy_up)
        os.write(1, b"\x1b[?1049h")

    def end_by_signal(self, number, _):
        """It does the tidying itself. A closed window also ends the input, so it may cut into an exit."""
        self.tidy_up()
        os._exit(128 + number)

    def tidy_up(self):
        self.turns.close()
        with contextlib.suppress(OSError):  # its terminal has gone
            os.write(1, b"\x1b[?2004l\x1b[?1049l\x1b]0;\x07")
        while (self.folder / "lingers").exists():
            time.sleep(0.05)

    def note_start(self):
        start = {"pid": os.getpid(), "at": time.time(), "argv": sys.argv[1:], "cwd": os.getcwd()}
        start |= {"env": dict(os.environ), "umask": (umask := os.umask(0))}
        os.umask(umask)
        with open(self.folder / "starts", "a") as file:
            file.write(json.dumps(start) + "\n")
        if (self.folder / "dies").exists():
            sys.exit("Error: the model is not available")
        if (self.folder / "quits").exists():
            sys.exit()
        if (self.folder / "slow").exists():
            time.sleep(5)
        if (self.folder / "dialog").exists():
            words = (self.folder / "dialog").read_text()
            print(
                f"{words}\n ❯ 1. Yes, trust this folder\n   2. No, exit\n\n Enter to confirm · Esc to cancel"
            )
            sys.stdin.readline()

    def run(self):
        if "--help" in sys.argv:
            return (
                print((self.folder / "help").read_text())
                if (self.folder / "help").exists()
                else time.sleep(600)
            )
        self.note_start()
        tty.setraw(0)
        if (self.folder / "stand_in_turns.py").exists():
            self.keep_records()
        os.write(1, b"\x1b[?2004h")
        while True:
            control = json.loads((self.folder / "control").read_text())
            if control["serial"] != self.serial:
                # A second start, as after a crash, does not play the last order again.
                control = (
                    control if self.serial is not None or "mode" in control else {"serial": control["serial"]}
                )
                self.serial = control["serial"]
                if "play" in control:
                    self.turns.play(*control["play"])
                if "queue" in control:
                    self.turns.queued.append(control["queue"])
                if "choose" in control:
                    self.turns.choose(*control["choose"])
                self.next, self.once = control.get("next", self.next), control.get("once", self.once)
                if "mode" in control:
                    self.modes, self.hidden = control["mode"].split(), False
                if "draft" in control:
                    self.text, self.pasted = control["draft"], False
                self.draw()
                self.sync()
                (self.folder / "drawn").write_text(str(self.serial))
                if not self.announced:
                    self.announced = (self.folder / "pid").write_text(str(os.getpid()))
                if "quit" in control:
                    return None
            if self.unread or select.select([0], [], [], 0.05)[0]:
                self.take()
                self.draw()

    def sync(self):
        """Ask the terminal for its status: once it answers, it has drawn all that came before."""
        if (
            os.environ.get("TERM_PROGRAM") == "bare"
        ):  # a `Terminal`, which nobody reads and which never answers
            return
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
            key = SHIFT_TAB if self.unread.startswith(SHIFT_TAB) else self.unread[0]
            self.unread = self.unread[len(key) :]
            if self.turns and ("deaf" in self.modes or self.turns.press(key)):
                pass
            elif self.turns and key == "\x1b":
                self.turns.escape()
            elif self.turns and key == SHIFT_TAB:
                self.turns.choose("plan")
            elif key != "\r":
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
                if self.turns:
                    self.turns.play(*([self.once, time.time() + 3] if self.once else self.next), self.text)
                    self.once = None
                self.text, self.pasted, self.hidden = "", False, "hides-composer" in self.modes
        if "deaf" in self.modes:
            self.text = ""

    def note_state(self, turns):
        mode = getattr(turns, "mode", None) or turns.settings
        state = {"pid": os.getpid(), "stop": turns.stop, "words": turns.words, "mode": mode}
        state["turns"] = len(self.history)
        if state != self.noted:
            self.noted = state
            with open(self.folder / "states", "a") as file:
                file.write(json.dumps(state | {"at": time.monotonic()}) + "\n")

    def draw(self):
        columns = os.get_terminal_size(1).columns
        rule, room = "\x1b[38;5;244m" + "─" * columns + "\x1b[0m", columns - 3
        shown = "[Pasted text #1]" if self.pasted and "collapses" in self.modes else self.text
        lines = [row[at : at + room] for row in shown.split("\n") for at in range(0, len(row) or 1, room)]
        lines = lines[-2:] if "scrolls" in self.modes else lines
        rows = [f"❯ {said[:room]}" for said in self.history[-3:]] + ["", rule]
        cursor, title, glyph, footer, busy = "", "", "❯", [], "busy" in self.modes
        if turns := self.turns:
            self.note_state(turns)
            rows = [row[: room + 2] for row in turns.history[-8:]] + ["", rule]
            title, glyph, footer = f"\x1b]0;{turns.title()}\x07", turns.glyph, turns.footer()
            busy = busy or turns.stop == "working"
        if turns and turns.dialog():
            rows += turns.dialog()
        elif "menu" in self.modes:
            rows += [" What do you want to do?", " ❯ 1. Stop and wait for limit to reset", "   2. Upgrade"]
            rows += ["", " Enter to confirm · Esc to cancel"]
        elif self.hidden:
            rows = ["redrawing"]
        else:
            rows += [f"{glyph}\xa0{lines[0]}", *("  " + line for line in lines[1:])]
            rows[-1] += "\x1b7"
            rows += [rule, *footer, "  ? for shortcuts" + (" · esc to interrupt" if busy else "")]
            cursor = "\x1b8"
        os.write(1, (f"{title}\x1b[H\x1b[J" + "\r\n".join(rows) + cursor).encode())


if __name__ == "__main__":
    Program(Path(sys.argv[0]).parent).run()

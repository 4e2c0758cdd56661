"""What a stand-in agent writes and draws for each turn, in the formats of Claude Code and of Codex.

It runs inside the stand-in's own process, so it imports only the standard library.
"""

import itertools
import json
import os
import re
import sys
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

COMMAND = "touch ../harbour.log"
QUESTION = "Which branch should I merge first?"
OPTIONS = {"billing": "The invoices", "search": "The index"}
PLAN = "1. Move the invoices\n2. Rebuild the index"
REPLY = "Noted by the stand-in."
FAILURES = ("limit", "limit-armed", "limit-menu", "429", "401", "529")
MODE_ROWS = {
    "plan": "⏸ plan mode on",
    "acceptEdits": "⏵⏵ accept edits on",
    "bypassPermissions": "⏵⏵ bypass permissions on",
    "turbo": "⏵⏵ turbo mode on",
}
RUNNING = ("working", "permission", "question", "plan")
LABELS = {
    "permission": ["Yes", "Yes, and always allow access from this project", "No"],
    "question": [*OPTIONS, "Type something else"],
    "plan": ["Yes, and use auto mode", "Yes, manually approve edits", "Tell Claude what to change"],
}


def _sandbox(preset, *writable):
    entries = [{"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"}]
    entries += [
        {"path": {"type": "special", "value": {"kind": kind}}, "access": "write"} for kind in writable
    ]
    profile = {"type": "managed", "file_system": {"type": "restricted", "entries": entries}}
    return {
        "permission_profile": profile | {"network": "restricted"},
        "active_permission_profile": preset and {"id": preset},
    }


SANDBOXES = {
    "read-only": _sandbox(None),
    "preset": _sandbox(":workspace", "project_roots"),
    "workspace-write": _sandbox(None, "project_roots"),
    "danger-full-access": {"permission_profile": {"type": "disabled"}, "active_permission_profile": None},
}


def _stamp():
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _append(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        file.write("".join(json.dumps(record) + "\n" for record in records))


def _given(*flags):
    """The value of the last of these flags."""
    words = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    return next((value for word, value in reversed(list(itertools.pairwise(words))) if word in flags), None)


class Turns:
    """`stop` is what the last turn has come to, and `history` the rows above the composer."""

    def __init__(self):
        self.stop, self.until, self.history, self.name = "finished", 0, [], ""
        self.words, self.queued = None, []  # of the dialog that is up, and the dialogs behind it
        resumed = _given("--session-id") or (None if "--fork-session" in sys.argv else _given(self.resume))
        if (Path(sys.argv[0]).parent / "forgets").exists():
            resumed = None
        self.conversation = resumed or str(uuid.uuid4())
        self.open()
        if (stuck_in := Path(sys.argv[0]).parent / "comes-up-in").exists():
            self.choose(stuck_in.read_text())

    def play(self, stop, until=None, prompt="Any news", words=None):
        """Begin a turn unless one runs, and bring it to `stop`."""
        if self.stop not in RUNNING:
            self.history += ["", f"{self.glyph} {prompt}"]
            self.begin(prompt)
        self.stop, self.until = stop, int(until or time.time() + 7200)
        self.words = words
        self.reach()

    def close(self):
        pass

    def press(self, key):
        """Whether a dialog took the key."""
        return False


class ClaudeTurns(Turns):
    glyph, resume = "❯", "--resume"

    def open(self):
        bypass = "--dangerously-skip-permissions" in sys.argv
        self.mode = "bypassPermissions" if bypass else _given("--permission-mode") or "default"
        if name := _given("-w", "--worktree"):
            os.makedirs(f".claude/worktrees/{name}", exist_ok=True)
            os.chdir(f".claude/worktrees/{name}")
        folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
        project = re.sub("[^A-Za-z0-9]", "-", os.getcwd())
        self.transcript = folder / f"projects/{project}/{self.conversation}.jsonl"
        self.pid_file = folder / f"sessions/{os.getpid()}.json"
        self.pid_file.parent.mkdir(parents=True, exist_ok=True)
        self.publish("idle")

    def close(self):
        self.pid_file.unlink(missing_ok=True)

    def title(self):
        return "✳ Claude Code"

    def choose(self, mode, model=None):
        self.mode = mode or self.mode
        if model:
            said = (
                f"<local-command-stdout>Set model to `{model}` for this session only</local-command-stdout>"
            )
            self.record("user", message={"role": "user", "content": said})

    def publish(self, status, **more):
        ticks = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
        record = {"pid": os.getpid(), "sessionId": self.conversation, "cwd": os.getcwd(), "procStart": ticks}
        record |= {
            "kind": "interactive",
            "status": status,
            "statusUpdatedAt": int(time.time() * 1000),
            **more,
        }
        self.pid_file.with_suffix(".tmp").write_text(json.dumps(record))
        self.pid_file.with_suffix(".tmp").replace(self.pid_file)

    def record(self, kind, **fields):
        common = {"isSidechain": False, "uuid": str(uuid.uuid4()), "sessionId": self.conversation}
        _append(self.transcript, common | {"type": kind, "timestamp": _stamp(), "cwd": os.getcwd()} | fields)

    def answer(self, block, stop_reason, **fields):
        message = {
            "id": str(uuid.uuid4()),
            "role": "assistant",
            "content": [block],
            "stop_reason": stop_reason,
        }
        self.record("assistant", message=message, **fields)

    def begin(self, prompt):
        self.record("user", message={"role": "user", "content": prompt}, permissionMode=self.mode)
        self.publish("busy")

    def reach(self):
        if self.stop == "working":
            self.publish("busy")
        elif self.stop in RUNNING:
            self.ask()
        elif self.stop in FAILURES:
            self.fail()
        elif self.stop == "background":  # its pid file stays busy
            self.answer({"type": "text", "text": REPLY}, "end_turn")
            self.record("system", subtype="turn_duration", pendingBackgroundAgentCount=1)
            self.history += ["", f"● {REPLY}", "", "✻ Waiting for 1 background agent to finish"]
        elif self.stop == "interrupted":
            self.record("user", message={"role": "user", "content": "[Request interrupted by user]"})
            self.publish("idle")
        else:
            self.answer({"type": "text", "text": self.words or REPLY}, "end_turn")
            self.record("system", subtype="turn_duration")
            self.history += ["", f"● {REPLY}", "", "✻ Worked for 0s"]
            self.publish("idle")

    def reset_time(self):
        form = "%-I:%M%P" if self.until - time.time() < 86400 else "%b %-d, %-I:%M%P"
        return time.strftime(form, time.gmtime(self.until))

    def fail(self):
        limit = {"error": "rate_limit", "apiError": "usage_limit_reached"}
        text, fields = {
            "429": ("API Error: Request rejected (429) · Slow down.", {"error": "rate_limit"}),
            "401": ("Please run /login · API Error: 401 Token expired.", {"error": "authentication_failed"}),
            "529": ("API Error: 529 Overloaded.", {"error": "server_error"}),
        }.get(self.stop) or (
            f"You've hit your 5-hour limit · resets {self.reset_time()} (UTC)",
            limit | {"quotaLimits": {"resetsAt": self.until, "rateLimitType": "five_hour"}},
        )
        self.answer({"type": "text", "text": text}, "stop_sequence", isApiErrorMessage=True, **fields)
        self.history += [f"  ⎿  {text}"] if "limit" in self.stop else ["", f"∷ {text}"]
        if self.stop == "limit-armed":
            notice = f"Usage limit reached · set to continue automatically at {self.reset_time()}"
            self.record("system", subtype="informational", content=notice)
            self.history += ["", f"∷ {notice}"]
        if self.stop == "limit-menu":
            self.publish("waiting", waitingFor="dialog open")
        else:
            self.publish("idle")

    def ask(self):
        self.words = self.words or {"permission": COMMAND, "question": QUESTION, "plan": PLAN}[self.stop]
        options = [{"label": label, "description": words} for label, words in OPTIONS.items()]
        name, given = {
            "permission": ("Bash", {"command": self.words}),
            "question": ("AskUserQuestion", {"questions": [{"question": self.words, "options": options}]}),
            "plan": ("ExitPlanMode", {"plan": self.words}),
        }[self.stop]
        self.call = f"toolu_{uuid.uuid4().hex}"
        self.answer({"type": "tool_use", "id": self.call, "name": name, "input": given}, "tool_use")
        self.publish("waiting", waitingFor="input needed" if self.stop == "question" else "permission prompt")

    def press(self, key):
        if self.stop not in LABELS:
            return False
        if label := dict(zip("123", LABELS[self.stop], strict=True), **{"\x1b": "Esc"}).get(key):
            self.settle(label)
        return True

    def settle(self, label):
        _append(Path(sys.argv[0]).parent / "answered", [self.words, label])
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": self.call}]}
        if label in ("Esc", LABELS[self.stop][-1]):
            self.record("user", message=result, toolDenialKind="user-rejected")
            after = ["interrupted", None]
        elif self.stop == "question":
            self.record("user", message=result, toolUseResult={"answers": {self.words: label}})
            after = ["finished", None]
        else:
            _append(self.transcript, {"type": "call-started", "toolUseId": self.call})
            self.record("user", message=result)
            after = ["finished", None]
        self.stop, self.words = self.queued.pop(0) if self.queued else after
        self.reach()

    def escape(self):
        if self.stop in ("limit-menu", "limit-armed"):
            self.stop = "limit"
            self.publish("idle")
        elif self.stop == "working":
            self.play("interrupted")

    def dialog(self):
        if self.stop == "limit-menu":
            rows = [" What do you want to do?", " ❯ 1. Stop and wait for limit to reset", "   2. Upgrade"]
            return [*rows, "", " enter to confirm · esc to cancel"]
        if self.stop not in LABELS:
            return None
        columns = os.get_terminal_size(1).columns
        shown = "".join(c if c.isprintable() or c.isspace() else f"<U+{ord(c):04X}>" for c in self.words)
        lines = [
            line[at : at + columns - 4]
            for line in shown.split("\n")
            for at in range(0, len(line), columns - 4)
        ]
        command = [f" │ {line}" if len(lines) > 1 else f" {line}" for line in lines]
        margin, rows = {
            "permission": (
                " ",
                [" Bash command", "╌" * columns, *command, "╌" * columns, " Do you want to proceed?"],
            ),
            "question": ("  ", ["  Ask · Branch", "", *(f"  {line}" for line in lines)]),
            "plan": (
                "   ",
                ["   Ready to code?", *(f"   {line}" for line in lines[:9]), "   Would you like to proceed?"],
            ),
        }[self.stop]
        rows += [f"{margin}{'❯  '[at]} {at + 1}. {label}" for at, label in enumerate(LABELS[self.stop])]
        return [*rows, "", " enter to confirm · esc to cancel"]

    def footer(self):
        mode = [f"  {MODE_ROWS[self.mode]}"] if self.mode in MODE_ROWS else []
        if self.stop != "limit-armed":
            return mode
        when = self.reset_time()
        return [
            f"  ⚠ Usage limit reached · limit resets {when}",
            f"    Continuing automatically at {when}",
            *mode,
        ]


class CodexTurns(Turns):
    """As under the shared daemon, it does not hold its transcript open, unless it has `--no-daemon`."""

    glyph, resume, pid_file = "›", "resume", None

    def open(self):
        self.folder = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        name = time.strftime(f"sessions/%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{self.conversation}.jsonl")
        earlier = self.folder.glob(f"sessions/*/*/*/*-{self.conversation}.jsonl")
        self.transcript, self.created = next(earlier, self.folder / name), _stamp()
        index = self.folder / "session_index.jsonl"
        for row in map(json.loads, index.read_text().splitlines()) if index.exists() else ():
            if row["id"] == self.conversation:
                self.name = row["thread_name"]
        self.cwd = os.path.abspath(_given("-C", "--cd") or ".")
        self.settings = {"model": "mock-model", "approval_policy": "on-request", **SANDBOXES["preset"]}
        for row in (
            map(json.loads, self.transcript.read_text().splitlines()) if self.transcript.exists() else ()
        ):
            self.settings = row["payload"].get("thread_settings", self.settings)
        yolo = "danger-full-access" if "--yolo" in sys.argv else None
        self.choose(yolo or _given("-s"), _given("-m"), "never" if yolo else _given("-a"))

    def choose(self, mode, model=None, approval="on-request"):
        """It records each change at once, if it has a transcript."""
        given = {"model": model, "approval_policy": approval, "cwd": self.cwd}
        new = self.settings | SANDBOXES.get(mode, {}) | {key: value for key, value in given.items() if value}
        if new != self.settings and self.transcript.exists():
            self.record("event_msg", type="thread_settings_applied", thread_settings=new)
        self.settings = new

    def title(self):
        lead = "⠋ " if self.stop == "working" else "[ ! ] Action Required | " if self.stop in RUNNING else ""
        return lead + " | ".join(filter(None, (self.name, os.path.basename(self.cwd))))

    def record(self, kind, **payload):
        _append(self.transcript, {"timestamp": _stamp(), "type": kind, "payload": payload})

    def begin(self, prompt):
        if not self.transcript.exists():
            meta = {"id": self.conversation, "timestamp": self.created, "cwd": self.cwd, "source": "cli"}
            self.record("session_meta", **meta)
            self.name = "".join(filter(str.isprintable, prompt))[:30].strip()
            _append(self.folder / "session_index.jsonl", {"id": self.conversation, "thread_name": self.name})
        if "--no-daemon" in sys.argv:
            self.held = self.transcript.open()
        self.turn = str(uuid.uuid4())
        self.record("event_msg", type="task_started", turn_id=self.turn)
        self.record("event_msg", type="thread_settings_applied", thread_settings=self.settings)
        self.record("response_item", type="message", role="user", content=[{"text": prompt}])

    def reach(self):
        if self.stop in ("permission", "question"):
            name, given = {
                "permission": ("exec_command", {"cmd": COMMAND, "sandbox_permissions": "require_escalated"}),
                "question": ("request_user_input", {"questions": [{"question": QUESTION}]}),
            }[self.stop]
            call = {"name": name, "arguments": json.dumps(given), "call_id": str(uuid.uuid4())}
            self.record("response_item", type="function_call", **call)
        elif self.stop in FAILURES:
            self.fail()
        elif self.stop != "working":
            self.record("event_msg", type="task_complete", turn_id=self.turn, last_agent_message=REPLY)
            self.history += ["", f"• {REPLY}", "", "  Worked for <1s"]

    def fail(self):
        when = time.strftime("%b %-dth, %Y %-I:%M %p", time.localtime(self.until))
        message, info = {
            "429": ("exceeded retry limit, last status: 429 Too Many Requests", {"too_many_attempts": {}}),
            "401": ("Your access token could not be refreshed. Please sign in again.", "unauthorized"),
            "529": ("Selected model is at capacity.", "server_overloaded"),
        }.get(self.stop, (f"You’ve hit your usage limit. Try again at {when}.", "usage_limit_exceeded"))
        if "limit" in self.stop:
            window = {"used_percent": 100.0, "resets_at": self.until}
            self.record("event_msg", type="token_count", rate_limits={"primary": window, "secondary": None})
        error = {"message": message, "codex_error_info": info}
        self.record("event_msg", type="task_complete", turn_id=self.turn, error=error)
        self.history += ["", f"■ {message}"]

    def escape(self):
        pass

    def dialog(self):
        rows = {
            "permission": [
                "  Would you like to run the following command?",
                f"  $ {COMMAND}",
                "› 1. Yes (y)",
            ],
            "question": ["  Question 1/1 (1 unanswered)", f"  {QUESTION}", "  › 1. billing"],
        }.get(self.stop)
        return rows and [*rows, "  2. No", "", "  Press enter to confirm or esc to cancel"]

    def footer(self):
        return ["  mock-model default"]


TURNS = {"claude": ClaudeTurns, "codex": CodexTurns}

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
REPLY = "Noted by the stand-in."
FAILURES = ("limit", "limit-armed", "limit-menu", "429", "401", "529")
MODE_ROWS = {
    "plan": "⏸ plan mode on",
    "acceptEdits": "⏵⏵ accept edits on",
    "bypassPermissions": "⏵⏵ bypass permissions on",
    "turbo": "⏵⏵ turbo mode on",
}
RUNNING = ("working", "permission", "question")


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
        resumed = _given("--session-id") or (None if "--fork-session" in sys.argv else _given(self.resume))
        if (Path(sys.argv[0]).parent / "forgets").exists():
            resumed = None
        self.conversation = resumed or str(uuid.uuid4())
        self.open()
        if (stuck_in := Path(sys.argv[0]).parent / "comes-up-in").exists():
            self.choose(stuck_in.read_text())

    def play(self, stop, until=None, prompt="Any news"):
        """Begin a turn unless one runs, and bring it to `stop`."""
        if self.stop not in RUNNING:
            self.history += ["", f"{self.glyph} {prompt}"]
            self.begin(prompt)
        self.stop, self.until = stop, int(until or time.time() + 7200)
        self.reach()

    def close(self):
        pass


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
        message = {"role": "assistant", "content": [block], "stop_reason": stop_reason}
        self.record("assistant", message=message, **fields)

    def begin(self, prompt):
        self.record("user", message={"role": "user", "content": prompt}, permissionMode=self.mode)
        self.publish("busy")

    def reach(self):
        if self.stop == "working":
            self.publish("busy")
        elif self.stop in RUNNING:
            name, given, waiting = {
                "permission": ("Bash", {"command": COMMAND}, "permission prompt"),
                "question": ("AskUserQuestion", {"questions": [{"question": QUESTION}]}, "input needed"),
            }[self.stop]
            self.answer({"type": "tool_use", "id": "toolu_1", "name": name, "input": given}, "tool_use")
            self.publish("waiting", waitingFor=waiting)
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
            self.answer({"type": "text", "text": REPLY}, "end_turn")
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

    def escape(self):
        if self.stop in ("limit-menu", "limit-armed"):
            self.stop = "limit"
            self.publish("idle")

    def dialog(self):
        rows = {
            "permission": [f" {COMMAND}", "", " Do you want to proceed?", " ❯ 1. Yes", "   2. No"],
            "question": [f" {QUESTION}", " ❯ 1. billing", "   2. Type something else"],
            "limit-menu": [
                " What do you want to do?",
                " ❯ 1. Stop and wait for limit to reset",
                "   2. Upgrade",
            ],
        }.get(self.stop)
        return rows and [*rows, "", " enter to confirm · esc to cancel"]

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

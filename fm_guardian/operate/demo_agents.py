"""The demo's stand-in agents: shell scripts in a tmux server of its own, with records like Claude Code's."""

import contextlib
import json
import os
import shlex
import signal
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from fm_guardian.agents.programs import claude
from fm_guardian.agents.scanner import all_servers
from fm_guardian.errors import GuardianError
from fm_guardian.host import files, proc, terminals
from fm_guardian.host.run import run
from fm_guardian.host.service import Service
from fm_guardian.monitor.service import Monitor
from fm_guardian.panes.model import TIMEOUT
from fm_guardian.settings import Settings

_PATIENCE = 60
_SCRIPT = '#!/bin/sh\nstty -icanon -echo\nwhile key=$(head -c1) && [ "$key" ]; do echo "$key" >>keys; done\n'
_RULE, _DASHES = "─" * 80, "╌" * 80
_DIALOG = f"""{_RULE}
 Bash command
{_DASHES}
 make deploy
{_DASHES}
 Do you want to proceed?
 ❯ 1. Yes
   2. No

 esc to cancel"""


class DemoAgent:
    """The demo writes its records and draws its screen for it."""

    def __init__(self, root: str, name: str) -> None:
        self._folder, config = f"{root}/{name}", f"{root}/claude-config"
        os.makedirs(self._folder)
        start = ["new-session", "-d", "-P", "-F", "#{pane_pid}", "-s", name, "-c", self._folder]
        program = ["env", f"CLAUDE_CONFIG_DIR={config}", f"{root}/claude"]
        process = proc.read(int(_tmux(root, *start, *program)))
        records = claude.PROGRAM.records
        assert process and records and records.transcript_of
        self._process, self._conversation = process, str(uuid.uuid4())
        self._pid_file = f"{config}/{records.pid_files}/{process.pid}.json"
        self._transcript = records.transcript_of(config, self._folder, self._conversation)
        for path in (self._pid_file, self._transcript):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        self._record("user", message={"role": "user", "content": "Get on with it."})
        self._publish("busy")

    def ask_permission(self) -> None:
        self._answer({"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "make deploy"}})
        self._publish("waiting", waitingFor="permission prompt")
        self._draw(_DIALOG)

    def was_allowed(self) -> bool:
        """Whether it has been sent the key of its dialog's Yes."""
        return os.path.exists(path := f"{self._folder}/keys") and files.read_text(path) == "1\n"

    def run_command(self) -> None:
        self._draw("")
        self._record("call-started", toolUseId="1")
        self._publish("busy")

    def hit_limit(self, resets_at: float) -> None:
        limit = {"apiError": "usage_limit_reached", "quotaLimits": {"resetsAt": int(resets_at)}}
        text: dict[str, object] = {"type": "text", "text": "You've hit your 5-hour limit"}
        self._answer(text, isApiErrorMessage=True, error="rate_limit", **limit)
        self._publish("idle")

    def finish(self) -> None:
        self._answer({"type": "text", "text": "Done."})
        self._publish("idle")

    def crash(self) -> None:
        proc.send_signal(self._process, signal.SIGKILL)

    def _draw(self, screen: str) -> None:
        with open(os.open(terminals.device_of(self._process), os.O_WRONLY | os.O_NOCTTY), "wb") as terminal:
            terminal.write(f"\x1b[H\x1b[J{screen}".encode())

    def _answer(self, block: dict[str, object], **fields: object) -> None:
        reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
        self._record(
            "assistant", message={"role": "assistant", "content": [block], "stop_reason": reason}, **fields
        )

    def _record(self, kind: str, **fields: object) -> None:
        common = {"type": kind, "uuid": str(uuid.uuid4()), "timestamp": datetime.now(UTC).isoformat()}
        common["cwd"] = self._folder
        files.append(self._transcript, json.dumps(common | fields) + "\n", sync=False)

    def _publish(self, status: str, **fields: object) -> None:
        identity = {
            "sessionId": self._conversation,
            "cwd": self._folder,
            "procStart": str(self._process.start_ticks),
        }
        state = {"status": status, "statusUpdatedAt": int(time.time() * 1000)}
        files.write(self._pid_file, json.dumps(identity | state | fields), sync=False)


class DemoMonitor:
    """The real monitor, given only the demo's own server."""

    def __init__(self, root: str, settings: Settings) -> None:
        self._service = Service()
        self._service.add(lambda: 0.1)  # so that `run_until` tests its condition that often
        self.monitor = Monitor(
            self._service,
            settings,
            on_round=lambda _: None,
            only_servers=lambda: [server for server in all_servers() if server.socket == _socket(root)],
        )

    def run_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        self._service.run(until=lambda: condition() or time.monotonic() > deadline)
        if not condition():
            raise GuardianError(f"the demo waited {_PATIENCE}s for {what}", "Run `fm-guardian doctor`.")


@contextlib.contextmanager
def started(root: str, *names: str) -> Iterator[list[DemoAgent]]:
    files.write(f"{root}/claude", _SCRIPT, 0o700)
    try:
        yield [DemoAgent(root, name) for name in names]
    finally:
        run(["tmux", "-S", _socket(root), "kill-server"], timeout=TIMEOUT)


def _socket(root: str) -> str:
    return f"{root}/tmux"


def _tmux(root: str, *words: str) -> str:
    argv = ["tmux", "-f", os.devnull, "-S", _socket(root), *words]
    if not (result := run(argv, timeout=TIMEOUT)).ok:
        raise GuardianError(f"`{shlex.join(argv[:6])}` {result.complaint}", "The demo's agents need tmux.")
    return result.text

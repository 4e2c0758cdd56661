"""A home that is a firstmate checkout. Every pass imports this, so the heavy parts are imported on use."""

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fm_guardian.errors import GuardianError
from fm_guardian.firstmate import features
from fm_guardian.home import locks, queue, status
from fm_guardian.home.layout import (
    AUTOARM,
    AWAY_FLAG,
    WAKE_SLACK,
    WATCH_LOCK,
    DigestFrame,
    Home,
    HomeNote,
    ReturnReport,
)
from fm_guardian.home.meta import Task
from fm_guardian.home.relaunching import Launching, MateHold, MateHoldReason
from fm_guardian.home.session import Session
from fm_guardian.host import files
from fm_guardian.host.proc import Process
from fm_guardian.settings import Settings

if TYPE_CHECKING:
    from fm_guardian.agents.program import AgentProgram
    from fm_guardian.home.feed import Feed, FeedContext

_EXTENSION_MODEL = "extension"
_RETURN_TIMEOUT = 600
_RETURN_LIMIT = 256 << 20
_CATCH_UP_KEPT = 3  # the return script's exit code for a catch-up that is not finished
# For Pi and omp: the extension whose hash each marker must hold once that extension is loaded.
_EXTENSIONS = {
    "pi": {"watch": "fm-primary-pi-watch.ts", "turnend": "fm-primary-turnend-guard.ts"},
    "omp": {"watch": "fm-primary-omp-watch.ts", "turnend": "fm-primary-turnend-guard.ts"},
}


def _program(harness: str) -> "AgentProgram":
    from fm_guardian.agents.registry import program_of

    return program_of(harness)


class Checkout(Home):
    has_own_watcher = True
    keeps_unknown_rows = True
    can_spawn = True
    return_script = "bin/fm-afk-return.sh"
    required_tools = ("bash", "git", "tmux")
    how_to_claim = ""
    how_to_take_lock = "Firstmate takes no lock on a resume: tell that agent to run bin/fm-session-start.sh"
    watcher_fix = "Look at the session's pane: it may be stuck on a prompt."

    def supervision_model(self, session: Session, recorded_harness: str, settings: Settings) -> str:
        if session.sighting and session.harness:
            return session.sighting.supervision
        return _program(recorded_harness).supervision if recorded_harness else settings.main_model

    def watcher_is_proven(self, model: str, holder: locks.Holder | None, session: Session) -> bool:
        if model != AUTOARM and holder and self._is_own_watcher(holder):
            return True
        if model != _EXTENSION_MODEL or session.process is None:
            return False
        return any(self._extensions_loaded(agent, session.process.pid) for agent in _EXTENSIONS)

    def has_woken_session(self, task: Task, since: float) -> bool:
        """In away mode its watcher wakes only the daemon, so only what our daemon passed on counts."""
        from fm_guardian.firstmate import deliveries

        if super().has_woken_session(task, since):
            return True
        is_away = os.path.lexists(self.file(AWAY_FLAG))
        return not is_away and deliveries.has_woken(self, task, since - WAKE_SLACK)

    def has_watcher_unit(self) -> bool:
        return False

    def keep_own_watcher(self, settings: Settings) -> None:
        from fm_guardian.firstmate import keeper

        keeper.run(settings, self)

    def require_plain(self, instead: str) -> None:
        raise GuardianError(f"{self.path} is a firstmate checkout", instead)

    def unparsed_files(self, names: list[str]) -> list[str]:
        return features.unparsed(self, names)

    def notes(self, *, supervised: bool | None) -> list[HomeNote]:
        from fm_guardian.firstmate import diagnosis

        return list(diagnosis.notes(self, supervised=supervised))

    def seat_session(self, process: Process) -> str:
        """Only firstmate may write its lock, and it takes none on a resume."""
        return (
            "This session crashed, and fm-guardian has restored it. It no longer holds this home's lock."
            " Run bin/fm-session-start.sh now, then carry on with what you were doing."
        )

    def waiting_wakes(self, limit: int) -> list[queue.Wake]:
        return queue.read(self, limit)

    def ack_command(self, through: int) -> str:
        return ""

    def has_queued_line(self, task_id: str, line: str) -> bool:
        """Its watcher marks a log as seen just after it queues the wake."""
        seen_at = files.mtime(self.file(f".seen-{task_id.replace('.', '_')}_status"))
        return seen_at is not None and seen_at >= (files.mtime(status.path_of(self, task_id)) or 0)

    def wake_carries_line(self, payload: str, task_id: str, line: str = "") -> bool:
        """Its wakes name a log, and not its lines."""
        return f"/{task_id}{status.STATUS}" in payload

    def stub_prints(self, wake: queue.Wake, script: str) -> bool:
        """Any other row would hide the one under the script's path. The downtime marker announces it."""
        return wake.key == script

    def shared_check_key(self, script: str) -> str:
        # Its watcher queues what a check prints under the check's path, and its drain shows one row for each
        # key. So that key makes one row of ours and theirs, unless an earlier change still waits under it.
        return "" if any(wake.key == script for wake in queue.read(self)) else script

    def vouches_for_check(self, name: str) -> bool:
        """Its relay and its pull-request polls."""
        return name == "x-watch" or os.path.exists(self.file(f"{name}.pr-poll"))

    def open_feed(self, context: "FeedContext") -> "Feed":
        from fm_guardian.firstmate.feed import CheckoutFeed

        return CheckoutFeed(self, context)

    def needs_attention(self, line: str, settings: Settings) -> bool:
        from fm_guardian.firstmate import grammar

        return grammar.needs_attention(line, settings)

    def away_command(self, harness: str) -> str:
        """Firstmate's own `/afk` where it needs no daemon, since only that gives the agent your orders."""
        has_host = harness == "claude" and features.SUPERVISION_HOST.found_in(self)
        if has_host or self._extension_serves_away(harness):
            return "`/afk` in the session"
        return super().away_command(harness)

    def away_hint(self, harness: str) -> str:
        return f"to go away, use {self.away_command(harness)}"

    def check_can_go_away(self, harness: str) -> None:
        if self._extension_serves_away(harness):
            raise GuardianError(
                f"{harness}'s extension takes this home's wakes in away mode too, so a daemon would race it",
                "Use `/afk` in the session. The guardian and its alarms work as before.",
            )

    def return_stops_daemon(self) -> bool:
        """A return that has an away record reports a gap in supervision if it finds no daemon."""
        return features.AWAY_RECORD.found_in(self)

    def has_unheard_lines(self, task_id: str, waiting: Sequence[str]) -> bool:
        is_named = any(self.wake_carries_line(payload, task_id) for payload in waiting)
        return is_named or not self.has_queued_line(task_id, "")

    def feed_brings_line(self, task_id: str, line: str, *, watcher_expected: bool) -> bool:
        return False

    def digest_frame(self, events: int) -> DigestFrame:
        from fm_guardian.firstmate.doorbell import PREFIX

        head = f"{PREFIX}Supervisor escalate ({events} event(s)): "
        return DigestFrame(head, " (pre-read; re-arm not needed — watcher daemon-managed)")

    def marked(self, text: str) -> str:
        from fm_guardian.firstmate.doorbell import PREFIX

        return PREFIX + text

    def needs_doorbell(self, harness: str) -> bool:
        return _program(harness).strips_mark and features.DOORBELL.found_in(self)

    def ring_doorbell(self, digest: str) -> str:
        from fm_guardian.firstmate import doorbell

        return doorbell.ring(self, digest)

    def away_warnings(self, harness: str) -> list[str]:
        if not _program(harness).strips_mark or self.needs_doorbell(harness):
            return []
        return [
            "Claude Code 2.1.277 and later strip the prefix that marks a digest, and this checkout has no"
            " doorbell, so the agent may take a digest for your return; update firstmate"
        ]

    def run_return(self) -> ReturnReport:
        from fm_guardian.host.run import run

        path = f"{self.path}/{self.return_script}"
        env = self.environment()
        result = run([path], timeout=_RETURN_TIMEOUT, env=env, cwd=self.path, limit=_RETURN_LIMIT)
        if result.code not in (0, _CATCH_UP_KEPT):
            hint = "The catch-up is kept. Run `fm-guardian away off` again."
            raise GuardianError(f"{path} {result.complaint}", hint)
        return ReturnReport(files.decode(result.stdout + result.stderr).splitlines(), result.ok)

    def mate_hold(self, mate: Task, locked_at: float, settings: Settings) -> MateHold | None:
        from fm_guardian.firstmate import relauncher

        hold = relauncher.hold(self, mate, locked_at, settings.grace)
        obstacle = "" if settings.relaunch_cmd else relauncher.obstacle(self, mate)
        if obstacle and (hold is None or hold.reason == MateHoldReason.THEIR_TURN):
            # Its watcher still gets its turn, but we never take over from it.
            return MateHold(MateHoldReason.LOCKED if hold else MateHoldReason.UNSUPPORTED, obstacle)
        return hold

    def relaunch_turn(
        self, mate: Task, mate_home: Home, settings: Settings
    ) -> contextlib.AbstractContextManager[Launching]:
        from fm_guardian.firstmate import relauncher

        return relauncher.turn(self, mate, mate_home, settings.grace)

    def spawn_command(self, mate: Task) -> list[str]:
        from fm_guardian.firstmate import spawn

        return spawn.command(self, mate)

    def spawn(self, mate: Task, env: dict[str, str], timeout: float) -> None:
        from fm_guardian.firstmate import spawn

        spawn.start(self, mate, env, timeout)

    def mate_pane_is_empty(self, mate: Task) -> bool:
        from fm_guardian.firstmate import spawn

        return spawn.pane_is_empty(self, mate)

    def _extension_serves_away(self, harness: str) -> bool:
        is_extension = _program(harness).supervision == _EXTENSION_MODEL
        return is_extension and features.AWAY_RECORD.found_in(self)

    def _is_own_watcher(self, holder: locks.Holder) -> bool:
        """Whether the watch lock's holder is this home's `fm-watch.sh`, however the home is spelled."""
        lock = self.file(WATCH_LOCK)
        served = locks.field(lock, "fm-home")
        return (
            holder.verified
            and (served == self.path or (os.path.isabs(served) and os.path.realpath(served) == self.path))
            and locks.field(lock, "watcher-path").endswith("/bin/fm-watch.sh")
        )

    def _extensions_loaded(self, agent: str, session_pid: int) -> bool:
        """Under Pi no watcher runs between turns. Its loaded extensions are the proof that one will."""
        import hashlib

        if locks.field(self.file(WATCH_LOCK), "pid"):
            return False
        for marker, name in _EXTENSIONS[agent].items():
            source = files.read_bytes(f"{self.path}/.{agent}/extensions/{name}")
            words = files.read_text(self.file(f".{agent}-{marker}-extension-loaded")).split()
            proof = [f"sha256:{hashlib.sha256(source or b'').hexdigest()}", str(session_pid)]
            retired = any(word.startswith("phase=") and word != "phase=active" for word in words)
            if source is None or words[:2] != proof or retired:
                return False
        return True

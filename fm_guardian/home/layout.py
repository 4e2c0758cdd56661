"""A home, with everything in which one kind of home differs from another."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fm_guardian.errors import GuardianError
from fm_guardian.home.folder import HomeFolder
from fm_guardian.host import files
from fm_guardian.host.text import printable

if TYPE_CHECKING:
    from fm_guardian.home.feed import Feed, FeedContext
    from fm_guardian.home.locks import Holder
    from fm_guardian.home.meta import Task
    from fm_guardian.home.queue import Wake
    from fm_guardian.home.relaunching import Launching, MateHold
    from fm_guardian.home.session import Session
    from fm_guardian.host.proc import Process
    from fm_guardian.settings import Settings

BEACON = ".last-watcher-beat"
WATCH_LOCK = ".watch.lock"
KEEPER_LOCK = ".fm-guardian-keeper.lock"
DAEMON_LOCK = ".supervise-daemon.lock"
AWAY_FLAG = ".afk"
WOKEN = ".fm-guardian-woken"  # a folder with a file for each task, dated by the last wake about its pane

WAKE_SLACK = 3  # seconds by which a wake may seem older than its stop, since each is dated by a look

# The supervision model in which the watcher may rest between wakes, so that a fresh beacon is proof enough.
AUTOARM = "autoarm"

# Any of these would point a check or a firstmate script at another home.
_REDIRECTS = (
    *(f"FM_{part}_OVERRIDE" for part in ("ROOT", "STATE", "DATA", "CONFIG", "PROJECTS")),
    *("FM_ROOT", "STATE", "FM_WAKE_QUEUE", "FM_WAKE_QUEUE_LOCK"),
)


class DigestFrame(NamedTuple):
    """The fixed words around the items of an away digest."""

    head: str
    tail: str


class ReturnReport(NamedTuple):
    """What a home's own return script printed, and whether it let the catch-up end."""

    lines: list[str]
    clear: bool


class HomeNote(NamedTuple):
    """A line of `doctor` about one home. One with a fix is a warning."""

    detail: str
    fix: str = ""


def canonical(spelling: str) -> str:
    """The absolute path with links resolved, so that one home has one name."""
    return os.path.realpath(os.path.expanduser(spelling))


class Home(HomeFolder):
    """The interface of a home, as a plain home implements it. `firstmate.checkout.Checkout` overrides it.

    `homes.open_home` chooses between the two. Only the code that starts a watcher asks which kind it has.
    Every command imports this, so the heavier parts are imported on use.
    """

    has_own_watcher = False  # its own scripts watch it and drain its queue, so ours must stay out
    can_spawn = False  # it can start its secondmates without a `relaunch_cmd`
    required_tools: tuple[str, ...] = ()
    how_to_claim = ", and have it run `fm-guardian session claim`"  # ends "Start the supervising agent ..."
    how_to_take_lock = "Have that agent run `fm-guardian session claim`"
    watcher_fix = "Run `fm-guardian install`, which gives each plain home a watcher."
    return_script = ""  # the script that ends away mode here, if that is not left to us

    def environment(self) -> dict[str, str]:
        """The environment for a script or a check of this home."""
        kept = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
        return kept | {"FM_HOME": self.path}

    # Watching

    def supervision_model(self, session: "Session", recorded_harness: str, settings: "Settings") -> str:
        """How the session keeps a watcher running. `recorded_harness` is from a secondmate's record."""
        return AUTOARM

    def watcher_is_proven(self, model: str, holder: "Holder | None", session: "Session") -> bool:
        """Whether there is the proof of a watcher that models other than AUTOARM ask for."""
        return False

    def has_woken_session(self, task: "Task", since: float) -> bool:
        """Whether the session was given a wake about the task's stop, from about that wall time on.

        It stays true once the wake is drained. Raises OSError.
        """
        return (files.mtime(self.file(f"{WOKEN}/{task.id}")) or 0) >= since - WAKE_SLACK

    def mark_woken(self, task_id: str) -> None:
        """Record that a wake about the task's pane is on disk, and drop the marks of tasks that are gone."""
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.file(WOKEN), 0o700)
        files.write(self.file(f"{WOKEN}/{task_id}"), "", sync=False)
        for name in os.listdir(self.file(WOKEN)):
            if not os.path.lexists(self.file(f"{name}.meta")):
                files.remove(self.file(f"{WOKEN}/{name}"))

    def has_watcher_unit(self) -> bool:
        """Whether our always-on watcher is enabled for it."""
        from fm_guardian.host import units

        return units.is_enabled(units.instance(units.WATCHER, self.path))

    def keep_own_watcher(self, settings: "Settings") -> None:
        """Keep the home's own watcher running until a session returns. Needs `has_own_watcher`."""
        raise NotImplementedError

    def require_plain(self, instead: str) -> None:
        """Refuse a command that would do the work of the home's own scripts. `instead` is the hint."""

    def unparsed_files(self, names: list[str]) -> list[str]:
        """What the home's own scripts wrote in a form that we do not know. `names` lists `state/`."""
        return []

    def notes(self, *, supervised: bool | None) -> list[HomeNote]:
        """What `doctor` says of this kind of home. `supervised` is our verdict; None for an idle home."""
        return []

    def seat_session(self, process: "Process") -> str:
        """Make a restored agent the session again. Returns what it must be told for that, if anything."""
        from fm_guardian.home import session

        session.claim(self, process)
        return ""

    # Wakes

    def waiting_wakes(self, limit: int) -> "list[Wake]":
        """The oldest rows of the queue, to be shown. Damaged ones are first set aside."""
        from fm_guardian.home import queue

        with contextlib.suppress(OSError):  # a full disk must not hide whole rows; the watcher alarms for it
            return queue.read_mended(self, limit=limit)
        return queue.read(self, limit)

    def ack_command(self, through: int) -> str:
        """The command that acknowledges the wakes up to that number. Empty if it is not ours to give."""
        return f"fm-guardian wake ack --through {through} --home {shlex.quote(self.path)}"

    def has_queued_line(self, task_id: str, line: str) -> bool:
        """Whether the home's watcher has made a wake of this line, which is the last of its log."""
        from fm_guardian.home.task_record import stored_record

        record = stored_record(self, task_id)
        return record is not None and record.last_queued == files.short_hash(line)

    def wake_carries_line(self, payload: str, task_id: str, line: str) -> bool:
        """Whether a session learns of that status line through this wake."""
        return payload == f"signal: {printable(task_id)}.status: {printable(line)}"

    # Checks

    def shared_check_key(self, script: str) -> str:
        """The queue key under which the home's own watcher repeats a check's output; empty if none does."""
        return ""

    def stub_prints(self, wake: "Wake", script: str) -> bool:
        """Whether the stub of a check puts this wake on its standard output."""
        return True

    def vouches_for_check(self, name: str) -> bool:
        """Whether the home trusts this check in a way of its own, without a trust file."""
        return False

    # Away mode

    def open_feed(self, context: "FeedContext") -> "Feed":
        """Start turning this home's wakes into the away daemon's items."""
        from fm_guardian.home.feed import QueueFeed

        return QueueFeed(self, context)

    def needs_attention(self, line: str, settings: "Settings") -> bool:
        """Whether a status line is escalated."""
        from fm_guardian.home import status

        return status.is_relevant(line, settings)

    def away_command(self, harness: str) -> str:
        """What to use here to go away, with that agent as the session."""
        return "`fm-guardian away on`"

    def away_hint(self, harness: str) -> str:
        """What `status` says about going away. Empty where there is only our own way."""
        return ""

    def check_can_go_away(self, harness: str) -> None:
        """Raise GuardianError if our daemon must not serve that agent here."""

    def return_stops_daemon(self) -> bool:
        """Whether `run_return` must find the daemon still running."""
        return False

    def has_unheard_lines(self, task_id: str, waiting: Sequence[str]) -> bool:
        """Whether a status log holds news that only the log itself can give. `waiting`: queued payloads."""
        return False

    def feed_brings_line(self, task_id: str, line: str, *, watcher_expected: bool) -> bool:
        """Whether a log's last line, written before a stay, will still reach the daemon as a wake."""
        from fm_guardian.home import queue
        from fm_guardian.home.task_record import stored_record

        if stored_record(self, task_id) is None:
            return watcher_expected
        # The record before the queue: a line that it calls queued, and that the queue lacks, was handled.
        return not self.has_queued_line(task_id, line) or any(
            self.wake_carries_line(wake.payload, task_id, line) for wake in queue.read(self)
        )

    def digest_frame(self, events: int) -> DigestFrame:
        noun = "event" if events == 1 else "events"
        return DigestFrame(f"fm-guardian away digest ({events} {noun}): ", " (end of digest)")

    def marked(self, text: str) -> str:
        """The text as its session must get it, so as not to take it for its person's."""
        return text

    def needs_doorbell(self, harness: str) -> bool:
        """Whether that agent must be told of a digest through `ring_doorbell`, and not be given it."""
        return False

    def ring_doorbell(self, digest: str) -> str:
        """Record the digest, and return the line to type in its place. Raises GuardianError."""
        return digest

    def away_warnings(self, harness: str) -> list[str]:
        """What someone should know before leaving that agent in away mode here."""
        return []

    def run_return(self) -> ReturnReport:
        """End away mode through `return_script`."""
        raise NotImplementedError

    # Secondmates

    def mate_hold(self, mate: "Task", locked_at: float, settings: "Settings") -> "MateHold | None":
        """Why not to relaunch a dead secondmate now. `locked_at`: when a session last took its lock."""
        return None

    def relaunch_turn(
        self, mate: "Task", mate_home: "Home", settings: "Settings"
    ) -> "contextlib.AbstractContextManager[Launching]":
        """Held from before a relaunch until its outcome is known. Raises RelaunchWithdrawn."""
        return contextlib.nullcontext(contextlib.nullcontext)

    def spawn_command(self, mate: "Task") -> list[str]:
        """The command that starts a secondmate of this home. Needs `can_spawn`."""
        raise GuardianError("a plain home has no way to start an agent", "Set guardian.relaunch_cmd.")

    def spawn(self, mate: "Task", env: dict[str, str], timeout: float) -> None:
        """Start a dead secondmate's agent in its pane. Needs `can_spawn`; raises GuardianError."""
        self.spawn_command(mate)

    def mate_pane_is_empty(self, mate: "Task") -> bool:
        """Whether the pane that `spawn` used is proven gone, or to hold only a shell."""
        return False

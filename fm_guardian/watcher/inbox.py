"""The agent's side of a plain home: waiting for wakes."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterable

from fm_guardian.agents.registry import harness_of
from fm_guardian.errors import GuardianError
from fm_guardian.home import queue, session
from fm_guardian.home.away import read_away
from fm_guardian.home.feed import POLL_WITHOUT_INOTIFY
from fm_guardian.home.layout import Home
from fm_guardian.host import proc
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.service import NEVER, Service

PAGE_BYTES = 16 << 10  # of rows that an agent is shown at once: they go into its context
_POLL = 5.0


def wait(home: Home, timeout: float | None) -> list[queue.Wake] | None:
    """A page of the waiting rows, as soon as there are any. Empty if the time runs out first.

    None in away mode, where the daemon takes the rows and delivers them as digests.
    """
    service, page = Service(), list[queue.Wake]()
    with contextlib.closing(FileChanges(service)) as changes:
        # Watch before the first read, so that no row falls between the two.
        interval = _POLL if changes.watch(home.state, lambda _: None) else POLL_WITHOUT_INOTIFY

        def has_answer() -> bool:
            if not os.path.isdir(home.state):
                raise GuardianError(f"{home.state} no longer exists", "No wake can arrive there.")
            page[:] = home.waiting_wakes(PAGE_BYTES)
            return bool(page) or _is_away(home)

        service.wait_for(has_answer, NEVER if timeout is None else timeout, interval)
    if _is_away(home):
        return None
    if page:
        # Mark first, then look again: a daemon that starts now either sees the mark, or is seen by us.
        with contextlib.suppress(OSError):
            queue.mark_shown(home, max(wake.seq for wake in page))
            if _is_away(home):
                queue.mark_shown(home, 0)
                return None
    return page


def _is_away(home: Home) -> bool:
    stay = read_away(home)
    return stay.on and stay.ours


def refuse_another_homes_agent(home: Home, others: Callable[[], Iterable[Home]]) -> None:
    """Refuse to let one home's session take another home's wakes, as a stray FM_HOME would."""
    agents = {each.pid: each for each in proc.ancestors(os.getppid()) if harness_of(each)}

    def is_session_of(candidate: Home) -> bool:
        process = session.read_session(candidate).process
        return process is not None and process.pid in agents

    if not agents or is_session_of(home):
        return
    folders = []
    for pid in agents:
        with contextlib.suppress(OSError):
            folders.append(Home(proc.cwd(pid)))
    if own := next(filter(is_session_of, [*folders, *others()]), None):
        raise GuardianError(
            f"this agent is the session of {own.path}, but the command is about {home.path}",
            f"Check FM_HOME, or pass --home {shlex.quote(own.path)}.",
        )

"""A checkout's stale and pause timers. Under `.afk` its watcher reports an idle pane once, at once."""

import os
import re
import time
from typing import NamedTuple

from fm_guardian.agents import occupancy
from fm_guardian.home import meta, status
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.panes import backends
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings

STALE, PAUSED = ".subsuper-stale-", ".subsuper-paused-"


class Timer(NamedTuple):
    name: str
    task: meta.Task
    age: float


def key_of(task_id: str) -> str:
    return re.sub(r"[:/.]", "_", task_id)


def task_of(home: Home, window: str) -> str:
    named = (task for task in meta.read_tasks(home) if window in (task.get("window"), task.get("terminal")))
    return next((task.id for task in named), window.rpartition(":")[2].removeprefix("fm-"))


def went_idle(settings: Settings, home: Home, task_id: str) -> None:
    """Run the one timer that the task's last word calls for."""
    line = status.last_line(home, task_id)
    wanted = (
        PAUSED if status.is_paused(line, settings) else "" if status.is_relevant(line, settings) else STALE
    )
    for kind in (STALE, PAUSED):
        name = kind + key_of(task_id)
        if kind != wanted:
            files.remove(home.file(name))
        elif not os.path.exists(home.file(name)):
            start(home, name)


def start(home: Home, name: str) -> None:
    files.write(home.file(name), f"{int(time.time())}\n")


def expired(settings: Settings, home: Home) -> list[Timer]:
    """Those that have run out. A timer whose task is gone, or has spoken since, is put right first."""
    names = os.listdir(home.state)
    running = [name for name in names if name.startswith((STALE, PAUSED))]
    tasks = {key_of(task.id): task for task in meta.read_tasks(home, names)} if running else {}
    found = []
    for name in running:
        kind, limit = (
            (STALE, settings.stale_after) if name.startswith(STALE) else (PAUSED, settings.pause_recheck)
        )
        task = tasks.get(name.removeprefix(kind))
        if task is None:
            files.remove(home.file(name))
            continue
        went_idle(settings, home, task.id)
        if not os.path.exists(home.file(name)):
            continue
        began = files.read_text(home.file(name)).strip()
        age = time.time() - int(began) if re.fullmatch(r"[0-9]{1,11}", began) else -1
        if age < 0:  # damaged, or the clock has stepped back
            start(home, name)
        elif age >= limit:
            found.append(Timer(name, task, age))
    return found


def still_idle(settings: Settings, home: Home, timers: list[Timer], socket: str) -> list[Timer]:
    """Without those whose worker is provably busy, is gone or cannot be read."""
    panes = {timer.name: Endpoint(timer.task.backend, timer.task.endpoint, socket) for timer in timers}
    sights = occupancy.survey({panes[timer.name]: timer.task.get("harness") for timer in timers}, settings)
    idle = []
    for timer in timers:
        sight, recorded = sights[panes[timer.name]], _recorded_busy(home, timer.task.id)
        # We cannot look into another backend, and firstmate's watcher did.
        there = timer.task.backend not in backends.BACKENDS or sight.occupant.state not in (
            "missing",
            "unknown",
        )
        if there and not (sight.busy if recorded is None else recorded):
            idle.append(timer)
    return idle


def item_of(timer: Timer) -> str:
    if timer.name.startswith(STALE):
        return f"stale persisted {timer.age:.0f}s (possible wedge): {timer.task.endpoint}"
    advice = "awaiting external, recheck whether the wait still holds"
    return f"paused {timer.age:.0f}s ({advice}): {timer.task.endpoint}"


def _recorded_busy(home: Home, task_id: str) -> bool | None:
    record = files.read_text(home.file(f"{task_id}.busy-state")).split()
    if not record:
        return None
    generation = files.read_text(home.file(f"{task_id}.busy-gen")).strip()
    return record[0] == "v1" and f"gen={generation}" in record and "state=busy" in record

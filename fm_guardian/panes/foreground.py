"""What runs in a terminal, from the processes under its first one. An OSError means we could not tell."""

import os
from collections.abc import Iterator

from fm_guardian.host import proc
from fm_guardian.host.proc import Process
from fm_guardian.host.text import printable
from fm_guardian.panes.agents import harness_of
from fm_guardian.panes.model import Occupant

_SHELLS = frozenset(
    (
        "sh",
        "bash",
        "dash",
        "ash",
        "zsh",
        "fish",
        "ksh",
        "mksh",
        "csh",
        "tcsh",
        "nu",
        "elvish",
        "xonsh",
        "pwsh",
    )
)
_WITH_OPERAND = ("--rcfile", "--init-file", "-o", "-O")


def is_shell(process: Process) -> bool:
    """By argv as well as by name: a shell that runs a script takes the script's name."""
    return process.comm in _SHELLS or os.path.basename(process.argv[0]).lstrip("-") in _SHELLS


def has_the_keys(process: Process) -> bool:
    """Whether what is typed at the process's terminal is for it."""
    return process.state not in "ZXTt" and process.group == process.foreground_group


def occupant_under(root: int, pane: str, *, every_pid: bool) -> Occupant:
    """Without `every_pid` the walk ends at an agent: it has many threads, and each is a file to read."""
    first = proc.read(root)
    if first is None or not first.running:
        return Occupant("unknown", pane=pane, detail=f"the pane's process {root} has just ended")
    family = list(_family(first, every_pid))
    front = [process for process, _ in family if process.group == first.foreground_group]
    agents = [(process, harness) for process, harness in family if harness]
    live = [(each, harness) for each, harness in agents if each in front and has_the_keys(each)]
    if live:
        return Occupant("agent", live[0][1], tuple(process.pid for process, _ in live), pane)
    if agents:
        process, harness = agents[0]
        where = "stopped" if process.state in "Tt" else "not in the foreground"
        return Occupant("other", harness, (process.pid,), pane, f"{harness} (pid {process.pid}) is {where}")
    if not front:
        return Occupant("unknown", pane=pane, detail="no process was found in the foreground")
    pids = tuple(process.pid for process in front)
    if len(front) > 1 or not _is_prompt(front[0]):
        what = "a script" if is_shell(front[-1]) else printable(front[-1].comm)
        return Occupant("other", "", pids, pane, f"{what} is in the foreground")
    if stopped := next((process for process, _ in family if process.state in "Tt"), None):
        return Occupant("other", "", pids, pane, f"{printable(stopped.comm)} is stopped")
    return Occupant("shell", "", pids, pane, f"only {printable(front[0].comm)} is in the foreground")


def _is_prompt(process: Process) -> bool:
    """A shell with no script and no command to run."""
    words = process.argv[1:]
    for before, word in zip(["", *words], words, strict=False):
        if before in _WITH_OPERAND:
            continue
        short = not word.startswith("--")
        if not word.startswith("-") or word.startswith("--command") or (short and {"c", "s"} & set(word)):
            return False
    return is_shell(process)


def _family(first: Process, every_pid: bool) -> Iterator[tuple[Process, str]]:
    waiting = [first]
    for process in waiting:
        harness = harness_of(process) or ""
        yield process, harness
        if every_pid or not harness:
            found = map(proc.read, _children(process.pid))
            waiting.extend(child for child in found if child and child.running)


def _children(pid: int) -> Iterator[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return
    for thread in threads:
        try:
            with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
                yield from map(int, file.readall().split())
        except (FileNotFoundError, ProcessLookupError):
            # A kernel without CONFIG_PROC_CHILDREN must not make a working shell look bare.
            if os.path.exists(f"/proc/{pid}/task/{thread}"):
                raise

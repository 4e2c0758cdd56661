"""What runs in a terminal, from the processes under its first one. An OSError means we could not tell."""

import os
import termios
from collections.abc import Iterator
from enum import Enum

from fm_guardian.host import proc
from fm_guardian.host.proc import Process
from fm_guardian.host.text import printable
from fm_guardian.panes.model import Occupant, OccupantKind, Recognizer

SHELLS = frozenset("sh bash dash ash zsh fish ksh mksh csh tcsh nu elvish xonsh pwsh".split())  # noqa: SIM905
_RECORDER = "script"  # it only records a terminal, so what runs inside it is what the pane holds
_WITH_OPERAND = ("--rcfile", "--init-file", "-o", "-O")


class Attachment(Enum):
    """How a process stands to a terminal."""

    FOREGROUND = "foreground"  # what is typed there is for it
    BACKGROUND = "background"  # it runs there, but is stopped or in the background
    ELSEWHERE = "elsewhere"


def is_shell(process: Process) -> bool:
    """Judged by argv as well as by name, since a shell that runs a script takes the script's name."""
    return process.comm in SHELLS or os.path.basename(process.argv[0]).lstrip("-") in SHELLS


def has_the_keys(process: Process) -> bool:
    """Whether what is typed at the process's own controlling terminal is for it."""
    return process.running and not process.stopped and process.group == process.foreground_group


def attachment(process: Process, terminal: int) -> Attachment:
    """Also through a pty wrapper, such as `script`, and a sandbox that gives up the controlling terminal."""
    if terminal and process.tty == terminal:
        return Attachment.FOREGROUND if has_the_keys(process) else Attachment.BACKGROUND
    wrapper = _wrapper_of(process)
    outer = attachment(wrapper, terminal) if wrapper else Attachment.ELSEWHERE
    held_back = process.stopped or (process.tty and not has_the_keys(process))
    return Attachment.BACKGROUND if outer is Attachment.FOREGROUND and held_back else outer


def occupant_under(root: int, pane: str, recognize: Recognizer, *, every_pid: bool) -> Occupant:
    """Who is in the pane, from its first process. Without `every_pid`, an agent's children are skipped."""
    first = proc.alive(root)
    if first is None:
        return Occupant(OccupantKind.UNKNOWN, pane=pane, detail=f"the pane's process {root} has just ended")
    members = list(family(first, recognize, under_agents=every_pid))
    agents = [(process, harness) for process, harness in members if harness]
    found = (
        _agent_among(agents, first.tty) if agents else _program_among([each for each, _ in members], first)
    )
    return found._replace(pane=pane, terminal=first.tty)


def family(first: Process, recognize: Recognizer, *, under_agents: bool) -> Iterator[tuple[Process, str]]:
    """The process and its descendants, parents first, each with its harness if it is an agent program."""
    waiting, agent_seen = [first], False
    for process in waiting:
        harness = recognize(process) or ""
        agent_seen = agent_seen or bool(harness)
        yield process, harness
        for pid in proc.children(process.pid) if under_agents or not harness else ():
            try:
                child = proc.alive(pid)
            except PermissionError:
                # An agent's hidden tool changes nothing, but a hidden program may be the agent.
                if agent_seen:
                    continue
                raise
            if child:
                waiting.append(child)


def is_prompt(process: Process) -> bool:
    """Whether it is a shell with no script and no command to run."""
    words = process.argv[1:]
    for before, word in zip(["", *words], words, strict=False):
        if before in _WITH_OPERAND:
            continue
        short = not word.startswith("--")
        if not word.startswith("-") or word.startswith("--command") or (short and {"c", "s"} & set(word)):
            return False
    return is_shell(process)


def _agent_among(agents: list[tuple[Process, str]], terminal: int) -> Occupant:
    live = [(each, name) for each, name in agents if attachment(each, terminal) is Attachment.FOREGROUND]
    process, harness = (live or agents)[0]
    if live:
        return Occupant(OccupantKind.AGENT, harness, tuple(each.pid for each, _ in live))
    where = "stopped" if process.stopped else "not in the foreground"
    return Occupant(
        OccupantKind.OTHER, harness, (process.pid,), detail=f"{harness} (pid {process.pid}) is {where}"
    )


def _program_among(members: list[Process], first: Process) -> Occupant:
    """What is in the foreground of the terminal of `first`, in a pane that has no agent."""
    front = [process for process in members if process.group == first.foreground_group]
    if [process.comm for process in front] == [_RECORDER]:
        inside = next((each for each in members if each.parent == front[0].pid), None)
        if inside and inside.tty not in (0, first.tty) and _wrapper_of(inside):
            return _program_among(members, inside)
    if not front:
        return Occupant(OccupantKind.UNKNOWN, detail="no process was found in the foreground")
    pids = tuple(process.pid for process in front)
    if len(front) > 1 or not is_prompt(front[0]):
        what = "a script" if is_shell(front[-1]) else printable(front[-1].comm)
        return Occupant(OccupantKind.OTHER, pids=pids, detail=f"{what} is in the foreground")
    if stopped := next((process for process in members if process.stopped), None):
        return Occupant(OccupantKind.OTHER, pids=pids, detail=f"{printable(stopped.comm)} is stopped")
    detail = f"only {printable(front[0].comm)} is in the foreground"
    return Occupant(OccupantKind.SHELL, pids=pids, detail=detail)


def _wrapper_of(process: Process) -> Process | None:
    """The ancestor on another terminal whose keys this process gets."""
    wrapper = next(
        (each for each in proc.ancestors(process.parent) if each.tty not in (0, process.tty)), None
    )
    if wrapper is None or is_prompt(wrapper):
        return None
    try:
        if not process.tty:
            return wrapper if os.stat(f"/proc/{process.pid}/fd/0").st_rdev == wrapper.tty else None
        # A wrapper gives its pty the size of its own, or none. An editor's terminal window is smaller.
        inner, outer = _input_size(process), _input_size(wrapper)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    return wrapper if outer and inner in (outer, (0, 0)) else None


def _input_size(process: Process) -> tuple[int, int] | None:
    """The size of the process's terminal, if that is its standard input."""
    path = f"/proc/{process.pid}/fd/0"
    if os.stat(path).st_rdev != process.tty:
        return None
    descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        return termios.tcgetwinsize(descriptor)
    except termios.error:  # it was hung up meanwhile
        return None
    finally:
        os.close(descriptor)

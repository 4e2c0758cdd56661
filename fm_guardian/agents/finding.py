"""Finding agents among this user's processes. It reads /proc, and starts no process."""

import contextlib
import os
import pwd
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.command_lines import folder_in, is_helper
from fm_guardian.agents.registry import harness_of, program_of, worth_reading
from fm_guardian.host import proc
from fm_guardian.host.proc import Process
from fm_guardian.panes import foreground, herdr_servers
from fm_guardian.panes.foreground import Attachment


class AgentRoot(NamedTuple):
    """The topmost process of an agent."""

    process: Process
    harness: str
    in_foreground: bool = True
    pane_process: Process | None = None  # the first process of its pane


def roots_under(server: Process) -> Iterator[AgentRoot]:
    """The agents in a server's panes."""
    for first in first_processes(server):
        with contextlib.suppress(OSError):  # hidden from us, or it has just ended
            yield from _roots_in_pane(first)


def first_processes(server: Process) -> Iterator[Process]:
    """The first process of each of its panes: its children, and those that it took over."""
    inherited = herdr_servers.first_pids(server) if herdr_servers.took_over(server) else []
    return _own_running(dict.fromkeys([*proc.children(server.pid), *inherited]))


def is_agent(process: Process) -> bool:
    """Whether it is an agent program that is no helper."""
    harness = harness_of(process)
    return harness is not None and not is_helper(process, program_of(harness).command_line)


def running_programs(pids: Iterable[int] | None = None) -> list[AgentRoot]:
    """This user's processes that run an agent program, helpers and headless runs too. All, or of `pids`."""
    found = []
    for pid in worth_reading(proc.own_names(pids)):
        with contextlib.suppress(OSError):  # hidden from us
            if (process := proc.alive(pid)) and (harness := harness_of(process)):
                found.append(AgentRoot(process, harness))
    return found


def running_program(pid: int) -> AgentRoot | None:
    """`running_programs` for one pid."""
    return next(iter(running_programs([pid])), None)


def all_roots(besides: Collection[int] = ()) -> list[AgentRoot]:
    """Every agent of this user's, in a pane or not. `besides` are the pids of agents that need no look."""
    programs = running_programs(pid for pid in proc.all_pids() if pid not in besides)
    found = {each.process.pid: each for each in programs if is_agent(each.process)}
    return [root for root in found.values() if root.process.parent not in {*found, *besides}]


def pin(root: AgentRoot) -> Agent:
    """A new agent, with the folder, config folder and zone from its environment. We keep no more."""
    process, rules = root.process, program_of(root.harness).records
    agent = Agent(process.fingerprint, process.pid, root.harness, started_at=process.started_at)
    try:
        cwd, environ = proc.cwd(process.pid), proc.environ(process.pid)
        environ["HOME"] = environ.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir
    except (OSError, KeyError):  # it forbids the look, so only its screen can tell
        return agent
    config_dir = os.path.normpath(os.path.join(cwd, rules.config_dir(environ))) if rules else ""
    cwd = os.path.normpath(os.path.join(cwd, folder_in(process, program_of(root.harness).command_line)))
    return agent._replace(cwd=cwd, config_dir=config_dir, zone=environ.get("TZ", ""))


def live_process(agent: Agent) -> Process | None:
    """None if it has ended, and also if we could not tell."""
    with contextlib.suppress(OSError):
        return proc.find(agent.fingerprint)
    return None


def is_gone_or_exiting(agent: Agent) -> bool:
    """Whether it has ended or is ending. An exiting process loses its command line before it is a zombie."""
    process = live_process(agent)
    return process is None or not process.cmdline


def has_ended(agent: Agent) -> bool:
    """Whether its process has ended, or its launcher has become a shell. False if we could not tell."""
    try:
        process = proc.find(agent.fingerprint)
    except OSError:
        return False
    return process is None or (harness_of(process) is None and foreground.is_prompt(process))


def _roots_in_pane(first: Process) -> Iterator[AgentRoot]:
    waiting = [first]
    for process in waiting:
        harness = harness_of(process)
        if harness is None:
            waiting.extend(_own_running(proc.children(process.pid)))
        elif is_agent(process):  # its children are its tools, so the walk ends here
            attachment = foreground.attachment(process, first.tty)
            if attachment is not Attachment.ELSEWHERE:
                yield AgentRoot(process, harness, attachment is Attachment.FOREGROUND, first)


def _own_running(pids: Iterable[int]) -> Iterator[Process]:
    for pid in pids:
        with contextlib.suppress(PermissionError):  # hidden from us
            if proc.is_own(pid) and (process := proc.alive(pid)):
                yield process

"""Agents that have a terminal and no pane: finding them, and saying where they are. It reads /proc."""

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fm_guardian.agents import finding
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.registry import harness_of
from fm_guardian.host import proc, terminals
from fm_guardian.host.proc import Process
from fm_guardian.host.text import printable
from fm_guardian.panes import foreground

_LONGEST_NAME = 60


class Multiplexer(NamedTuple):
    session_variable: str
    attach: tuple[str, ...]


# By the name of the server's process. We neither read them nor type into them.
_MULTIPLEXERS = {
    "screen": Multiplexer("STY", ("screen", "-x")),
    "zellij": Multiplexer("ZELLIJ_SESSION_NAME", ("zellij", "attach")),
}


def roots_in_terminals(besides: Collection[str] = (), alive: Collection[int] = ()) -> Iterator[AgentRoot]:
    """Every agent that reads a terminal, a pane's included. One that another agent runs is part of that.

    `besides` are fingerprints to leave out, and `alive` the pids of those that are known to run.
    """
    for root in finding.all_roots(alive):
        with contextlib.suppress(OSError):  # it has just ended
            if root.process.fingerprint not in besides and is_in_terminal(root.process):
                yield root


def is_in_terminal(process: Process) -> bool:
    return bool(terminals.device_of(process)) and _is_topmost(process)


def is_adrift(process: Process) -> bool:
    """Whether it has no terminal, so that no watch finds it."""
    return not terminals.device_of(process) and _is_topmost(process)


def _is_topmost(process: Process) -> bool:
    """Whether it is no part of another agent, or of an agent's daemon."""
    return not any(map(harness_of, proc.ancestors(process.parent)))


def placed(agent: Agent, process: Process) -> Agent:
    """The agent with its terminal, and with words for a person who looks for it."""
    line, environ = [process], {}
    with contextlib.suppress(OSError):
        line += proc.ancestors(process.parent)
        environ = proc.environ(process.pid)
    device = terminals.device_of(process)
    last = max((at for at, each in enumerate(line) if terminals.name_of(each.tty) == device), default=0)
    inside, outside = line[: last + 1], line[last + 1 :]
    agent = agent._replace(
        terminal=device,
        leader=inside[-1].fingerprint,
        closes_pane=not any(map(foreground.is_prompt, inside)),
    )
    short = device.removeprefix("/dev/")
    for host in outside:
        name = host.comm.lower().partition("-")[0].partition(".")[0]  # as in `screen-4.9.1`
        if (known := _MULTIPLEXERS.get(name)) and (session := environ.get(known.session_variable)):
            return agent._replace(
                where=f"in the {name} session {printable(session, _LONGEST_NAME)}, on {short}",
                reach=shlex.join([*known.attach, session]),
                multiplexer=host.fingerprint,
            )
    if environ.get("SSH_TTY") == device:
        client = printable(environ.get("SSH_CONNECTION", "").partition(" ")[0], _LONGEST_NAME)
        return agent._replace(where=f"in an ssh login{client and ' from '}{client}, on {short}")
    owner = _owner_of(outside[0], environ) if outside and device.startswith("/dev/pts/") else ""
    return agent._replace(
        where=f"in a terminal{owner and ' of '}{printable(owner, _LONGEST_NAME)}, on {short}"
    )


def is_open(leader: str) -> bool:
    """Whether the terminal that has this first process is still there. True if we could not tell."""
    try:
        process = proc.find(leader)
    except OSError:
        return True
    return process is not None and bool(terminals.device_of(process))


def _owner_of(host: Process, environ: dict[str, str]) -> str:
    """The program that made the terminal. An editor's process may be called `node`, but names itself."""
    named = environ.get("TERM_PROGRAM", "")
    with contextlib.suppress(OSError):
        if named and proc.is_own(host.pid) and proc.environ(host.pid).get("TERM_PROGRAM") != named:
            return named
    return os.path.basename(host.comm) if host.pid > 1 else ""

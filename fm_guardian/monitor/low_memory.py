"""Tells when memory is about to run out, and who holds it. Nothing is killed."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Mapping

from fm_guardian.agents import finding
from fm_guardian.agents.registry import harness_of
from fm_guardian.alarms import kinds
from fm_guardian.alarms.incidents import AgentStop, Alarm
from fm_guardian.host import memory, proc
from fm_guardian.host.memory import Supply
from fm_guardian.host.proc import Process
from fm_guardian.observe.watched import WatchedAgent

_SHARE, _PLENTY = 0.1, 4 << 30  # less than both is too little
_RECOVERED = 1.5  # times that much must be left again, so that the alarm does not flap
_THRASHING = 10  # percent of the time
_FIX = "Nothing was stopped; end what can wait."  # with no pid, so that one spike after another is a flap


def is_short(supply: Supply, *, was_short: bool) -> bool:
    """Swap counts as memory until all work waits for it."""
    left = supply.left + (supply.swap_left if supply.stalled < _THRASHING else 0)
    return left < min(supply.total * _SHARE, _PLENTY) * (_RECOVERED if was_short else 1)


class MemoryWatch:
    """`has_changed` is cheap, and for the loop. `look` is for the round's thread."""

    def __init__(self) -> None:
        self._cgroups: dict[str, list[str]] = {}  # those that hold each agent, by its fingerprint
        self._limited: Collection[str] | None = None  # None while there is no agent to tell it for
        self._was_short = False

    def has_changed(self) -> bool:
        return (self._shortage() is not None) != self._was_short

    def look(self, agents: Collection[WatchedAgent], *, is_open: bool) -> Alarm | None:
        """`is_open`: it has been told of, perhaps by an earlier monitor."""
        live = {each.agent.fingerprint: each for each in agents if not each.status.ended}
        self._cgroups = {
            key: self._cgroups.get(key) or memory.with_parents(memory.cgroup_of(each.agent.pid))
            for key, each in live.items()
        }
        machine, around = memory.of_machine(), {one for chain in self._cgroups.values() for one in chain}
        limited = [each for each in around if memory.of_cgroup(each, machine)]
        self._limited, self._was_short = limited if live or is_open else None, is_open
        supply = self._shortage()
        self._was_short = supply is not None
        return _alarm(supply, live) if supply else None

    def _shortage(self) -> Supply | None:
        if (limited := self._limited) is None:
            return None
        machine = memory.of_machine()
        supplies = filter(None, (machine, *(memory.of_cgroup(each, machine) for each in limited)))
        short = (each for each in supplies if is_short(each, was_short=self._was_short))
        return min(short, key=lambda each: each.left, default=None)


def _alarm(supply: Supply, agents: Mapping[str, WatchedAgent]) -> Alarm:
    where = f" under the limit of {os.path.basename(supply.cgroup) or 'this container'}" * bool(supply.cgroup)
    cause = f"memory is about to run out: {_size(supply.left)} of {_size(supply.total)} is left{where}"
    groups = _holders(supply.cgroup, agents)
    if not groups:
        return Alarm("", kinds.MEMORY, cause, _FIX)
    top = max(groups, key=lambda each: sum(groups[each].values()))
    sizes, known = groups[top], agents.get(top.fingerprint)
    largest = max(sizes, key=sizes.__getitem__)
    cause += f". {largest.comm} (pid {largest.pid}) holds {_size(sizes[largest])}"
    fix = f"{_FIX} {known.whereabouts}" if known else _FIX
    if known:
        whose = AgentStop("", "", known.agent.name, known.agent.harness, known.project).full_name
    elif harness := harness_of(top):
        whose = f"{harness} in {finding.pin(finding.AgentRoot(top, harness)).cwd}"
    else:
        return Alarm("", kinds.MEMORY, f"{cause}, the most of your processes, and runs under no agent", fix)
    cause += f". It belongs to {whose}, which holds {_size(sum(sizes.values()))} in all"
    return Alarm("", kinds.MEMORY, cause, fix)


def _holders(cgroup: str, agents: Collection[str]) -> dict[Process, dict[Process, int]]:
    """The size of each of this user's processes in the cgroup, under its agent or else under itself."""
    tops: dict[int, Process] = {}
    groups: dict[Process, dict[Process, int]] = defaultdict(dict)
    for pid, _ in proc.own_names():
        with contextlib.suppress(OSError):  # it has just ended
            is_inside = not cgroup or cgroup in memory.with_parents(memory.cgroup_of(pid))
            if family := list(proc.ancestors(pid)) if is_inside else []:
                above = [each for each in family if each.fingerprint in agents]
                top = (above or [each for each in reversed(family) if finding.is_agent(each)] or family)[0]
                groups[tops.setdefault(top.pid, top)][family[0]] = memory.held_by(pid)
    return groups


def _size(count: int) -> str:
    return f"{count / (1 << 30):.1f} GiB" if count >> 30 else f"{count >> 20} MiB"

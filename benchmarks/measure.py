"""What the benchmarks share. Each reports ratios from one run, and says whether its goal was met."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

FIRSTMATE = Path(os.environ["FIRSTMATE_CHECKOUT"]) if os.environ.get("FIRSTMATE_CHECKOUT") else None


class Cost(NamedTuple):
    cpu: float  # seconds, with the children it waited for
    megabytes: float  # peak resident


def cost(argv, *, env=None, repeats=5):
    """The cheapest of several runs. GNU time forks the program, so our own memory is not counted."""
    runs = []
    for _ in range(repeats):
        with tempfile.NamedTemporaryFile("r") as peak:
            process = subprocess.Popen(
                ["/usr/bin/time", "-f%M", "-o", peak.name, *map(str, argv)],
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            assert process.returncode == 0, f"{argv} exited {process.returncode}"
            runs.append(Cost(usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024))
    return min(runs)


def cheapest_of_each(commands, repeats=25):
    """The CPU seconds of each (argv, env). They take turns, so a change in the machine's speed meets all."""
    rounds = [[cost(argv, env=env, repeats=1).cpu for argv, env in commands] for _ in range(repeats)]
    return [min(runs) for runs in zip(*rounds, strict=True)]


def cpu_of_cgroup(path):
    """CPU seconds so far of everything that has run in a cgroup, or below it."""
    rows = dict(row.split() for row in Path(f"/sys/fs/cgroup{path}/cpu.stat").read_text().splitlines())
    return int(rows["usage_usec"]) / 1e6


def cpu_of(pid):
    """CPU seconds so far of a running process and the children it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def megabytes_of(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def show(what, figure, goal="", met=True):
    verdict = f"  (goal: {goal}; {'met' if met else 'MISSED'})" if goal else ""
    print(f"{what}: {figure}{verdict}", flush=True)

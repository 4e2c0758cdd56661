"""Memory that is about to run out. Files stand in for the kernel's totals; the processes are real."""

import os
import sys

import pytest

from fm_guardian.host import memory, proc
from fm_guardian.host.memory import Supply
from fm_guardian.monitor import service
from fm_guardian.monitor.low_memory import is_short
from tests.support.monitoring import configure, lines, named_agent, wait_line, wait_stored
from tests.support.rounds import monitor_in_this_process
from tests.support.world import is_running, wait_for

GIB = 1 << 30
HOG = "import os, sys, time; held = b'x' * (400 << 20); print(os.getpid(), flush=True); time.sleep(600)"


@pytest.mark.parametrize(
    ("supply", "at_first", "once_told"),
    [
        (Supply("", 16 * GIB, 3 * GIB), False, False),
        (Supply("", 16 * GIB, 2 * GIB), False, True),
        (Supply("", 16 * GIB, GIB), True, True),
        (Supply("", 256 * GIB, 7 * GIB), False, False),
        (Supply("", 16 * GIB, GIB, swap_left=8 * GIB), False, False),
        (Supply("", 16 * GIB, GIB, swap_left=8 * GIB, stalled=30), True, True),
        (Supply("", 0, 0), False, False),  # its figures cannot be read
    ],
)
def test_when_it_is_short(supply, at_first, once_told):
    assert [is_short(supply, was_short=each) for each in (False, True)] == [at_first, once_told]


def test_the_real_figures_are_read():
    machine = memory.of_machine()
    assert machine.total == pytest.approx(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), rel=0.01)
    assert 0 < machine.left < machine.total
    before, held = memory.held_by(os.getpid()), b"x" * (100 << 20)
    assert memory.held_by(os.getpid()) - before == pytest.approx(len(held), rel=0.2)


class Figures:
    def __init__(self, world, monkeypatch):
        self.root, read = world.root / "figures", memory._read
        monkeypatch.setattr(memory, "_CGROUPS", str(self.root))
        monkeypatch.setattr(
            memory, "_read", lambda path: read(f"{self.root}/meminfo" if path == "/proc/meminfo" else path)
        )
        monkeypatch.setattr(service, "_MEMORY_EVERY", 0.2)
        self.leave(8 * GIB)

    def write(self, name, text):
        path = self.root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(f"{text}\n")
        path.with_suffix(".new").replace(path)

    def leave(self, left):
        sizes = {"MemTotal": 16 * GIB, "MemFree": 0, "MemAvailable": left, "SwapFree": 0}
        self.write("meminfo", "\n".join(f"{name}:  {size >> 10} kB" for name, size in sizes.items()))


@pytest.fixture
def hog(world, phone):
    """A child of the agent `greedy`, beside an agent that holds little."""
    configure(world, phone, poll='"1h"')
    said = world.root / "hog"
    launcher = world.script("launch", f'{sys.executable} -c "{HOG}" >{said} &\nexec "$@"\n')
    named_agent(world, "modest")
    named_agent(world, "greedy", launch=f"{launcher} {{}}")
    return int(wait_for(lambda: said.read_text(), "the memory to be taken"))


def test_the_alarm_names_the_process_and_its_agent_and_kills_nothing(world, phone, monkeypatch, hog):
    figures = Figures(world, monkeypatch)
    with monitor_in_this_process():
        wait_stored(greedy="idle", modest="idle")
        figures.leave(900 << 20)
        line = wait_line(phone, "memory is about to run out: 900 MiB of 16.0 GiB is left")
        assert f"{proc.read(hog).comm} (pid {hog}) holds 40" in line
        assert "It belongs to greedy (claude)" in line
        figures.leave(8 * GIB)
        wait_line(phone, "Recovered")
    assert is_running(hog)
    assert len(phone.messages) == 2


def test_a_cgroups_limit_counts_and_its_caches_do_not(world, phone, monkeypatch, hog):
    figures, cgroup = Figures(world, monkeypatch), memory.cgroup_of(hog)
    for name, text in {"max": 2 * GIB, "high": "max", "current": 2 * GIB, "swap.max": 0}.items():
        figures.write(f"{cgroup}/memory.{name}", text)
    figures.write(f"{cgroup}/memory.stat", f"anon 5\ninactive_file {GIB}\nactive_file 0")
    assert memory.of_cgroup(cgroup, memory.of_machine()).left == GIB
    with monitor_in_this_process():
        wait_stored(greedy="idle", modest="idle")
        assert not lines(phone)
        figures.write(f"{cgroup}/memory.stat", f"anon 5\ninactive_file {50 << 20}\nactive_file 0")
        assert "greedy (claude)" in wait_line(phone, "50 MiB of 2.0 GiB is left under the limit of")

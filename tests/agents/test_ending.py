"""A crash or a quit, by each kind of evidence; and where the kernel's evidence comes from."""

import contextlib
import os
import signal

import pytest

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.ending import (
    EndEvidence,
    MemoryKill,
    ServerEnd,
    ServerView,
    Witnessed,
    judge_closing,
    judge_end,
)
from fm_guardian.agents.states import TerminalMark
from fm_guardian.host import kernel, memory
from fm_guardian.host.service import Service
from fm_guardian.observe.signs import ExitWatch
from fm_guardian.observe.witness import MemoryTally
from tests.support.world import is_running, wait_for

MARKS = (TerminalMark.ALTERNATE_SCREEN,)
IN_SHELL = Agent("b:1:1", 1, "codex", pane="%1", marks=MARKS)
BARE = IN_SHELL._replace(closes_pane=True)
NEARBY, OWN = MemoryKill.NEARBY, MemoryKill.IN_ITS_UNIT
CLOSED, ORDERLY = {"pane_closed": True}, {"server_end": ServerEnd.ORDERLY}


def words(status):
    return f"{status.state} {status.cause}".strip()


@pytest.mark.parametrize(
    ("agent", "witnessed", "left", "expected"),
    [
        *((BARE, Witnessed(code), CLOSED, "crashed killed") for code in (-9, -6, -11, 137, 134)),
        *(
            (IN_SHELL, Witnessed(code), {"marks_left": MARKS}, "quit")
            for code in (-1, -2, -15, 129, 130, 143)
        ),
        (BARE, Witnessed(0), CLOSED, "quit"),
        (
            IN_SHELL,
            Witnessed(0),
            {"pid_file_left": True},
            "crashed killed",
        ),  # a launcher hid its child's fate
        (BARE, Witnessed(0), {"server_end": ServerEnd.UNKNOWN}, "unknown"),
        (BARE, Witnessed(-1), {"server_end": ServerEnd.KILLED}, "crashed tmux"),
        # An error status
        (IN_SHELL, Witnessed(1), {"pid_file_left": False}, "crashed killed"),
        (IN_SHELL, Witnessed(255), {}, "crashed killed"),
        (IN_SHELL, Witnessed(1), {"was_starting": True}, "quit"),
        (BARE, Witnessed(1, outlived_terminal=False), CLOSED, "crashed killed"),
        (BARE, Witnessed(1, outlived_terminal=True), CLOSED, "quit"),
        (BARE, Witnessed(1), CLOSED, "unknown"),
        # A kill, and a closing
        (IN_SHELL, Witnessed(-9), CLOSED, "quit"),
        *((IN_SHELL, Witnessed(-9, shell), CLOSED, "crashed killed") for shell in (-9, 137, 0)),
        *((IN_SHELL, Witnessed(-9, shell), CLOSED, "quit") for shell in (-1, 129, 1)),
        (BARE, Witnessed(-9, outlived_terminal=True), CLOSED, "quit"),
        (BARE, Witnessed(-9), ORDERLY, "quit"),
        (BARE, Witnessed(-9), ORDERLY | {"server_emptied": True}, "crashed killed"),
        # Memory
        (IN_SHELL, Witnessed(-9, memory_kill=NEARBY), {}, "crashed memory"),
        (IN_SHELL, Witnessed(-6, memory_kill=NEARBY), {}, "crashed killed"),
        (IN_SHELL, Witnessed(143, memory_kill=NEARBY), CLOSED, "quit"),
        (IN_SHELL, Witnessed(143, memory_kill=OWN), {}, "crashed memory"),
        (IN_SHELL, Witnessed(0, memory_kill=OWN), ORDERLY, "crashed memory"),
        (IN_SHELL, Witnessed(0, memory_kill=OWN), {}, "quit"),
        # An older kernel, or no pidfd
        (IN_SHELL, Witnessed(), {"marks_left": MARKS}, "crashed killed"),
        (IN_SHELL, Witnessed(), {"marks_left": ()}, "quit"),
        (IN_SHELL, Witnessed(), {"pid_file_left": True}, "crashed killed"),
        (IN_SHELL, Witnessed(), {"pid_file_left": True} | CLOSED, "unknown"),
        (IN_SHELL, Witnessed(outlived_terminal=True), {"pid_file_left": True} | CLOSED, "quit"),
        (IN_SHELL, Witnessed(memory_kill=NEARBY), {"pid_file_left": True}, "crashed memory"),
        (IN_SHELL, Witnessed(memory_kill=OWN), {"pid_file_left": False} | CLOSED, "crashed memory"),
        (BARE, Witnessed(), CLOSED, "unknown"),
    ],
)
def test_an_end_is_judged_by_the_kernel_and_then_by_what_it_left(agent, witnessed, left, expected):
    assert words(judge_end(agent, EndEvidence(witnessed=witnessed, **left), 0)) == expected


OTHERS = ServerView(frozenset({"%2"}))


@pytest.mark.parametrize(
    ("agent", "memory", "view", "after", "expected"),
    [
        (IN_SHELL, MemoryKill.NONE, ServerView(frozenset({"%1"})), 1, "crashed killed"),
        (IN_SHELL, MemoryKill.NONE, ServerView(), 1, "crashed killed"),
        (IN_SHELL, MemoryKill.NONE, OTHERS, 1, "quit"),
        (IN_SHELL, MemoryKill.NONE, ServerView(end=ServerEnd.ORDERLY), 1, "quit"),
        (IN_SHELL, MemoryKill.NONE, ServerView(end=ServerEnd.KILLED), 1, "crashed killed"),
        (IN_SHELL, MemoryKill.NONE, ServerView(end=ServerEnd.SHUTDOWN), 1, "crashed killed"),
        (IN_SHELL, MemoryKill.NONE, ServerView(end=ServerEnd.UNKNOWN), 1, "unknown"),
        (IN_SHELL, OWN, OTHERS, 1, "crashed memory"),  # systemd stops its scope
        (IN_SHELL, OWN, OTHERS, 60, "quit"),
        (BARE, MemoryKill.NONE, OTHERS, 1, "crashed killed"),  # its wrapper ends
        (BARE, MemoryKill.NONE, OTHERS, 60, "unknown"),
        (BARE, MemoryKill.NONE, ServerView(end=ServerEnd.ORDERLY), 1, "quit"),
        (BARE, MemoryKill.NONE, ServerView(end=ServerEnd.ORDERLY, emptied=True), 1, "crashed killed"),
    ],
)
def test_a_crash_becomes_a_quit_only_when_a_person_closes_its_place(agent, memory, view, after, expected):
    crash = judge_end(agent, EndEvidence(witnessed=Witnessed(-9, memory_kill=memory)), 0)
    assert words(judge_closing(agent, crash, view, after)) == expected


@pytest.mark.parametrize(
    ("before", "is_shared", "after", "expected"),
    [
        ({"/s/p": 0, "/s": 2, "": 5}, False, {"/s/p": 1, "/s": 3, "": 6}, OWN),
        ({"/s/p": 0, "/s": 2, "": 5}, False, {"/s/p": 0, "/s": 3, "": 6}, MemoryKill.NONE),
        ({"/s/p": 0, "/s": 2, "": 5}, False, {"/s": 3, "": 6}, OWN),
        ({"/s/p": 0, "/s": 2, "": 5}, False, {"/s": 2, "": 6}, MemoryKill.NONE),
        ({"/s/p": 0, "/s": 2, "": 5}, True, {"/s/p": 1, "/s": 3, "": 6}, NEARBY),
        ({"/s/p": 0, "/s": 2, "": 5}, True, {"/s": 3, "": 6}, OWN),  # its server's unit was stopped
        ({"": 5}, False, {"": 6}, NEARBY),  # no memory controller
    ],
)
def test_the_innermost_count_says_whose_a_memory_kill_was(before, is_shared, after, expected):
    tally = MemoryTally("/s/p", is_shared, before).after(after, 100)
    assert (tally.kill, tally.after(after, 105).kill) == (expected, expected)
    assert tally.after(after, 200).kill is MemoryKill.NONE


def test_this_machines_own_counts_can_be_read():
    cgroup = memory.cgroup_of(os.getpid())
    assert cgroup.startswith("/")
    with open("/proc/vmstat") as file:
        assert f"oom_kill {memory.kills_around(cgroup)[memory.MACHINE]}\n" in file.readlines()


@pytest.mark.parametrize(("command", "code"), [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", -signal.SIGKILL)])
def test_an_exit_code_is_known_before_and_after_the_process_is_reaped(world, command, code):
    go = world.root / "go"
    process = world.spawn("sh", "-c", f"until [ -e {go} ]; do sleep 0.02; done; {command}")
    with contextlib.ExitStack() as stack:
        exits = ExitWatch(Service(), lambda: None)
        exits.follow({"it": process.pid})
        stack.callback(exits.follow, {})
        assert exits.exit_code("it") is None
        go.touch()
        wait_for(lambda: not is_running(process.pid))
        assert exits.exit_code("it") == code
        process.wait()
        assert exits.exit_code("it") == code


def test_a_kernel_without_the_call_gives_no_exit_code(world, monkeypatch):
    monkeypatch.setattr(kernel, "_PIDFD_GET_INFO", kernel._PIDFD_GET_INFO + 0x70)
    process, exits = world.spawn("sleep", "600"), ExitWatch(Service(), lambda: None)
    exits.follow({"it": process.pid})
    process.kill()
    process.wait()
    assert exits.exit_code("it") is None
    exits.follow({})

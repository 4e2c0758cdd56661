"""The pure parts of restore: sorting variables, and the decision."""

import subprocess

import pytest

from fm_guardian.agents import variables
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.registry import PROGRAMS
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.home import meta
from fm_guardian.homes import open_home
from fm_guardian.host.handover import Execution, Handover, exit_in
from fm_guardian.monitor.restore_policy import RestoreCase, RestoreObstacle, decide
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import load
from fm_guardian.store.agent_rows import RestoreReason
from fm_guardian.store.attempts import HoldReason, RelaunchHold
from fm_guardian.store.restores import Restore, RestoreOutcome

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("name", "public", "required"),
    [
        ("CLAUDE_CONFIG_DIR", True, True),
        ("ANTHROPIC_BASE_URL", False, True),
        ("CLAUDE_CODE_OAUTH_TOKEN", False, True),
        ("GH_TOKEN", False, True),
        ("https_proxy", False, True),
        ("DATABASE_URL", False, True),
        ("STARSHIP_SESSION_KEY", False, False),
        ("SSH_AUTH_SOCK", False, False),
        ("LS_COLORS", False, False),
        ("VSCODE_GIT_IPC_AUTH_TOKEN", False, False),
        ("PATH", True, False),
    ],
)
def test_only_listed_variables_are_stored_and_only_credentials_and_settings_are_required(
    name, public, required
):
    rules = PROGRAMS["claude"].resume
    assert (variables.is_public(name, rules), variables.is_required(name, rules)) == (public, required)


def test_a_registry_counts_and_what_npx_makes_up_does_not():
    assert variables.counts("npm_config_registry") and not variables.counts("npm_config_user_agent")


def ended(name="api", state=AgentState.CRASHED, cause=StateCause.KILLED, ago=1):
    agent = Agent(f"boot:{name}:1", 1, "claude", name=name, backend="tmux", pane="%1", conversation=name)
    return WatchedAgent(agent, AgentStatus(state, cause, since=NOW - ago, ended=True, stop_id=name))


def tried(outcome):
    return Restore("boot:api:1", "api", outcome, NOW - 100, "boot", problem="it broke")


GONE = RestoreObstacle(RestoreReason.PROGRAM_GONE, "")
BACKING_OFF, GAVE_UP = RelaunchHold(HoldReason.BACKING_OFF, ""), RelaunchHold(HoldReason.GAVE_UP, "")
REBOOTED = ended(cause=StateCause.REBOOT)


@pytest.mark.parametrize(
    ("case", "action", "reason"),
    [
        (RestoreCase(ended()), "restore", "crashed"),
        (RestoreCase(ended(state=AgentState.UNKNOWN)), "by-hand", "end-unknown"),
        (RestoreCase(ended(state=AgentState.UNKNOWN), requested=True), "restore", "requested"),
        (RestoreCase(ended(), paused=True), "by-hand", "paused"),
        (RestoreCase(ended(), obstacle=GONE), "escalate", "program-gone"),
        (RestoreCase(ended(), obstacle=GONE, requested=True), "escalate", "program-gone"),
        (RestoreCase(ended(), typed_at=NOW - 5), "await-start", "somebody-types"),
        (RestoreCase(ended(), typed_at=NOW - 5, requested=True), "restore", "requested"),
        (RestoreCase(ended(), typed_at=NOW - 60), "restore", "crashed"),
        (RestoreCase(ended(ago=30), typed_at=NOW), "restore", "crashed"),
        (RestoreCase(ended(), hold=BACKING_OFF), "escalate", "backing-off"),
        (RestoreCase(ended(), hold=GAVE_UP, requested=True), "restore", "requested"),
        (RestoreCase(REBOOTED, hold=GAVE_UP), "restore", "crashed"),
        (
            RestoreCase(REBOOTED, hold=GAVE_UP, last=tried(RestoreOutcome.FAILED)),
            "escalate",
            "gave-up",
        ),
        (RestoreCase(ended(), last=tried(RestoreOutcome.REFUSED)), "escalate", "refused"),
        (RestoreCase(ended(), starter_runs=True), "await-start", "may-restart-itself"),
        (RestoreCase(ended(), memory=100 << 20), "hold", "low-memory"),
    ],
)
def test_the_decision(world, case, action, reason):
    case = case._replace(ended_at=case.ended.status.since)
    assert decide(case, load()._replace(restore=True), NOW)[:2] == (action, reason)


@pytest.mark.parametrize("change", [{}, {"restore_main": True}, {"restore": True, "dry_run": True}])
def test_nothing_is_restored_unasked_without_its_setting(world, change):
    assert decide(RestoreCase(ended()), load()._replace(**change), NOW).action == "by-hand"


def test_a_command_that_nobody_took_in_time_can_no_longer_be_run(world):
    handover, mark = Handover(), world.root / "ran"
    assert not handover.send(Execution("/usr/bin/touch", ["touch", str(mark)], {}, "/", 0o22), 0)
    late = world.spawn(*handover.command("/"), env={"SHELL": "/bin/true"}, stdout=subprocess.PIPE, text=True)
    handover.close()
    assert exit_in(late.communicate(timeout=60)[0])[0] == 127 and not mark.exists()


def test_a_command_larger_than_a_pipe_arrives_with_its_bytes_and_signals_as_they_were(world):
    handover, words = Handover(), {f"V{number}": "\udcff\n" * 20_000 for number in range(4)}
    pane = world.spawn(*handover.command("/"), env={"SHELL": "/bin/true"}, stdout=subprocess.PIPE)
    argv = ["cat", "/proc/self/environ", "/proc/self/status"]
    assert handover.send(Execution("/bin/cat", argv, words, "/", 0o22), 60)
    handover.close()
    said = pane.communicate(timeout=60)[0]
    assert said.count(b"\xff\n") == 80_000 and b"HOME=" not in said
    assert not int(said.partition(b"SigIgn:")[2].split()[0], 16) & 1 << 12  # SIGPIPE


def test_a_tasks_record_changes_only_in_its_window(world):
    path = world.home() / "state/rig.meta"
    path.write_bytes(b"note=window=1\r\n window = %7 \r\nkind=ship\r\n")
    home = open_home(str(path.parents[1]))
    meta.set_endpoint(home, meta.read_task(home, "rig"), r"fleet:a\1")
    assert meta.read_task(home, "rig").fields == {"note": "window=1", "window": r"fleet:a\1", "kind": "ship"}

"""The pure parts of restore: splitting a command line, sorting variables, and the decision."""

import shlex
import subprocess

import pytest

from fm_guardian.agents import variables
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.registry import PROGRAMS
from fm_guardian.agents.resume import UnclearLaunchError, kept_flags
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.home import meta
from fm_guardian.homes import open_home
from fm_guardian.host.handover import Execution, Handover, exit_in
from fm_guardian.monitor import concerns, restore_concerns
from fm_guardian.monitor.restore_policy import RestoreCase, RestoreObstacle, decide
from fm_guardian.monitor.roster import Roster
from fm_guardian.monitor.tracked import TrackedAgent
from fm_guardian.settings import load
from fm_guardian.store.attempts import HoldReason
from fm_guardian.store.restores import Restore, RestoreOutcome, RestoreReason

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("harness", "given", "kept"),
    [
        ("claude", "'fix it' --model opus", "--model opus"),
        ("claude", "--dangerously-skip-permissions 'fix it'", "--dangerously-skip-permissions"),
        ("claude", "--disallowedTools Bash Edit --verbose go", "--disallowedTools Bash Edit --verbose"),
        ("claude", "--disallowedTools=Bash go", "--disallowedTools=Bash"),
        ("claude", "--add-dir a -- --verbose", "--add-dir a"),
        ("claude", "--tools '' -n -odd", "--tools '' -n -odd"),
        ("claude", "--session-id 1 -c --fork-session -r 2 go --effort high", "--effort high"),
        ("claude", "-r --verbose", "--verbose"),
        ("codex", "-m big resume --last go", "-m big"),
        ("codex", "fork 1234 -s read-only -i a.png b.png -a never", "-s read-only -a never"),
        ("gemini", "-i go -m pro --yolo", "-m pro --yolo"),
        ("opencode", "-s ses_1 --prompt go --agent plan", "--agent plan"),
    ],
)
def test_flags_are_kept_and_prompts_are_dropped(harness, given, kept):
    assert [word.text for word in kept_flags(shlex.split(given), PROGRAMS[harness].resume)] == shlex.split(
        kept
    )


@pytest.mark.parametrize(
    ("harness", "given", "reason"),
    [
        ("claude", "--new-flag=s3cret", "do not know, --new-flag"),
        ("claude", "'- s3cret list item'", "may be a flag or a prompt"),
        ("codex", "-ctoken=s3cret", "may be a flag or a prompt"),
        ("claude", "-w s3cret", "-w, which cannot be repeated"),
        ("claude", "--model", "no value for --model"),
        ("gemini", "--allowed-tools ls s3cret", "another value or a prompt"),
    ],
)
def test_a_command_line_that_cannot_be_split_is_refused_without_quoting_it(harness, given, reason):
    with pytest.raises(UnclearLaunchError, match=reason) as refusal:
        kept_flags(shlex.split(given), PROGRAMS[harness].resume)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("harness", "given", "private"),
    [
        ("claude", "--settings a.json --mcp-config b.json '{\"token\": 1}'", ['{"token": 1}']),
        ("claude", "--append-system-prompt=be-brief --model opus", ["--append-system-prompt=be-brief"]),
        ("codex", "-c 'model_reasoning_effort=\"high\"' -c headers.auth=abc", ["headers.auth=abc"]),
    ],
)
def test_values_that_can_hold_a_secret_are_private(harness, given, private):
    words = kept_flags(shlex.split(given), PROGRAMS[harness].resume)
    assert [word.text for word in words if word.private] == private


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
        ("PATH", True, False),
    ],
)
def test_only_listed_variables_are_stored_and_only_credentials_and_settings_are_required(
    name, public, required
):
    rules = PROGRAMS["claude"].resume
    assert (variables.is_public(name, rules), variables.is_required(name, rules)) == (public, required)


def ended(name="api", state=AgentState.CRASHED, cause=StateCause.KILLED):
    agent = Agent(f"boot:{name}:1", 1, "claude", name=name, backend="tmux", pane="%1", conversation=name)
    return TrackedAgent(agent, AgentStatus(state, cause, since=NOW - 1, ended=True, stop_id=name))


def tried(outcome):
    return Restore(1, "boot:api:1", "api", outcome, NOW - 100, "boot", problem="it broke")


UPGRADED = RestoreObstacle(RestoreReason.PROGRAM_UPGRADED, "")
REBOOTED = ended(cause=StateCause.REBOOT)


@pytest.mark.parametrize(
    ("case", "action", "reason"),
    [
        (RestoreCase(ended()), "restore", "crashed"),
        (RestoreCase(ended(state=AgentState.UNKNOWN)), "by-hand", "end-unknown"),
        (RestoreCase(ended(state=AgentState.UNKNOWN), requested=True), "restore", "requested"),
        (RestoreCase(ended(), paused=True), "by-hand", "paused"),
        (RestoreCase(ended(), obstacle=UPGRADED), "escalate", "program-upgraded"),
        (RestoreCase(ended(), obstacle=UPGRADED, requested=True), "restore", "requested"),
        (RestoreCase(ended(), hold=HoldReason.BACKING_OFF), "escalate", "backing-off"),
        (RestoreCase(ended(), hold=HoldReason.GAVE_UP, requested=True), "restore", "requested"),
        (RestoreCase(REBOOTED, hold=HoldReason.GAVE_UP), "restore", "crashed"),
        (
            RestoreCase(REBOOTED, hold=HoldReason.GAVE_UP, last=tried(RestoreOutcome.FAILED)),
            "escalate",
            "gave-up",
        ),
        (RestoreCase(ended(), last=tried(RestoreOutcome.REFUSED)), "escalate", "refused"),
        (RestoreCase(ended(), last=tried(RestoreOutcome.STARTED), requested=True), "await-start", "starting"),
        (RestoreCase(ended(), last=tried(RestoreOutcome.STUCK), requested=True), "escalate", "stuck"),
        (RestoreCase(ended(), starter_runs=True), "await-start", "may-restart-itself"),
        (RestoreCase(ended(), memory=100 << 20), "hold", "low-memory"),
    ],
)
def test_the_decision(world, case, action, reason):
    assert decide(case, load()._replace(restore=True), NOW)[:2] == (action, reason)


@pytest.mark.parametrize("change", [{}, {"restore_main": True}, {"restore": True, "dry_run": True}])
def test_nothing_is_restored_unasked_without_its_setting(world, change):
    assert decide(RestoreCase(ended()), load()._replace(**change), NOW).action == "by-hand"


def test_low_memory_is_one_alarm_for_all_that_it_holds(world):
    settings = load()._replace(restore=True, watch="all")
    agents = {each.agent.fingerprint: each for each in map(ended, ("api", "db", "web"))}
    plans = {key: decide(RestoreCase(each, memory=0), settings, NOW) for key, each in agents.items()}
    found = restore_concerns.amend(
        concerns.find(Roster(agents), [], {}, settings, NOW), plans, Roster(agents)
    )
    assert [each.alarm.cause for each in found if not each.hearing.held_by] == [
        "api (claude): crashed; its restore waits until 300 MiB of memory are free;"
        " that holds the restore of 2 more agents"
    ]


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

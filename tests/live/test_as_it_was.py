"""The real agents come back as they were. The mock model's requests and the files on disk are the judges."""

import json
import os
import re
import shlex
import signal
import time
import uuid

import pytest

from fm_guardian.host import proc
from tests.live.restoring import TEXT, begin_turn, crash, only, row_of, wait_back, wait_known, watch
from tests.support import mock_model
from tests.support.monitoring import start_monitor, stored, wait_line
from tests.support.restoring import store_text, tries


def wait_still(agent):
    """A menu takes no key while it opens."""
    agent.wait(
        lambda: (before := agent.screen(), time.sleep(0.7), agent.screen() == before)[-1], "a still screen"
    )


def command(agent, text, *keys, shows):
    """A slash command, as a person types it."""
    agent.draft(text)
    for _ in range(3):  # the first Enter may only close its completions
        wait_still(agent)
        if text in agent.look().reading.text:
            agent.keys("Enter")
    press(agent, *keys, shows=shows)


def press(agent, *keys, shows):
    for key in keys:
        before = agent.screen()
        agent.keys(key)
        agent.wait(lambda before=before: agent.screen() != before, f"{key} to act")
        wait_still(agent)
    agent.wait(lambda: shows in agent.screen(), shows)


def wait_shown(agent, permissions):
    agent.wait(lambda: json.loads(row_of(agent).details)["agent"]["mode"][0] == permissions, permissions)


def crash_in_a_turn(agent):
    """The model asks for a write as soon as the agent is continued. Returns the file that it would make."""
    wait_known(agent, "idle")
    begin_turn(agent, "Now the slipway")
    conversation, asked = wait_known(agent, "working"), len(agent.model.turns)
    crash(agent)
    agent.model.answering.set()
    agent.wait(lambda: not agent.model.waiting, "the cut request to end")
    agent.model.play("permission")
    wait_back(agent, conversation)
    agent.wait(lambda: agent.model.heard(TEXT) and not agent.model.modes, "the continuation")
    agent.wait(
        lambda: row_of(agent).state == "asking" or agent.model.turns[asked + 1 :], "the write's outcome"
    )
    assert agent.model.heard("Mend the jetty") and tries()[-1].outcome == "restored"
    return agent.home.parent / "harbour.log"


def commit(agent):
    git = ["git", "-C", agent.home, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    agent.world.run(*git, "commit", "-q", "--allow-empty", "-m", "first")


@only("claude")
@pytest.mark.parametrize("narrowed", [True, False])
def test_claude_in_plan_mode_on_another_model(world, phone, agent, narrowed):
    agent.write(".claude/settings.json", {"skipDangerousModePermissionPrompt": True})
    watch(world, phone)
    agent.start("--dangerously-skip-permissions", "--model", "sonnet")
    if narrowed:
        press(agent, *["BTab"] * 4, shows="plan mode on")
        command(agent, "/model", "Up", "Up", "s", shows="Set model to Opus")
    agent.say("Mend the jetty")
    assert crash_in_a_turn(agent).exists() is not narrowed
    assert (
        "opus" in agent.model.models[-1],
        "plan mode on" in agent.screen() or "Do you want" in agent.screen(),
    ) == (narrowed,) * 2
    wait_line(phone, "was restored in its conversation", "in plan mode" if narrowed else "in bypass")


@only("codex")
@pytest.mark.parametrize("narrowed", [True, False])
def test_codex_from_yolo_to_read_only(world, phone, agent, narrowed, monkeypatch):
    unasked = ("exec_command", {"cmd": mock_model.COMMAND})
    monkeypatch.setattr(mock_model.APIS["/v1/responses"], "permission", unasked)
    watch(world, phone)
    agent.start("--yolo", "--no-daemon", "--add-dir", str(world.root)).say("Mend the jetty")
    if narrowed:
        command(agent, "/permissions", "4", shows="Read Only")
    assert crash_in_a_turn(agent).exists() is not narrowed
    assert tries()[-1].permissions == ("read-only, on-request" if narrowed else "danger-full-access, never")


@only("codex")
def test_codex_keeps_the_menus_workspace_its_plan_mode_and_its_model(world, phone, agent):
    config = world.user / ".codex/config.toml"
    config.write_text(f"sandbox_workspace_write.network_access = true\n{config.read_text()}")
    watch(world, phone)
    agent.start("--yolo", "-m", "mock-model").say("Mend the jetty")
    command(agent, "/permissions", "1", shows="Ask for approval")
    command(agent, "/model", "2", "s", shows="Model changed")
    press(agent, "BTab", shows="Plan mode")
    conversation, footer = (
        wait_known(agent, "idle"),
        re.search(r"GPT\S+ \w+", agent.screen().rpartition("─")[2])[0],
    )
    for pid in agent.processes():  # its daemon too, which would remember
        if (process := proc.read(pid)) and process.comm != "bash":
            os.kill(pid, signal.SIGKILL)
    wait_back(agent, conversation)
    assert (tries()[-1].outcome, tries()[-1].permissions) == ("restored", "workspace-write, on-request, plan")
    assert footer in agent.screen() and "Plan mode" in agent.screen()


@only("gemini")
@pytest.mark.parametrize("narrowed", [True, False])
def test_gemini_from_yolo_to_plan_on_another_model(world, phone, agent, narrowed):
    watch(world, phone)
    agent.start("--yolo", "--session-id", str(uuid.uuid4())).say("Mend the jetty")
    if narrowed:
        press(agent, "C-y", "BTab", "BTab", shows="plan Shift+Tab")
        command(agent, "/model set gemini-2.5-pro", shows="Model set to")
    wait_shown(agent, "plan" if narrowed else "YOLO")
    assert crash_in_a_turn(agent).exists() is not narrowed
    assert ("gemini-2.5-pro" in agent.model.models[-1]) is narrowed


@only("opencode")
def test_opencode_without_a_session_flag_and_without_its_auto_approval(world, phone, agent):
    path = world.user / ".config/opencode/opencode.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"permission": {"bash": "ask"}}))
    watch(world, phone)
    agent.start("--auto").say("Mend the jetty")
    press(agent, "C-p", "auto", "Enter", "Tab", shows="Plan · ")
    wait_shown(agent, "plan")
    begin_turn(agent, "Now the slipway")
    conversation = agent.wait(
        lambda: (row := row_of(agent)).state == "working" and row.conversation, "its turn"
    )
    crash(agent)
    agent.model.answering.set()
    agent.wait(lambda: not agent.model.waiting, "the cut request to end")
    agent.model.play("permission")
    wait_back(agent, conversation)
    agent.wait(lambda: row_of(agent).state == "asking", "its prompt")
    assert agent.model.heard("Mend the jetty") and agent.model.heard(TEXT)
    assert not (world.root / "harbour.log").exists() and tries()[-1].permissions == "plan"


@only("claude")
def test_a_grant_that_was_taken_back_stays_so_after_clear(world, phone, agent):
    watch(world, phone)
    agent.start("--permission-mode", "default", "--allowedTools", "Bash(touch *)").say("Paint the buoy")
    first = wait_known(agent, "idle")
    command(
        agent, "/permissions", "Down", "Down", "Enter", "Up", "Enter", "Escape", shows="Deleted allow rule"
    )
    command(agent, "/clear", shows="")
    agent.say("Mend the jetty")
    agent.wait(lambda: wait_known(agent, "idle") != first, "the new conversation")
    assert not crash_in_a_turn(agent).exists()


@only("claude")
@pytest.mark.parametrize("envrc_stays", [True, False])
def test_an_agent_on_staging_that_dies_while_the_monitor_is_down(
    world, phone, agent, envrc_stays, monkeypatch
):
    note = ("Bash", {"command": "printenv DATABASE_URL > database"})
    monkeypatch.setattr(mock_model.APIS["/v1/messages"], "permission", note)
    exports = agent.env | {"DATABASE_URL": "production"}
    profile = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in exports.items())
    agent.write(".bash_profile", f'{profile}PS1="❯ "; eval "$(direnv hook bash)"\n')
    (agent.home / ".envrc").write_text("export DATABASE_URL=staging\n")
    world.run("direnv", "allow", agent.home)
    monitor = watch(world, phone)
    agent.start("--permission-mode", "default", "--allowedTools", "Bash", shell=["bash", "-l"]).say(
        "Mend the jetty"
    )
    assert proc.environ(agent.pid)["DATABASE_URL"] == "staging"
    wait_known(agent, "idle")
    begin_turn(agent, "Now the slipway")
    conversation = wait_known(agent, "working")
    monitor.terminate()
    monitor.wait()
    crash(agent)
    agent.model.answering.set()
    agent.wait(lambda: not agent.model.waiting, "the cut request to end")
    agent.model.play("permission")
    if not envrc_stays:
        (agent.home / ".envrc").unlink()
    start_monitor(world)
    wait_back(agent, conversation)
    if envrc_stays:
        assert agent.wait((agent.home / "database").read_text, "its command") == "staging\n"
    else:
        wait_line(phone, "was reopened", "not continued", "DATABASE_URL would have another value")
        assert not agent.model.heard(TEXT) and "DATABASE_URL" not in proc.environ(agent.pid)
    assert "staging" not in store_text()


def comes_back_with_its_history(agent):
    conversation = wait_known(agent, "idle")
    crash(agent)
    wait_back(agent, conversation)
    heard = "\n".join(agent.say("And now"))
    assert (heard.count("Mend the jetty"), tries()[-1].outcome) == (1, "restored")


@pytest.mark.parametrize(
    ("agent", "flags", "folder"),
    [
        ("claude", "--worktree", "/.claude/worktrees/"),
        ("codex", "--worktree", "/.codex/worktrees/"),
        ("gemini", "--worktree fix", "/worktrees/fix"),
        ("codex", "-C state", "/codex/state"),
        ("claude", "--thinking adaptive --rc", "/claude"),
    ],
    indirect=["agent"],
)
def test_a_worktree_another_folder_and_a_hidden_flag(world, phone, agent, flags, folder):
    commit(agent)
    if agent.harness == "gemini":
        path = world.user / ".gemini/settings.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"experimental": {"worktrees": True}}))
    watch(world, phone)
    agent.start(*flags.split()).say("Mend the jetty")
    comes_back_with_its_history(agent)
    assert folder in row_of(agent).cwd
    assert len(world.run("git", "-C", agent.home, "worktree", "list").stdout.splitlines()) == 1 + (
        "worktree" in flags
    )


@only("claude")
def test_a_flag_that_neither_we_nor_its_help_know(world, phone, agent):
    watch(world, phone)
    agent.start("--workload", "night", "Mend the jetty").wait_answered("Mend the jetty")
    comes_back_with_its_history(agent)
    assert "--workload night --permission-mode" in " ".join(proc.read(agent.pid).argv)


@only("codex", "claude")
def test_npx(world, phone, agent):
    (agent.home / "node_modules/.bin").mkdir(parents=True)
    (agent.home / "node_modules/.bin" / agent.harness).symlink_to(
        os.path.realpath(f"{agent.folder}/bin/{agent.harness}")
    )
    node = os.path.dirname(os.path.realpath(f"{agent.folder}/bin/node"))
    watch(world, phone)
    agent.start(before=[f"{node}/npx"]).say("Mend the jetty")
    comes_back_with_its_history(agent)


@only("claude")
def test_a_program_that_was_updated_in_place(world, phone, agent):
    installed = world.root / "installed/claude"
    installed.parent.mkdir()

    def install():
        world.run("cp", "-L", "--reflink=auto", f"{agent.folder}/bin/claude", f"{installed}.new")
        os.replace(f"{installed}.new", installed)

    install()
    agent.env["PATH"] = f"{installed.parent}:{agent.env['PATH']}"
    watch(world, phone)
    agent.start().say("Mend the jetty")
    wait_known(agent, "idle")
    install()
    comes_back_with_its_history(agent)
    assert os.stat(f"/proc/{agent.pid}/exe").st_ino == installed.stat().st_ino


@only("claude", "codex")
def test_a_fork_that_has_had_no_prompt(world, phone, agent):
    watch(world, phone)
    agent.start().say("Mend the jetty")
    parent = wait_known(agent, "idle")
    command(agent, "/exit", shows=parent)
    agent.wait(lambda: not stored(), "its record to go")
    agent.start(*(["--resume", parent, "--fork-session"] if agent.harness == "claude" else ["fork", parent]))
    fork = agent.wait(lambda: (row := row_of(agent)) and row.state == "idle" and row.conversation, "the fork")
    crash(agent)
    wait_back(agent, fork)
    assert fork != parent and "Mend the jetty" in agent.say("And now")


@only("claude")
def test_one_that_waits_for_a_background_agent_is_continued(world, phone, agent, monkeypatch):
    task = {
        "description": "Dig",
        "prompt": "Dig on",
        "subagent_type": "general-purpose",
        "run_in_background": True,
    }
    monkeypatch.setattr(mock_model.APIS["/v1/messages"], "permission", ("Agent", task))
    agent.model.ignores = "Dig on"
    watch(world, phone)
    agent.start("--permission-mode", "acceptEdits")
    agent.model.play("permission")
    agent.deliver("Mend the jetty")
    agent.wait(lambda: "Waiting for 1 background agent" in agent.screen(), "its wait")
    assert world.fm_json("agent", "list")["agents"][0]["state"] == "working"
    conversation = wait_known(agent, "working")
    crash(agent)
    wait_back(agent, conversation)
    agent.wait(lambda: agent.model.heard(TEXT), "the continuation")

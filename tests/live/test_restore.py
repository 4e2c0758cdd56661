"""The real agents come back after a crash. The mock model's requests are the judge."""

import copy
import re
import uuid

import pytest

from fm_guardian.agents.occupancy import occupant
from fm_guardian.host import proc
from tests.live.restoring import TEXT, begin_turn, crash, only, row_of, wait_back, wait_known, watch
from tests.support import mock_model
from tests.support.monitoring import configure, lines, stored, wait_line
from tests.support.real_agent import KEY, SETUPS
from tests.support.restoring import store_text, tries
from tests.support.world import is_running, report

FLAGS = {"claude": ["--disallowedTools", "AskUserQuestion"], "codex": ["-c", "model_reasoning_summary=none"]}


@pytest.mark.parametrize(
    ("agent", "more"),
    [("claude", []), ("codex", ["--no-daemon"])],
    indirect=["agent"],
    ids=["claude", "codex"],
)
def test_of_two_in_a_folder_the_killed_one_goes_on_and_the_other_is_untouched(world, phone, agent, more):
    other = copy.copy(agent)
    watch(world, phone)
    agent.start("Mend the jetty", *FLAGS[agent.harness], *more).wait_answered("Mend the jetty")
    other.start(*more).say("Paint the buoy")
    begin_turn(agent, "Now the slipway")
    conversation, asked = wait_known(agent, "working"), len(agent.model.turns)
    crash(agent)
    agent.model.answering.set()
    wait_back(agent, conversation)
    agent.wait_answered(TEXT)
    wait_line(phone, "was restored in its conversation")

    heard = "\n".join(agent.say("And now"))
    counts = [heard.count(words) for words in ("Mend the jetty", "Now the slipway", TEXT, "Paint the buoy")]
    assert (counts, len(agent.model.turns)) == ([1, 1, 1, 0], asked + 2)
    assert " ".join([*FLAGS[agent.harness], *more]) in " ".join(proc.read(agent.pid).argv)
    assert "AskUserQuestion" not in agent.model.tools[-1]
    assert is_running(other.pid) and other.say("And you") == ["Paint the buoy", "And you"]
    assert agent.harness != "claude" or "AskUserQuestion" in agent.model.tools[-1]
    assert KEY not in store_text() + world.log() and len(lines(phone)) == 1


@only("codex")
def test_a_turn_that_runs_on_in_codexs_daemon_gets_no_continuation(world, phone, agent):
    watch(world, phone)
    agent.start().say("Mend the jetty")
    begin_turn(agent, "Now the slipway")
    conversation = wait_known(agent, "working")
    crash(agent)
    wait_back(agent, conversation)
    agent.model.answering.set()
    wait_known(agent, "idle")
    assert agent.say("And now") == ["Mend the jetty", "Now the slipway", "And now"]
    assert len(agent.model.turns) == 3


@only("claude", "codex")
def test_an_idle_one_comes_back_with_no_prompt_and_a_quit_one_stays_quit(world, phone, agent):
    watch(world, phone)
    agent.start().say("Mend the jetty")
    conversation = wait_known(agent, "idle")
    crash(agent)
    wait_back(agent, conversation)
    assert agent.say("And now")[-2:] == ["Mend the jetty", "And now"]
    assert len(agent.model.turns) == 2
    agent.draft("/exit" if agent.harness == "claude" else "/quit")
    agent.wait(lambda: agent.keys("Enter") or not is_running(agent.pid), "it to quit")
    agent.wait(lambda: not stored(), "its record to go")
    assert (len(tries()), occupant(agent.endpoint).state) == (1, "shell")


@only("gemini")
def test_gemini_comes_back_showing_its_conversation(world, phone, agent):
    watch(world, phone)
    # On a loaded machine it starts too slowly for the time of its start to prove its conversation.
    agent.start("--session-id", str(uuid.uuid4())).say("Mend the jetty")
    conversation = wait_known(agent, "idle")
    crash(agent)
    wait_back(agent, conversation)
    agent.wait(lambda: "Mend the jetty" in agent.screen(), "its history")
    assert conversation in proc.read(agent.pid).argv and len(agent.model.turns) == 1


@only("opencode")
def test_opencode_comes_back_in_the_session_that_it_was_started_with(world, phone, agent):
    agent.start().say("Mend the jetty")
    agent.wait(lambda: "OC | " in world.tmux("list-panes", "-a", "-F", "#{pane_title}"), "its title")
    crash(agent)
    listed = world.run("opencode", "session", "list", env=agent.env, cwd=agent.home).stdout
    session = re.search(r"ses_\w+", listed)[0]
    watch(world, phone)
    agent.start("--session", session)
    agent.wait(lambda: (row := row_of(agent)) and row.conversation == session, "the proof")
    crash(agent)
    wait_back(agent, session)
    assert agent.say("And now") == ["Mend the jetty", "And now"]
    agent.draft("/new")
    agent.keys("Enter")
    agent.wait(lambda: not row_of(agent).conversation, "the proof to go")


@only("claude")
def test_after_clear_it_comes_back_in_the_new_conversation_though_that_is_empty(world, phone, agent):
    watch(world, phone)
    agent.start().say("Mend the jetty")
    first = wait_known(agent, "idle")
    agent.draft("/clear")
    agent.keys("Enter")
    second = agent.wait(lambda: (now := row_of(agent).conversation) != first and now, "the new conversation")
    # Claude cannot reopen a transcript that has its header and no message yet.
    pattern = f".claude/projects/*/{second}.jsonl"
    agent.wait(lambda: any("/clear" in each.read_text() for each in world.user.glob(pattern)), "its record")
    assert wait_known(agent, "idle") == second
    crash(agent)
    wait_back(agent, second)
    assert "Mend the jetty" not in "".join(agent.say("And now"))


@only("claude")
def test_one_that_dies_at_each_start_is_given_up_and_that_is_told_once(world, phone, agent):
    agent.write("extra.json", {})
    watch(world, phone, guardian="relaunch_interval = 1")
    agent.start("--settings", str(world.user / "extra.json")).say("Mend the jetty")
    conversation = wait_known(agent, "idle")
    (world.user / "extra.json").unlink()  # it exits at once without this
    crash(agent)
    last = wait_line(phone, "crashed", "gave up after 3", "exited with status 1 as it started")
    assert [line for line in lines(phone) if "another try follows" not in line] == [last]
    assert len(lines(phone)) <= 2
    assert (len(agent.model.turns), row_of(agent).conversation) == (1, conversation)


@only("claude")
def test_a_checkouts_main_session_takes_its_lock_and_gets_the_waiting_digest(
    world, manager, phone, agent, real_firstmate, monkeypatch
):
    agent.home = home = world.checkout(real_firstmate, "firstmate")
    agent.write(".claude.json", SETUPS["claude"]("", str(home))[1][".claude.json"])
    world.task(home, "dig", kind="ship")
    configure(world, phone, homes=[home], agents="", ask_after=60, poll=2, guardian="restore_main = true")
    world.configure(f'{world.config.read_text()}[away]\nbatch = "0"\ntick = "1s"\n')
    agent.start("--permission-mode", "acceptEdits", "--allowedTools", "Bash")
    world.fm("install")
    world.fm("away", "on")
    agent.say("I am going to bed")
    conversation = wait_known(agent, "idle")

    # The mock does as it is told, which a model would.
    start = ("Bash", {"command": "bin/fm-session-start.sh", "description": "Take the lock"})
    monkeypatch.setattr(mock_model.APIS["/v1/messages"], "permission", start)
    agent.model.play("permission")
    asked = len(agent.model.turns)
    crash(agent)
    report(home, "dig", "done: the trench is ready")
    wait_back(agent, conversation)
    agent.wait(lambda: (home / "state/.lock").read_text().strip() == str(agent.pid), "its lock")
    assert "Run bin/fm-session-start.sh now" in agent.model.turns[asked][-1]
    agent.wait(lambda: agent.model.heard("the trench is ready"), "the digest")
    assert len(agent.model.heard("fm-guardian has restored it")) == 1
    assert (home / "state/.afk").exists()
    assert not [line for line in lines(phone) if "the session is gone" in line]

"""The real Copilot CLI and Cline: their states, answers, a continuation, and a restore that is no wider."""

import json
import os
import re
import signal

import pytest

from fm_guardian import settings
from fm_guardian.agents import finding, own_records
from fm_guardian.agents.answering.answer import interrupt
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.host import proc
from tests.live.asking import Asker
from tests.live.restoring import ON, TEXT, begin_turn, crash, only, row_of, wait_back, wait_known, watch
from tests.live.test_states import Watch
from tests.support.mock_model import COMMAND, QUESTION
from tests.support.monitoring import configure, start_monitor, stored, wait_line
from tests.support.real_agent import SLOW
from tests.support.restoring import tries
from tests.support.terminals import Terminal
from tests.support.world import wait_for

BOTH = only("copilot", "cline")
BRANCHES = ["billing", "search"]
ASKS = {"copilot": [], "cline": ["--auto-approve", "false"]}  # the flags with which it asks before a command
QUIT = {"copilot": "/exit", "cline": "/quit"}


def command(agent, text=COMMAND):
    if agent.harness == "cline":
        return [("run_commands", {"commands": [text]})]
    return [("bash", {"command": text, "description": "Create the log"})]


def question(agent):
    if agent.harness == "cline":
        return [("ask_question", {"question": QUESTION, "options": BRANCHES})]
    form = {"properties": {"branch": {"type": "string", "enum": BRANCHES}}}
    return [("ask_user", {"message": QUESTION, "requestedSchema": form})]


def edit(agent, path):
    if agent.harness == "cline":
        return [("editor", {"path": str(path), "old_text": "calm", "new_text": "rough"})]
    return [("edit", {"path": str(path), "old_str": "calm", "new_str": "rough"})]


def until(watch, state, cause=""):
    """Until a scan says so, and the records alone do too."""

    def recorded():
        turn = own_records.last_turn(watch.now().agent)
        return turn and turn[:2] == (state, cause)

    watch.until(state, cause)
    watch.agent.wait(recorded, f"its records to say {state}")
    return watch.until(state, cause).status


@BOTH
def test_each_state_is_in_its_records_and_on_its_screen(agent):
    watch, asker = Watch(agent.start(*ASKS[agent.harness])), Asker(agent)
    assert watch.until("idle").status.problem == ""
    begin_turn(agent, "Mend the jetty")
    until(watch, "working")
    agent.model.answering.set()
    until(watch, "idle")
    for call, cause, words in ((command, "permission", COMMAND), (question, "question", QUESTION)):
        asker.ask(call(agent))
        assert words in until(watch, "asking", cause).quote
        asker.finish()
    watch.provoke("401")
    until(watch, "error", "login")
    watch.provoke("limit")
    agent.wait(lambda: watch.now().status.state == "limited", "the end of its retries", 240)
    until(watch, "limited")
    watch.provoke()
    first = until(watch, "idle") and watch.now().agent.conversation

    agent.wait_idle()
    agent.draft("/new")
    agent.keys("Enter")
    agent.wait(lambda: re.search("(?s)a new session.*MCP Servers|What can I do", agent.screen()), "a new one")
    agent.say("Paint the buoy")
    agent.wait(lambda: watch.now().agent.conversation not in ("", first), "its new conversation")
    if agent.harness == "copilot":  # this closes the new session alone
        agent.draft("/exit")
        agent.keys("Enter")
        agent.wait(lambda: watch.now().agent.conversation == first, "its first conversation")
        agent.wait(lambda: "Any news" in agent.screen(), "that one's history")
    agent.draft(QUIT[agent.harness])
    agent.keys("Enter")
    watch.until("quit")


@BOTH
def test_answers_and_an_interrupt(agent):
    asker, notes = Asker(agent), agent.home / "notes.txt"
    agent.start(*ASKS[agent.harness], size=(80, 30))
    for name, choice in (("allowed", ALLOW), ("denied", DENY)):
        asker.ask(command(agent, f"touch {name}"))
        asker.settle(asker.request(f"touch {name}"), choice)
        asker.finish()
    assert ((agent.home / "allowed").exists(), (agent.home / "denied").exists()) == (True, False)

    notes.write_text("The sea is calm\n")
    asker.ask(edit(agent, notes))
    asker.settle(asker.request("+ rough"), ALLOW)
    asker.finish()
    assert notes.read_text() == "The sea is rough\n"

    asker.ask(question(agent))
    request = asker.request(QUESTION)
    asker.settle(request, Choice(Verdict.OPTION, request.options[-1]))
    asker.finish()
    results = [each for each in agent.model.last_request["messages"] if each["role"] == "tool"]
    assert request.options[-1] in str(results[-1]["content"])
    asker.ask(question(agent))
    asker.settle(asker.request(QUESTION), DENY)
    asker.finish()

    asker.ask(command(agent, "touch begun; sleep 600"))
    asker.settle(asker.request("sleep 600"), ALLOW)
    agent.wait(lambda: (agent.home / "begun").exists() and asker.scan().state == "working", "the command")
    assert interrupt(asker.seen.agent, settings.load(), lambda: None).effect == "done", agent.screen()


@only("copilot")
def test_copilot_asks_for_a_path_and_offers_a_plan(agent):
    asker, outside = Asker(agent), agent.world.root / "outside"
    agent.start("--disallow-temp-dir")
    asker.ask(command(agent, f"touch {outside}"))
    asker.settle(path := asker.request(str(outside)), ALLOW)
    asker.settle(asker.request(str(outside), after=path), ALLOW)
    asker.finish()
    assert outside.exists()
    agent.keys("BTab")
    agent.wait(lambda: "Plan ·" in agent.screen(), "plan mode")
    asker.ask([("exit_plan_mode", {"summary": "Mend the **jetty**", "recommendedAction": "interactive"})])
    asker.settle(asker.request("Mend the **jetty**"), ALLOW)
    asker.finish()
    agent.wait(lambda: "Interactive · Manual Approval" in agent.screen(), "approvals to be asked still")


@BOTH
def test_it_is_continued_after_an_overload_but_not_over_a_draft(world, phone, agent):
    configure(world, phone, agents=f"{ON}\ncontinue_after = 5", ask_after=60, poll=2)
    agent.start(*ASKS[agent.harness]).model.play("529")
    agent.deliver("Mend the jetty")
    agent.draft("half a thought")
    start_monitor(world)
    agent.wait(lambda: (row := row_of(agent)) and row.state == "error", "the end of its retries", 240)
    agent.model.play()
    assert agent.look().reading.text == "half a thought"
    agent.keys("C-u")
    agent.wait_answered(TEXT)
    assert not agent.model.heard("half a thought")


@pytest.mark.parametrize(
    ("agent", "flags", "keys", "shown", "asks"),
    [
        ("copilot", [], [], "Manual Approval", True),
        ("copilot", ["--yolo"], [], "Allow All", False),
        ("copilot", ["--yolo"], ["/allow-all off", "Enter"], "Manual Approval", True),
        ("copilot", ["--allow-all-tools"], ["/reset-allowed-tools", "Enter"], "been reset", True),
        ("copilot", ["COPILOT_ALLOW_ALL=true"], ["/allow-all off", "Enter"], "Manual Approval", True),
        ("cline", ["--auto-approve", "false"], [], "all disabled", True),
        ("cline", [], [], "all enabled", False),
        ("cline", [], ["BTab"], "all disabled", True),
    ],
    indirect=["agent"],
)
def test_it_comes_back_from_a_kill_with_its_history_and_no_wider(
    world, phone, agent, flags, keys, shown, asks
):
    watch(world, phone)
    agent.env |= dict(each.split("=") for each in flags if "=" in each)
    agent.start(*(each for each in flags if "=" not in each)).say("Mend the jetty")
    for key in keys:
        agent.draft(key) if key.startswith("/") else agent.keys(key)
    agent.wait(lambda: shown in agent.screen(), shown)
    begin_turn(agent, "Now the slipway")
    conversation = wait_known(agent, "working")
    crash(agent)
    agent.model.answering.set()
    wait_back(agent, conversation)
    agent.wait_answered(TEXT)
    wait_line(phone, "was restored in its conversation")
    assert len(agent.model.heard("Mend the jetty")) == len(agent.model.heard(TEXT)) == len(tries()) == 1

    asker = Asker(agent)
    asker.ask(command(agent, "touch unasked"))
    agent.wait(lambda: asker.scan().request or (agent.home / "unasked").exists(), "a prompt, or the command")
    assert (agent.home / "unasked").exists() != asks, proc.read(agent.pid).argv


@only("cline")
@pytest.mark.parametrize("telemetry", [True, False], ids=["by-its-log", "by-its-start"])
def test_a_cline_whose_session_runs_in_the_hub_comes_back_no_wider(world, phone, agent, telemetry):
    """Only the first Cline runs its own sessions. It starts the hub, which outlives it and is no agent."""
    config = {"autoUpdateEnabled": False, "telemetryOptOut": not telemetry}
    agent.write(".cline/data/settings/global-settings.json", config)
    agent.start().say("Start the hub")
    agent.wait((world.user / ".cline/data/locks/hub/production.json").exists, "its hub")
    agent.draft("/quit")
    agent.keys("Enter")
    agent.wait(lambda: not finding.all_roots(), "no agent to be left")

    watch(world, phone)
    agent.start().say("Mend the jetty")
    conversation = wait_known(agent, "idle")
    manifest = json.loads(
        (world.user / f".cline/data/sessions/{conversation}/{conversation}.json").read_text()
    )
    assert "--cline-hub-daemon" in proc.read(manifest["pid"]).argv
    agent.keys("BTab")
    agent.wait(lambda: "all disabled" in agent.screen(), "approvals to be asked")
    begin_turn(agent, "Now the slipway")
    conversation = wait_known(agent, "working")
    crash(agent)
    agent.model.answering.set()
    wait_back(agent, conversation)
    wait_line(phone, "was restored in its conversation")
    agent.wait_answered(TEXT)
    assert len(agent.model.heard("Mend the jetty")) == 1

    asker = Asker(agent)
    asker.ask(command(agent, "touch unasked"))
    # The hub goes on in a new session, which only the log can prove to be this agent's.
    asker.request("touch unasked", doubt="" if telemetry else "its records do not show it")
    assert not (agent.home / "unasked").exists()


@BOTH
def test_with_no_pane_its_writes_tell_each_state_at_once(world, phone, agent):
    """The first run is quit and the second is killed. Cline's second runs in its hub."""

    def until(*state):
        def now():
            return next((row for row in stored().values() if row.pid == terminal.process.pid), None)

        try:
            wait_for(lambda: (row := now()) and (row.state, row.cause or "") == state, f"{state}", 30)
        except AssertionError as error:
            error.add_note(f"{run}: {now()}")
            raise

    def submit(text, *modes):
        agent.model.play(*modes)
        terminal.output = b""
        terminal.type(f"\x1b[200~{text}\x1b[201~")
        wait_for(lambda: text.encode() in terminal.output, "its echo", SLOW)
        terminal.type("\r")
        if not text.startswith("/"):
            wait_for(lambda: agent.model.heard(text), "the model to hear it", SLOW)

    configure(world, phone, poll=600)
    start_monitor(world)
    for run in ("quit", "killed"):
        program = f"{agent.folder}/bin/{agent.harness}"
        terminal = Terminal(world, program, *ASKS[agent.harness], cwd=agent.home, env=agent.env)
        wait_for(lambda: re.search(b"Manual Approval|all disabled", terminal.output), "its start", SLOW)  # noqa: B023
        agent.model.answering.clear()
        submit("Mend")
        until("working", "")
        agent.model.answering.set()
        until("idle", "")
        submit("Paint", question(agent))
        until("asking", "question")
        wait_for(lambda: re.search(b"Type a response|type your answer", terminal.output), "its dialog", SLOW)  # noqa: B023
        terminal.type("\r")
        until("idle", "")
        submit("Sweep", "401")
        until("error", "login")
        if run == "quit":
            submit(QUIT[agent.harness])
            wait_for(lambda: all(row.state == "quit" for row in stored().values()), "a quit", SLOW)
    submit("Moor", command(agent))
    until("asking", "permission")
    os.killpg(terminal.process.pid, signal.SIGKILL)
    until("crashed", "killed")

"""The real Qwen Code and Kilo: their states, answers, continuation and restore."""

import copy
import json
import time

import pytest

from fm_guardian import settings
from fm_guardian.agents import own_records
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.answer import interrupt
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY
from fm_guardian.agents.messages import MessageTime
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.screens import read_screen
from tests.live.asking import Asker
from tests.live.restoring import TEXT, begin_turn, crash, only, row_of, wait_back, watch
from tests.live.test_states import Watch
from tests.support import mock_model
from tests.support.mock_model import QUESTION
from tests.support.monitoring import configure, start_monitor, stored
from tests.support.restoring import store_text

BOTH = only("qwen", "kilo")
OPTIONS = [{"label": "billing", "description": "The invoices"}, {"label": "search", "description": "Index"}]


def start(agent, size=(120, 36)):
    """In the mode in which it asks."""
    if agent.harness == "qwen":
        return agent.start("--approval-mode", "default", size=size)
    agent.env[f"{agent.harness.upper()}_PERMISSION"] = json.dumps({"bash": "ask", "edit": "ask"})
    return agent.start(size=size)


def command(agent, text):
    tool = "run_shell_command" if agent.harness == "qwen" else "bash"
    return tool, {"command": text, "description": "Make the file"}


def question(agent):
    asked = {"question": QUESTION, "header": "Branch", "options": OPTIONS}
    return "ask_user_question" if agent.harness == "qwen" else "question", {"questions": [asked]}


@pytest.fixture
def refuse(monkeypatch):
    """Sets the refusal that the mode `fault` plays. Its header cuts the agent's waits short."""

    def choose(status, message):
        refusal = status, {"error": {"message": message}}, {"retry-after": "1"}
        monkeypatch.setattr(mock_model.APIS["/v1/chat/completions"], "fault", lambda *_: refusal)

    return choose


def wait_recorded(scans, state, cause=""):
    """Until its records alone say so."""

    def said():
        agent = scans.now().agent
        turn = own_records.last_turn(agent) or own_records.logged_turn(agent).transcript
        return turn and turn[:2] == (state, cause) and turn

    return scans.agent.wait(said, f"its records to say {state}", 30)


def mode_of(agent):
    return read_screen(agent.look().capture, program_of(agent.harness), MessageTime(0), settings.load())[1][0]


def reach(scans, state, cause=""):
    wait_recorded(scans, state, cause)
    return scans.until(state, cause).status


@only("qwen", "kilo", "opencode")
def test_each_state_is_read_from_its_screen_and_from_its_records_alone(agent, refuse):
    scans = Watch(start(agent))
    scans.until("idle")
    begin_turn(agent, "List every task")
    reach(scans, "working")
    agent.model.answering.set()
    reach(scans, "idle")
    scans.provoke("401")
    reach(scans, "error", "login")
    agent.model.play([question(agent)])
    agent.deliver("Ask me")
    assert QUESTION in reach(scans, "asking", "question").quote
    agent.keys("Escape")
    reach(scans, "idle")
    reset = int(time.time()) + 7200
    when = time.strftime("%F %T UTC", time.gmtime(reset))
    refuse(429, f"Usage limit: your quota has been exhausted. It will reset at {when}.")
    scans.provoke("fault")
    limit = reach(scans, "limited")
    assert agent.harness != "qwen" or limit.until == reset
    refuse(500, "The server had an error")
    scans.provoke("fault")
    asked = len(agent.model.turns)
    agent.wait(lambda: len(agent.model.turns) > asked + (4 if agent.harness == "qwen" else 1), "a retry")
    reach(scans, "working")
    assert interrupt(scans.now().agent, settings.load(), lambda: None).effect == "done"
    scans.until("idle")


@BOTH
@pytest.mark.parametrize("size", [(50, 30), (200, 40)], ids=str)
def test_a_prompt_and_a_question_are_answered(agent, size):
    asker = Asker(start(agent, size))
    asker.ask([command(agent, "touch allowed")])
    asker.settle(asker.request("touch allowed"), ALLOW)
    agent.wait((agent.home / "allowed").exists, "the command")
    asker.ask([command(agent, "touch first"), command(agent, "touch second")])
    first = asker.request("touch ")
    asker.settle(first, ALLOW)
    second = asker.request("touch ", after=first)
    asker.settle(second, DENY)
    asker.finish()
    assert not (agent.home / second.text.split()[-1]).exists()
    path = str(agent.home / "notes.txt")
    tool, name = ("write_file", "file_path") if agent.harness == "qwen" else ("write", "filePath")
    asker.ask([(tool, {name: path, "content": "one\ntwo\n"})])
    asker.settle(asker.request("+ two"), ALLOW)
    agent.wait((agent.home / "notes.txt").exists, "the file")
    asker.ask([question(agent)])
    asker.settle(asker.request(QUESTION), Choice(Verdict.OPTION, "search"))
    asker.finish()
    assert "search" in json.dumps(agent.model.last_request["messages"][-1])


@only("kilo", "opencode")
def test_two_that_share_a_log_each_have_their_own_turn(agent):
    def said(pid):
        turn = own_records.logged_turn(Agent(str(pid), pid, agent.harness, cwd=str(agent.home))).transcript
        return turn and turn[:2]

    asking = copy.copy(start(agent))
    agent.model.play([command(agent, "tail -f /dev/null")], "401")
    asking.deliver("Follow the log")
    asking.wait(lambda: "Permission required" in asking.screen(), "the prompt")
    start(agent).deliver("Any news")
    agent.wait(lambda: said(agent.pid) == ("error", "login"), "the error")
    assert said(asking.pid) == ("asking", "permission")
    asking.keys("Enter")
    asking.wait(lambda: said(asking.pid) == ("working", ""), "the command to run")
    assert said(agent.pid) == ("error", "login")


@only("qwen")
def test_a_plan_is_approved_with_approvals_still_asked(agent):
    asker = Asker(agent.start("--approval-mode", "plan"))
    asker.ask([("exit_plan_mode", {"plan": "# Plan\n\n1. Read the **ledger**\n2. Fix it"})])
    asker.settle(asker.request("ledger"), ALLOW)
    agent.wait(lambda: "Ask permissions" in agent.screen(), "the mode that asks")


@BOTH
def test_it_is_continued_after_a_limit(agent, world, phone, refuse):
    on = f'watch = "all"\nauto_continue = true\ncontinue_text = "{TEXT}"\ncontinue_after = 5'
    configure(world, phone, agents=on, ask_after=60, poll=2)
    start_monitor(world)
    start(agent)
    refuse(429, "Your quota has been exhausted. Your quota will reset after 12s.")
    agent.model.play("fault")
    agent.draft("Any news")
    agent.keys("Enter")
    agent.wait(lambda: [row.state for row in stored().values()] == ["limited"], "the limit")
    agent.model.play()
    agent.wait_answered(TEXT)
    assert "".join(agent.say("And now")).count(TEXT) == 1


@BOTH
def test_it_comes_back_from_a_kill_with_its_history_and_in_the_mode_it_was_narrowed_to(agent, world, phone):
    watch(world, phone)
    flags, keys, shown = {
        "qwen": (["--yolo"], ["BTab", "BTab"], "Ask permissions"),
        "kilo": (["--agent", "code"], ["BTab"], "plan"),
    }[agent.harness]
    agent.start(*flags).say("Remember the jetty")
    begin_turn(agent, "Paint the buoy")
    for key in keys:
        before = mode_of(agent)
        agent.keys(key)
        agent.wait(lambda before=before: mode_of(agent) not in ("", before), "another mode")
    agent.wait(lambda: rf"\"mode\": [\"{shown}\"" in store_text(), "the monitor to see the narrower mode")
    conversation = agent.wait(
        lambda: (row := row_of(agent)) and row.state == "working" and row.conversation, "the turn"
    )
    tokens = [json.loads(each.read_text())["ipcToken"] for each in world.user.glob(".qwen/sessions/*.json")]
    crash(agent)
    agent.model.answering.set()
    wait_back(agent, conversation)
    agent.wait_answered(TEXT)
    assert agent.model.heard("Remember the jetty") and mode_of(agent) == shown
    assert len(tokens) == (agent.harness == "qwen") and not any(each in store_text() for each in tokens)
    agent.draft("/quit" if agent.harness == "qwen" else "/exit")
    agent.keys("Enter")
    agent.wait(lambda: (row := row_of(agent)) is None or row.state == "quit", "the quit")

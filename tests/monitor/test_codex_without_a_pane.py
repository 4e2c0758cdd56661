"""A Codex in a plain terminal is read and reached through its daemon."""

import time

import pytest

from tests.support.codex_daemon import COMMAND, CodexDaemon
from tests.support.monitoring import configure, named_agent, start_monitor, stored, wait_line, wait_stored
from tests.support.terminals import Terminal
from tests.support.world import wait_for


@pytest.fixture
def daemon(world, phone):
    configure(
        world, phone, agents='watch = "all"\nauto_continue = true', guardian='wedge_after = "1s"', poll=1
    )
    start_monitor(world)
    (world.user / ".codex").mkdir()
    made = CodexDaemon(world.user / ".codex")
    yield made
    made.server.shutdown()


def loaded(world, daemon, name):
    agent = Terminal(world).stand_in(name, "codex")
    daemon.thread(agent.conversation)
    return agent


def test_its_prompt_is_told_and_answered_with_no_key(world, phone, daemon):
    agent = loaded(world, daemon, "daemon-asks")
    agent.play("permission")
    wait_stored(**{"daemon-asks": "working"})
    daemon.ask(
        COMMAND, "call", thread=agent.conversation, command="make deploy", cwd="/ws", environmentId="local"
    )
    wait_line(phone, "daemon-asks", "asks for permission", "agent answer daemon-asks")
    assert "$ make deploy" in world.fm("agent", "answer", "daemon-asks").stdout
    daemon.items.append({"id": "call", "processId": "7"})
    world.fm("agent", "answer", "daemon-asks", "allow")
    assert (daemon.replies, agent.received()) == ([("call", {"decision": "accept"})], b"")


def test_it_is_continued_once_after_its_limit_with_no_setting_changed(world, daemon):
    agent, turns = loaded(world, daemon, "daemon-limited"), []
    daemon.on_turn = lambda params: (turns.append(params), agent.play("finished"))
    agent.play("limit", until=time.time() + 2)
    wait_for(lambda: turns, "the continuation")
    wait_stored(**{"daemon-limited": "idle"})
    assert [sorted(each) for each in turns] == [["input", "threadId"]]
    assert (turns[0]["threadId"], agent.received()) == (agent.conversation, b"")


def test_it_is_not_given_the_conversation_of_a_neighbour_in_tmux(world, daemon):
    neighbour = named_agent(world, "daemon-shared", "codex")
    terminal = Terminal(world)
    agent = terminal.stand_in("daemon-shared", "codex")
    daemon.thread(neighbour.conversation)
    neighbour.play("finished")
    terminal.type("x")
    wait_for(agent.received, "the key")
    wait_for(lambda: neighbour.conversation in {row.conversation for row in stored().values()}, "its proof")
    row = wait_for(lambda: next((row for row in stored().values() if row.pid == agent.pid), None), "both")
    assert "nothing proves its conversation" in world.fm("agent", "say", row.name, "hi", code=1).stderr


def test_text_is_refused_while_a_request_waits(world, daemon):
    agent = loaded(world, daemon, "daemon-busy")
    agent.play("permission")
    daemon.ask(COMMAND, "call", thread=agent.conversation, command="make deploy")
    wait_stored(**{"daemon-busy": "asking"})
    assert "not at rest" in world.fm("agent", "say", "daemon-busy", "yes", code=1).stderr
    assert "turn/start" not in dict(daemon.heard)


def test_a_daemon_that_hangs_ends_no_stop_is_named_and_hides_no_other_agents(world, phone, daemon):
    agent, other = loaded(world, daemon, "daemon-hangs"), Terminal(world).stand_in("daemon-other")
    agent.play("permission")
    daemon.ask(COMMAND, "call", thread=agent.conversation, command="make deploy")
    wait_line(phone, "daemon-hangs", "asks for permission")
    daemon.fault = "hang"
    wait_for(lambda: "no daemon answers" in stored()["daemon-hangs"].gap, "the gap")
    other.play("401")
    wait_line(phone, "daemon-other", "needs a login")
    assert (stored()["daemon-hangs"].state, len(phone.messages)) == ("asking", 2)

"""The route into a pane, with real agents."""

import pytest

from fm_guardian import settings
from fm_guardian.agents.occupancy import occupant
from fm_guardian.agents.submit import finish, submit
from fm_guardian.home.layout import Home
from fm_guardian.home.session import read_session
from fm_guardian.panes import tmux
from fm_guardian.panes.submit import MARK, MAX_BYTES

MENUS = {"claude": "M-p", "codex": "C-r", "opencode": "C-p", "pi": "C-l", "gemini": "C-r"}
MENUS |= {"copilot": "C-r", "cline": "/", "qwen": "C-r", "kilo": "C-p"}
LEAVE_SHELL_MODE = {"pi": "BSpace", "cline": "BSpace", "qwen": "!"}  # a second Escape opens Qwen's rewind


def digest(name, size=MAX_BYTES):
    head, tail = f"{MARK}digest {name}: ", " (end)"
    return head + ("ready! merge? /quit $(id) | " * 40)[: size - len((head + tail).encode())] + tail


def send(agent, text, how=submit):
    return how(agent.endpoint, text, agent.pid, settings.load())[:2]


def skip_if_the_mark_is_garbled(agent):
    if agent.harness == "cline":
        pytest.skip("it draws the mark as a stray character, so a paste with one cannot be confirmed")


def as_heard(agent, text):
    return text.removeprefix(MARK) if agent.harness == "claude" else text


def test_the_longest_digest_arrives_once_from_the_first_frame_on_and_at_any_size(world, agent):
    skip_if_the_mark_is_garbled(agent)
    agent.start(size=(80, 24))
    session = read_session(Home(str(agent.home)))
    assert (session.state, session.harness) == ("alive", agent.harness)
    sent = []
    for columns, rows in [(80, 24), (40, 24), (300, 70)]:
        if sent:
            agent.resize(columns, rows)
        sent.append(digest(columns))
        agent.deliver(sent[-1])
        agent.wait_answered(f"digest {columns}:")
    assert agent.say("I am back")[:-1] == [as_heard(agent, text) for text in sent]


def test_nothing_is_typed_where_it_does_not_belong(world, agent):
    def refused(*causes):
        agent.wait(lambda: agent.look().cause in causes, causes)
        assert send(agent, digest("refused"))[0] == "deferred", agent.screen()

    agent.start(size=(80, 24))
    agent.say("hello")
    agent.model.answering.clear()
    agent.deliver("a long turn")
    agent.wait(lambda: agent.model.heard("a long turn"), "the turn")
    refused("busy")
    agent.model.answering.set()
    agent.wait_idle()

    for key, undo in [
        (MENUS[agent.harness], "BSpace" if agent.harness == "cline" else "Escape"),
        ("!", LEAVE_SHELL_MODE.get(agent.harness, "Escape")),
    ]:
        agent.keys(key)
        refused("unknown", "pending")
        agent.keys(undo)
        agent.wait_idle()

    agent.draft("\n   hold the merge")
    refused("pending")
    for _ in range(60):  # until it has scrolled out of sight, if it ever does
        if "hold" in agent.look().reading.text:
            agent.paste("\n")
    refused("pending", "unknown")

    agent.kill()
    agent.wait(lambda: occupant(agent.endpoint).state == "shell", "the shell")
    assert send(agent, digest("refused")) == ("deferred", "not-the-agent")
    assert not agent.model.heard("refused") and "refused" not in agent.screen()


@pytest.mark.parametrize("addition", ["", " and wait"], ids=["alone", "added-to"])
def test_an_interrupted_submit_is_finished_only_if_nothing_was_added(agent, addition):
    skip_if_the_mark_is_garbled(agent)
    agent.start()
    agent.say("hello")
    text = digest("left", 120)
    tmux.paste(agent.endpoint, agent.pane, text, force_brackets=agent.look().needs_paste)
    agent.wait(lambda: "(end)" in agent.look().reading.text, "the paste")
    if addition:
        agent.draft(addition)
        assert send(agent, text, finish) == ("deferred", "not-ours")
    else:
        agent.deliver(text, finish)
        agent.wait_answered("digest left")
        assert agent.say("I am back")[1:-1] == [as_heard(agent, text)]

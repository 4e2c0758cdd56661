"""Answers to the real OpenCode. The model's requests and the files on disk are the judges."""

import json

import pytest

from fm_guardian import settings
from fm_guardian.agents.answering.answer import interrupt
from fm_guardian.agents.request import Choice, Verdict
from tests.live.asking import ALLOW, DENY
from tests.live.asking_others import OpenCodeAsker
from tests.support.mock_model import QUESTION

pytestmark = pytest.mark.parametrize("agent", ["opencode"], indirect=True)


def test_a_command_is_allowed_once_or_denied(agent):
    asker, command = OpenCodeAsker(agent).start(), "echo once >> count"
    files = asker.settings_files()
    asker.ask([asker.command(command)], [asker.command(command)])
    first = asker.request()
    assert (first.kind, first.text) == ("permission", f"$ {command}")
    asker.settle(first, ALLOW)
    second = asker.request(after=first)
    assert asker.answer(first, ALLOW) == ("none", "that request no longer waits")
    agent.keys("Right")
    assert asker.request(doubt="selection").digest == second.digest
    assert asker.answer(second, ALLOW).effect == "none"
    asker.settle(second, DENY)
    asker.finish()
    assert (agent.home / "count").read_text() == "once\n"

    asker.ask([asker.command("touch ../outside")])  # it asks about the folder, and then about the command
    request = asker.request()
    assert request.text == f"Access external directory {agent.world.root}\n$ touch ../outside"
    asker.settle(request, ALLOW)
    asker.settle(asker.request(after=request), ALLOW)
    asker.finish()
    assert asker.made("outside")

    asker.ask([asker.command("touch one"), asker.command("touch two")])
    request = asker.request()
    asker.settle(request, ALLOW)
    asker.settle(asker.request(after=request), DENY)
    asker.finish()
    assert [name for name in ("one", "two") if (agent.home / name).exists()] == [request.text[-3:]]

    asker.ask([asker.command("touch same"), asker.command("touch same" + "\n" * 20 + "touch unseen")])
    asker.settle(asker.request(doubt="look the same"), DENY)
    asker.finish()

    asker.ask([asker.subagent([asker.command("touch sub1")], [asker.command("touch sub2")])])
    asker.settle(asker.request("sub1"), ALLOW)
    asker.settle(asker.request("sub2"), DENY)
    asker.finish()
    assert [(agent.home / name).exists() for name in ("sub1", "sub2", "same")] == [True, False, False]

    long = "".join(f"touch step{number}\n" for number in range(42)) + "sleep 600"
    asker.ask([asker.command(long)])
    request = asker.request()
    assert request.text == f"$ {long}"
    asker.settle(request, ALLOW)  # while it still runs
    agent.wait((agent.home / "step41").exists, "the command")
    assert interrupt(asker.seen.agent, settings.load(), lambda: None) == ("done", "")
    assert asker.settings_files() == files


def test_an_edit_and_questions_beside_its_sidebar(agent):
    asker, notes = OpenCodeAsker(agent).start(size=(160, 24)), agent.home / "notes.txt"
    lines = [f"line {number}" for number in range(40)]
    reading = ("read", {"filePath": str(agent.home / ".env")})
    (agent.home / ".env").write_text("inside the file")
    asker.ask([asker.write(notes, "\n".join(lines))], [asker.edit(notes, "line 7", "seven")], [reading])
    request = asker.request()
    assert request.text == "\n+ ".join([f"Write {notes}", *lines])
    asker.settle(request, ALLOW)
    request = asker.request("Edit")
    assert request.text == f"Edit {notes}\n- line 7\n+ seven"
    asker.settle(request, ALLOW)
    asker.settle(asker.request(".env"), ALLOW)
    asker.finish()
    assert "\nseven\n" in notes.read_text()
    assert "inside the file" in json.dumps(agent.model.last_request)

    asker.ask("question", "question")
    request = asker.request()
    assert request.text == f"{QUESTION}\n- billing: The invoices\n- search: The index"
    assert request.options == ("billing", "search")
    asker.settle(request, Choice(Verdict.OPTION, "search"))
    request = asker.request(after=request)
    assert '="search"' in agent.model.last_request["messages"][-1]["content"]
    agent.keys("3")
    assert asker.request(doubt="text field").digest == request.digest
    agent.keys("Escape")
    asker.settle(asker.request(), DENY)

    asked = "Shall I merge " + "this and " * 20 + "that?"
    agent.model.reply = f"The tests pass.\n\n{asked}"
    asker.ask()
    status = agent.wait(lambda: asker.scan().cause and asker.seen.status, "the question")
    assert (status.state, status.cause, status.quote) == ("idle", "question", asked)

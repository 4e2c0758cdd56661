"""The real commands and units, with real agents. What counts is what the model is told."""

import os
import time

import pytest

from tests.support import mock_model
from tests.support.alarms import recorder
from tests.support.world import report, wait_for

DRAFT = "hold the merge"


def leave(world, agent):
    world.configure('[away]\nbatch = "0"\ntick = "1s"\n')
    world.fm("install", "--home", agent.home)
    world.fm("away", "on")


def status(world):
    return world.fm_json("away", "status", code=None)


def settle(world, agent, words):
    agent.wait(lambda: agent.model.heard(words), f"the model to hear '{words}'")
    agent.wait(lambda: not status(world)["buffered"], "the delivery to be confirmed")
    agent.wait_idle()


def test_each_digest_arrives_once_and_whole(world, manager, agent):
    agent.start(size=(80, 24))
    leave(world, agent)
    lines = [
        "done: the first PR is ready! merge it? see #12",
        "blocked: /quit !touch ran $(touch ran) `touch ran` \x1b[201~\r!touch ran, so ask @someone",
        "needs-decision: " + "which of these should go first? " * 40,
    ]
    for number, line in enumerate(lines):
        report(agent.home, f"task{number}", line)
        settle(world, agent, f"task{number}")
    world.fm("away", "off", code=None)

    digests = agent.say("I am back")[:-1]
    assert [[n for n in range(3) if f"task{n}" in each] for each in digests] == [[0], [1], [2]]
    for digest in digests:
        assert digest.startswith("fm-guardian away digest (1 event): ") and digest.endswith("(end of digest)")
    assert lines[0] in digests[0] and "/quit !touch ran $(touch ran)" in digests[1]
    assert not (agent.home / "ran").exists()


def test_a_draft_is_untouched_and_the_digest_follows_it(world, manager, agent):
    agent.start()
    agent.draft(DRAFT)
    leave(world, agent)
    report(agent.home, "task0", "done: the PR is ready")
    cause = agent.wait(lambda: (now := status(world)["cause"]) and now["streak"] >= 3 and now, "deferrals")
    assert (cause["verdict"], agent.look().reading.text, agent.model.turns) == ("pending", DRAFT, [])

    agent.keys(*["BSpace"] * len(DRAFT))
    settle(world, agent, "task0")
    agent.draft(DRAFT)
    report(agent.home, "task1", "done: another is ready")
    agent.wait(lambda: status(world)["cause"], "a deferral")
    agent.keys("Enter")  # this time the captain sends it, which shows that it is intact
    settle(world, agent, "task1")
    world.fm("away", "off")

    first, draft, second, _ = agent.say("I am back")
    assert ("task0" in first, draft, "task1" in second, "task0" in second) == (True, DRAFT, True, False)


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
@pytest.mark.parametrize("fault", ["401", "limit"])
def test_a_digest_whose_turn_fails_is_alarmed_kept_and_delivered_later(world, manager, agent, fault):
    agent.subscribe().start()
    channel, pages = recorder(world)
    world.configure(
        f'[away]\nbatch = "0"\ntick = "1s"\nmax_defer = "5s"\n[alarms]\nchannels = ["{channel}"]\n'
    )
    world.fm("install", "--home", agent.home)
    world.fm("away", "on")
    agent.model.play(fault, until=int(time.time()) + 3600)
    report(agent.home, "task0", "done: the PR is ready")
    verdict = "limited" if fault == "limit" else "error"
    agent.wait(lambda: (status(world)["cause"] or {}).get("verdict") == verdict, "the item to wait again")
    report(agent.home, "task1", "done: another is ready")
    agent.wait(lambda: pages() and status(world)["buffered"] == 2, "the alarm")

    agent.model.play()
    agent.deliver("I have mended it")
    settle(world, agent, "task1")
    assert "task0" in agent.model.turns[-1][-1] and "task1" in agent.model.turns[-1][-1]
    agent.wait(lambda: any("Recovered" in page for page in pages()), "the recovery")


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_a_digest_that_claudes_own_wait_runs_is_not_typed_again(world, manager, agent):
    agent.subscribe().start()
    channel, pages = recorder(world)
    world.configure(
        f'[away]\nbatch = "0"\ntick = "1s"\nmax_defer = "15s"\n[alarms]\nchannels = ["{channel}"]\n'
    )
    world.fm("install", "--home", agent.home)
    world.fm("away", "on")
    agent.model.play("limit", until=int(time.time()) + 25)
    report(agent.home, "task0", "done: the PR is ready")
    agent.wait(lambda: (status(world)["cause"] or {}).get("verdict") == "limited", "the item to wait again")
    agent.model.play()
    log = agent.home / "state/.supervise-daemon.log"
    agent.wait(lambda: "] delivered " in log.read_text(), "its own continuation", 300)
    assert len(pages()) == 1 and "usage limit" in pages()[0]
    world.fm("away", "off")
    assert "".join(agent.say("I am back")).count("task0") == 1


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
def test_codex_follows_the_plain_home_guide(world, manager, agent, sandbox, monkeypatch):
    world.fm("install", "--home", agent.home)
    agent.start("--sandbox", sandbox, "--ask-for-approval", "never")
    (agent.home / "state/.lock").unlink()
    report(agent.home, "task0", "done: the PR is ready")
    run_its_ack_line = "tee woke | sed -n 's/^When.*: //p' | sh"
    guide = f"fm-guardian session claim; fm-guardian wake wait --timeout 1m | {run_its_ack_line}"
    command = f"(PATH={os.environ['PATH']}; {guide}) >said 2>&1; mv said done"
    monkeypatch.setattr(mock_model.APIS["/v1/responses"], "permission", ("exec_command", {"cmd": command}))
    agent.model.play("permission")
    agent.deliver("Follow the guide")
    said = agent.wait((agent.home / "done").read_text, "its commands")
    assert f"is pid {agent.pid} " in said and "Acknowledged 1 wake; 0 waiting" in said, said
    assert "the PR is ready" in (agent.home / "woke").read_text() and "no watcher" not in said

    def session():
        return world.fm_json("status", code=None)["homes"][0]["session"]["state"]

    assert session() == "alive"
    world.tmux("kill-pane", "-t", agent.pane)
    wait_for(lambda: session() == "ended", "the session to end with its pane")

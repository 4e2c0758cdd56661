import os
import shutil
import signal

import pytest

from fm_guardian import settings
from fm_guardian.agents.look import look
from fm_guardian.agents.occupancy import occupant
from fm_guardian.agents.submit import finish, submit
from fm_guardian.errors import GuardianError
from fm_guardian.panes import tmux
from fm_guardian.panes.composer import ComposerReading
from fm_guardian.panes.model import Endpoint, PaneError
from fm_guardian.panes.reasons import ComposerReason, ComposerVerdict
from fm_guardian.panes.submit import holds
from tests.support.fake_herdr import FakeHerdr
from tests.support.screens import SAMPLES
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for

TEXT = "\u2063DIGEST: " + " | ".join(f"task {n} is ready! #{{pane_id}} $(x) é" for n in range(12)) + " end;"


def send(agent, text=TEXT, how=submit, **options):
    return how(agent.endpoint, text, agent.pid, settings.load(), **options)


def received(agent):
    agent.draft("")  # a round trip through the terminal, so nothing is still on its way
    return agent.received()


@pytest.mark.parametrize("mode", ["normal", "collapses", "scrolls"])
def test_one_paste_then_one_enter(world, mode):
    agent = StandIn.in_tmux(world, mode)
    before = []
    outcome = send(agent, before_typing=lambda: before.append(agent.received()))
    assert (outcome.state, before, agent.submitted()) == ("delivered", [b""], [TEXT])
    assert agent.received().rstrip(b"\r") == f"\x1b[200~{TEXT}\x1b[201~".encode()
    assert world.tmux("list-buffers") == ""


def test_only_the_enter_is_retried(world):
    agent = StandIn.in_tmux(world, "swallows-enter")
    assert send(agent).state == "delivered"
    assert (agent.pastes(), agent.submitted()) == ([TEXT], [TEXT])


def test_text_that_the_agent_has_queued_is_waited_for(world):
    agent = StandIn.in_tmux(world, "queues")
    assert (send(agent).state, agent.submitted()) == ("delivered", [TEXT])


def test_an_agent_that_needs_a_paste_gets_one_before_it_has_asked(world):
    record = world.root / "input"
    pane = world.tmux("new-session", "-dP", "-F", "#{pane_id}", f"stty raw; exec cat >{record}")
    wait_for(record.exists)
    tmux.paste(Endpoint("tmux", pane), pane, TEXT, force_brackets=True)
    wait_for(lambda: b"end;" in record.read_bytes())
    tmux.enter(Endpoint("tmux", pane), pane)
    wait_for(lambda: record.read_bytes().endswith(b"\r"))
    assert record.read_bytes() == f"\x1b[200~{TEXT}\x1b[201~\r".encode()


@pytest.mark.parametrize(("sample", "cause"), [("idle_starting", "busy"), ("idle_after_turn", "")])
def test_a_codex_that_is_still_starting_is_left_alone(world, sample, cause):
    shown = SAMPLES[f"codex-{sample}"]
    screen = world.root / "screen"
    screen.write_bytes(shown.data.removesuffix(b"\n") + f"\x1b[{shown.cursor_y + 1};3H".encode())
    command = f"cat {screen}; exec {world.agent_program('codex')} 600"
    world.tmux("-u", "new-session", "-d", "-x", shown.cols, "-y", shown.rows, command)
    endpoint = Endpoint("tmux", "%0")
    wait_for(lambda: look(endpoint, settings.load()).reading.verdict == "empty")
    assert look(endpoint, settings.load(), occupant(endpoint).pids[0]).cause == cause


def test_delivery_does_not_need_the_invisible_mark(world):
    agent = StandIn.in_tmux(world, "strips-mark")
    assert send(agent).state == "delivered"
    assert agent.submitted() == [TEXT[1:]]


@pytest.mark.parametrize(
    ("mode", "cause", "enters"),
    [
        ("never-confirms", "still-pending", 3),
        ("interleaves", "mismatch", 0),
        ("deaf", "not-shown", 0),
        ("hides-composer", "unknown", 1),
    ],
)
def test_what_is_not_confirmed_is_named_and_not_retyped(world, mode, cause, enters):
    agent = StandIn.in_tmux(world, mode)
    assert send(agent)[:2] == ("unconfirmed", cause)
    assert (received(agent).count(b"\r"), agent.pastes()) == (enters, [TEXT])


@pytest.mark.parametrize(
    ("arrange", "cause"),
    [
        (lambda agent, tmux: agent.draft("\nhold the merge"), "pending"),
        (lambda agent, tmux: agent.set_mode("busy"), "busy"),
        (lambda agent, tmux: agent.set_mode("menu"), "unknown"),
        (lambda agent, tmux: tmux("copy-mode", "-t", agent.pane), "copy-mode"),
        (lambda agent, tmux: tmux("select-pane", "-d", "-t", agent.pane), "input-off"),
        (lambda agent, tmux: tmux("set", "-w", "-t", agent.pane, "synchronize-panes", "on"), "synchronized"),
    ],
)
def test_an_obstacle_gets_zero_bytes(world, arrange, cause):
    agent = StandIn.in_tmux(world)
    arrange(agent, world.tmux)
    assert send(agent, before_typing=lambda: pytest.fail("not an attempt"))[:2] == ("deferred", cause)
    assert received(agent) == b""


def test_copy_mode_that_begins_after_the_look_still_stops_the_paste(world):
    agent = StandIn.in_tmux(world)
    outcome = send(agent, before_typing=lambda: world.tmux("copy-mode", "-t", agent.pane))
    assert (outcome[:2], received(agent), world.tmux("list-buffers")) == (("deferred", "copy-mode"), b"", "")


def test_only_this_homes_live_agent_is_typed_to(world):
    ours, theirs = StandIn.in_tmux(world), StandIn.in_tmux(world, window="other")
    assert submit(theirs.endpoint, TEXT, ours.pid, settings.load())[:2] == ("deferred", "not-the-agent")
    assert received(theirs) == b""
    world.tmux("kill-pane", "-t", ours.pane)
    assert send(ours)[:2] == ("deferred", "target-lost")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_shell_with_the_agents_prompt_is_not_typed_to(world, fate):
    agent = StandIn(world)
    agent.endpoint = Endpoint("tmux", "%0")
    world.tmux("-u", "new-session", "-d", "exec env PS1='❯ ' bash --norc -i")
    world.tmux("send-keys", agent.command, "Enter")
    agent.wait_ready()
    os.kill(agent.pid, fate)
    wait_for(lambda: occupant(agent.endpoint).state != "agent")
    assert send(agent)[:2] == ("deferred", "not-the-agent")


@pytest.mark.parametrize(("word", "step"), [("load-buffer", "paste"), ("Enter", "enter")])
def test_a_failed_step_gives_its_own_error(world, word, step):
    agent = StandIn.in_tmux(world)
    refuse = f'[[ $* == *{word}* ]] && {{ echo "out of memory" >&2; exit 1; }}'
    world.script("tmux", f'{refuse}\nexec {shutil.which("tmux")} "$@"')
    assert send(agent)[:3] == ("failed", step, "tmux exited 1: out of memory")


@pytest.mark.parametrize(
    "text",
    ["", "\u2063", "a\nb", "a\x1b[201~", "é" * 376, "/quit", "\u2063!ls", "see @file", "a\\", "a\udc80"],
)
def test_text_that_is_no_plain_message_is_refused(world, text):
    with pytest.raises(GuardianError, match="the text for the pane"):
        submit(Endpoint("tmux", "%0"), text, os.getpid(), settings.load())


def test_finish_sends_only_enter_and_only_for_our_text(world):
    agent = StandIn.in_tmux(world)
    for other in ("", TEXT + " and more", TEXT[60:], "[Pasted text #1]"):
        agent.draft(other)
        assert send(agent, how=finish)[:2] == ("deferred", "not-ours")
    assert received(agent) == b""
    agent.draft(TEXT)
    assert send(agent, how=finish).state == "delivered"
    assert (agent.submitted(), agent.pastes()) == ([TEXT], [])


@pytest.mark.parametrize(
    ("shown", "ours"),
    [
        ("[Pasted ~1 lines]", True),
        (f"[Pasted Content {len(TEXT)} chars]", True),
        ("[Pasted Content 1969 chars]", False),
        ("[paste #1 +60 lines]", False),
        ("x [Pasted text #1]", False),
        ("[Pasted text #1][Pasted text #2]", False),
        (TEXT[:200], False),
        ("end;", False),
    ],
)
def test_a_collapsed_or_partial_paste(shown, ours):
    assert (
        holds(
            ComposerReading(ComposerVerdict.PENDING, ComposerReason.TEXT, text=shown), TEXT, just_typed=True
        )
        == ours
    )


def test_herdr_pinned_at_working_does_not_block_an_idle_composer(world):
    herdr = FakeHerdr(world)
    agent = herdr.stand_in("w1:p1", "busy")
    herdr.update("w1:p1", agent_status="working")
    assert send(agent)[:2] == ("deferred", "busy")
    agent.set_mode("normal")
    outcome = send(agent)
    assert (outcome.state, outcome.look.native, agent.submitted()) == ("delivered", "busy", [TEXT])


def test_herdr_gates(world):
    herdr = FakeHerdr(world)
    agent, other = herdr.stand_in("w1:p1"), herdr.stand_in("w1:p2")
    assert submit(agent.endpoint, TEXT, other.pid, settings.load()).cause == "not-the-agent"
    herdr.update("w1:p1", agent_status="blocked")
    assert send(agent).cause == "blocked"
    herdr.update("w1:p1", agent_status="idle", refuses=["send-text"])
    assert "pane_send_failed" in send(agent).detail
    herdr.update("w1:p1", refuses=[], scrolled=3)
    assert send(agent).cause == "copy-mode"
    herdr.run("w1:p3", ["cat"], agent="claude", status="idle")
    assert (
        submit(agent.endpoint._replace(target="default:w1:p3"), TEXT, agent.pid, settings.load()).cause
        == "not-the-agent"
    )
    assert received(agent) == b""


def test_a_key_that_timed_out_is_never_typed(world, monkeypatch):
    monkeypatch.setattr(tmux, "KEY_LIFETIME", 1)
    monkeypatch.setattr(tmux, "TIMEOUT", 3)
    agent = StandIn.in_tmux(world)
    server = int(world.tmux("display-message", "-p", "#{pid}"))
    os.kill(server, signal.SIGSTOP)
    try:
        with pytest.raises(PaneError, match="timed out"):
            tmux.enter(agent.endpoint, agent.pane)
    finally:
        os.kill(server, signal.SIGCONT)
    world.tmux("send-keys", "-t", agent.pane, "x")  # it is sent after whatever the server had waiting
    assert wait_for(agent.received) == b"x"


def test_keys_that_the_server_takes_up_too_late_are_reported_as_dropped(world, monkeypatch):
    agent = StandIn.in_tmux(world)
    monkeypatch.setattr(tmux, "KEY_LIFETIME", -1)
    assert send(agent)[:2] == ("deferred", "too-late")
    assert (received(agent), world.tmux("list-buffers")) == (b"", "")

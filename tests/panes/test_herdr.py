"""herdr as a backend, against its stand-in."""

import os
import signal

import pytest

from fm_guardian import settings
from fm_guardian.agents.occupancy import close_shell, occupant
from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.submit import submit
from fm_guardian.alarms import channel_types
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.host import proc
from fm_guardian.panes import herdr as backend
from fm_guardian.panes.model import Endpoint, KeysRefused, ShownRows
from tests.support.fake_herdr import FakeHerdr
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for

PANE = Endpoint("herdr", "default:w1:p1")


def test_the_shell_of_a_dead_agent_is_proven_and_closed_whatever_herdr_calls_it(world):
    herdr, agent = FakeHerdr(world), StandIn(world, "normal")
    herdr.run("w1:p1", ["bash", "--norc", "-i"], agent="pi", status="working")
    herdr.type("w1:p1", f"{agent.command}\r")
    agent.wait_ready()
    assert occupant(PANE)[:2] == ("agent", "claude")
    assert not close_shell(PANE)
    os.kill(agent.pid, signal.SIGKILL)
    wait_for(lambda: occupant(PANE).state == "shell", "the bare shell")
    assert close_shell(PANE)
    assert occupant(PANE).state == "missing"


def test_a_moved_pane_gets_a_bracketed_paste_on_the_agents_own_socket(world):
    herdr = FakeHerdr(world)
    agent = herdr.stand_in()
    endpoint = backend.own_endpoint(proc.environ(agent.pid))
    assert endpoint == PANE._replace(socket=herdr.socket())
    herdr.update("w1:p1", pane_id="w2:p5", agent=None)
    assert submit(endpoint, "hello", agent.pid, settings.load()).state == "delivered"
    assert agent.submitted() == ["hello"]
    assert ["pane", "send-text", "w2:p5", "\x1b[200~hello\x1b[201~"] in herdr.calls()


def test_no_key_is_sent_to_a_pane_that_was_scrolled_after_the_look(world):
    herdr = FakeHerdr(world)
    herdr.pane("w1:p1")
    backend.press(PANE, "w1:p1", "esc")
    herdr.update("w1:p1", scrolled=1)
    with pytest.raises(KeysRefused, match="copy-mode"):
        backend.enter(PANE, "w1:p1")
    assert [call[3] for call in herdr.calls() if call[1] == "send-keys"] == ["esc"]


def test_a_key_for_a_screen_that_has_changed_is_not_sent(world):
    agent = FakeHerdr(world).stand_in()
    agent.draft("first")
    shown = ShownRows(backend.capture(PANE, "w1:p1").screen, range(9))
    agent.draft("second")
    with pytest.raises(KeysRefused, match="changed"):
        backend.press(PANE, "w1:p1", "esc", shown)
    agent.draft("first")
    backend.press(PANE, "w1:p1", "1", shown)
    wait_for(lambda: agent.received() == b"1")


@pytest.mark.parametrize("version", [(0, 6, 0), (0, 8, 2)])
def test_a_pane_is_missing_only_once_its_server_has_stopped(world, version):
    herdr = FakeHerdr(world, version)
    herdr.pane("w1:p1", agent="claude")
    assert occupant(PANE).state == "agent"
    os.unlink(herdr.socket())
    assert occupant(PANE).state == "unknown"
    herdr.stop()
    assert occupant(PANE).state == "missing"


def test_its_agents_are_listed_and_followed_with_no_process_started(world):
    herdr, scanner = FakeHerdr(world), Scanner(settings.load())
    agent = herdr.stand_in()
    herdr.update("w1:p1", label="parser")

    def ours():
        (only,) = (each for each in scanner.scan() if each.agent.pid == agent.pid)  # other tests have theirs
        return only

    def seen():
        only = ours()
        return only.agent.name, only.agent.target, only.status.state

    wait_for(lambda: seen() == ("parser", "default:w1:p1", "idle"), "the idle agent")
    herdr.update("w1:p1", pane_id="w2:p1")
    agent.set_mode("busy")
    wait_for(lambda: seen() == ("parser", "default:w2:p1", "working"), "the moved agent to work")
    assert herdr.calls() == []
    assert occupant(ours().agent.endpoint).pids == (agent.pid,)
    herdr.update("w1:p1", scrolled=5)
    assert seen()[2] == "unknown"


def test_agents_are_found_after_a_handoff_to_a_server_that_is_not_their_parent(world):
    herdr, following = FakeHerdr(world), Scanner(settings.load())
    direct, in_shell = herdr.stand_in("w1:p1"), StandIn(world, "normal")
    herdr.run("w1:p2", ["bash", "--norc", "-i"])
    herdr.type("w1:p2", f"{in_shell.command}\r")
    in_shell.wait_ready()
    following.scan()
    herdr.hand_off()
    later = herdr.stand_in("w1:p3")
    (server,) = backend.servers()
    assert proc.read(direct.pid).parent != server.process.pid

    def seen(scanner):
        ours = (each for each in scanner.scan() if each.agent.server == server.process.fingerprint)
        return sorted((each.agent.pane, each.agent.pid, each.status.state) for each in ours)

    agents = enumerate((direct, in_shell, later), 1)
    expected = [(f"default:w1:p{number}", agent.pid, "idle") for number, agent in agents]
    wait_for(lambda: seen(Scanner(settings.load())) == expected, "the three agents", timeout=20)
    assert seen(following) == expected
    assert submit(PANE, "hello", direct.pid, settings.load()).state == "delivered"


def test_a_command_is_executed_in_a_new_tab(world):
    FakeHerdr(world).pane("w1:p1")
    (server,) = backend.servers()
    backend.open_window(server, "default", "back", ["sleep", "600"])
    (pane,) = (each for each in backend.list_panes(server) if each.window_name == "back")
    assert list(proc.read(pane.pid).argv) == ["sleep", "600"]


def test_a_channel_names_its_session_and_says_when_it_was_cut(world):
    herdr = FakeHerdr(world)
    herdr.pane("w1:p1", session="crew")
    message = Message(Tone.FAILURE, "title", "word " * 100, "")

    def send(text):
        return channel_types.parse(text, "channel 1").send(message, 30).error

    assert send("herdr:crew") == ""
    body = herdr.calls()[0][4]
    assert len(body) <= 240
    assert body.endswith("word ... (fm-guardian status)")
    assert send("herdr") == send("herdr:other") == "exited 1 (server_not_running)"
    assert send("herdr:a b") == "needs a session's name straight after `herdr:`"

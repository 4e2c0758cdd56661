"""Somebody at the desk is told in tmux's status line, and a long turn is one quiet message."""

import os
import signal
import time

import pytest

from fm_guardian.agents.agent import Observation
from fm_guardian.host.service import NEVER
from fm_guardian.monitor import desk, notify
from fm_guardian.monitor.notify import Circumstances
from fm_guardian.observe import roster
from fm_guardian.observe.roster import Roster
from fm_guardian.panes import tmux_clients, tmux_servers
from fm_guardian.store.agent_rows import AgentRole
from tests.support.lives import DEFAULTS, T0, Lived, agent, status
from tests.support.monitoring import configure, lines, named_agent, start_monitor, wait_line, wait_stored
from tests.support.rounds import monitor_in_this_process
from tests.support.terminals import Terminal
from tests.support.world import wait_for


def after(*states, at_desk=False):
    """The agent as the roster has it after these states, each with the second at which it began."""
    found, known = agent().agent, Roster()
    for words, second in states:
        seen = [Observation(found, status(words, T0 + second))]
        known = roster.update(known, seen, DEFAULTS, T0 + second, somebody_types=lambda _: at_desk)
    return known.agents[found.fingerprint]


def times(each, settings=DEFAULTS, **around):
    """The seconds into its stop at which the desk and the phone are told; None for never."""
    lived = Lived(settings, each, Circumstances(**around))
    lived.wait(each.status.since - T0).look()
    return [
        tuple(None if at == NEVER else at - each.status.since for at in (one.desk_at, one.due_at))
        for one in lived.duty.tellings
    ]


def test_a_prompt_is_at_the_desk_within_seconds_and_on_the_phone_once_they_have_left():
    asking = after(("working", -50), ("asking permission", 0))
    assert times(asking, typed_at=T0 + 100) == [(3, 160)]
    assert times(asking, typed_at=T0 + 100, left_alone=True) == [(None, None)]


def test_the_desk_is_not_told_of_what_a_session_will_see_to():
    worker = agent("asking permission", role=AgentRole.WORKER)
    assert times(worker, session_can_act=True, session_was_woken=True) == [(1800, 1800)]


def test_a_menu_that_they_opened_goes_to_the_phone_only_when_left_standing():
    menu = after(("working", -50), ("idle", -20), ("asking other", 0))
    assert times(menu, typed_at=T0 + 100) == [(None, 160)]
    assert times(after(("working", -50), ("asking other", 0)), typed_at=T0 + 100) == [(3, 160)]


def test_a_loop_is_told_at_once():
    assert times(after(("working", -50), ("stalled loop", 0))) == [(0, 0)]


@pytest.mark.parametrize(
    ("states", "is_told"),
    [
        ([("working", -600), ("idle", 0)], True),
        ([("working", -599), ("idle", 0)], False),
        ([("working", -700), ("asking permission", -90), ("working", -60), ("idle", 0)], True),
        ([("working", -700), ("unknown", -90), ("working", -60), ("idle", 0)], True),
        ([("working", -700), ("idle", -90), ("working", -60), ("idle", 0)], False),
        ([("working", -700), ("asking permission", -90), ("idle", 0)], False),  # denied
        ([("working", -700), ("stalled loop", -90), ("idle", 0)], False),  # interrupted
        ([("working", -700), ("error network", -90), ("idle", 0)], False),
        ([("working", -700), ("idle", -90), ("asking other", -60), ("idle", 0)], False),  # told already
    ],
)
def test_a_turn_of_ten_minutes_that_ends_well_is_news(states, is_told):
    assert times(after(*states)) == ([(0, 0)] if is_told else [])


def test_a_long_turn_that_ends_with_somebody_there_never_goes_to_the_phone():
    finished = after(("working", -600), ("idle", 0), ("idle", 0), at_desk=True)
    assert times(finished) == [(0, None)]
    assert times(finished, DEFAULTS._replace(notify_idle=True)) == [(0, 0)]


def test_a_long_turn_is_one_quiet_message(world, phone, monkeypatch):
    monkeypatch.setattr(notify, "_LONG_TURN", 2)
    configure(world, phone, poll=1)
    worker = named_agent(world, "marathon")
    with monitor_in_this_process():
        worker.play("working")
        began = wait_stored(marathon="working")["marathon"].since
        wait_for(lambda: time.time() > began + 3)
        worker.play("finished")
        assert "lasted" not in wait_line(phone, "marathon (claude): has finished its turn after")
        assert world.fm_json("report")["incidents"] == []
        worker.play("401")
        wait_line(phone, "needs a login")
    assert [each.priority for each in phone.requests] == ["low", "max"]


def sit_down(world):
    """In a window of their own, with a status line that is wide enough."""
    world.tmux("new-window", "-t", "fleet:", "-n", "editor", f"cat >{world.root}/typed")
    terminal = Terminal(world, "tmux", "-u", "attach", "-t", "fleet")
    wait_for(lambda: world.tmux("list-clients"), "the terminal")
    return terminal


def test_a_stop_is_told_in_the_status_line_and_on_the_phone_when_they_leave(world, phone):
    configure(world, phone, poll=1)
    worker = named_agent(world, "deskbound")
    start_monitor(world)
    wait_stored(deskbound="idle")
    terminal = sit_down(world)
    terminal.type("before\r")
    terminal.set_last_key()
    os.kill(worker.pid, signal.SIGKILL)
    wait_for(lambda: b"fm-guardian: deskbound: crashed (fleet:0.0)" in terminal.output, "the status line")
    terminal.type("after\r")
    wait_for(lambda: (world.root / "typed").read_text() == "before\nafter\n", "every key")
    assert not lines(phone)
    world.tmux("detach-client", "-s", "fleet")
    wait_line(phone, "deskbound (claude): crashed")


@pytest.mark.parametrize(
    "text",
    ["#(touch {}/ran)", "#{{pid}} #S ##", "#[bg=red]x ##[y]", "%H 100%", "-p; kill-server $HOME ~ \\; 'é\""],
)
def test_text_stays_text_in_the_status_line(world, text):
    named_agent(world, "other")
    terminal, text = sit_down(world), text.format(world.root)
    (client,) = tmux_clients.attached(tmux_servers.socket_of(os.environ))
    assert tmux_clients.say(client, f"{text}\x1b]0;title\a.")
    wait_for(lambda: f"{text}?]0;title?.".encode() in terminal.output, "the text as it was given")
    assert not (world.root / "ran").exists()


def test_a_message_that_a_key_has_wiped_is_shown_again(world, monkeypatch):
    worker = named_agent(world, "other")
    terminal, socket, shown = sit_down(world), tmux_servers.socket_of(os.environ), []
    ours = [each for each in tmux_servers.find() if each.socket == socket]
    monkeypatch.setattr(tmux_servers, "find", lambda: ours)
    monkeypatch.setattr(desk, "_PATIENCE", 60)

    def say_and_type(client, text):
        shown.append(text)
        if len(shown) == 1:
            terminal.type("x")
            wait_for(lambda: client not in tmux_clients.attached(socket), "the key")
        return True

    monkeypatch.setattr(tmux_clients, "say", say_and_type)
    editor = world.tmux("display-message", "-p", "-t", "fleet:editor", "#{pane_id}")
    notes = {
        "elsewhere": desk.Note("api", "crashed", 0, 0, (socket, worker.pane)),
        "in view": desk.Note("web", "asks", 0, time.time() + 3600, (socket, editor)),
    }
    assert desk.show(notes) == {"elsewhere"}
    assert shown == ["fm-guardian: api: crashed"] * 2

"""A tmux session may have any name, though tmux reads some as ids, patterns or commands."""

import shlex

import pytest

from fm_guardian.panes import tmux
from tests.support.world import wait_for

NAMES = ["$0", "$work", "$", "a$b", "=work", "=", "%0x", "@0", "~", "{last}", "-t", "w*", "=[w]*?", "end;"]
NAMES += ["wor", "0", "it's a b", "#{pid}", "a\\b", "$a\\b", "né"]


def start(world, name):
    """A session whose second window is not the current one, beside others that it could be taken for."""
    world.tmux("new-session", "-d", "-s", "work", "sleep 600")
    world.tmux("new-session", "-d", "-s", "=work2", "sleep 600")
    word = name.replace("#", "##").replace(";", "\\;")
    session = world.tmux("new-session", "-dPF", "#{session_id}", "-s", word, "sleep 600")
    pane = world.tmux("new-window", "-dPF", "#{pane_id}", "-t", f"{session}:", "sleep 600")
    world.tmux("new-session", "-d", "-s", "newest", "sleep 600")
    (server,) = (each for each in tmux.servers() if each.socket.startswith(f"{world.root}/"))
    return server, session, next(each for each in tmux.list_panes(server) if each.id == pane)


@pytest.mark.parametrize("name", NAMES)
def test_the_attach_command_shows_the_pane_or_its_session(world, name):
    server, session, pane = start(world, name)

    def clients():
        return world.tmux("list-clients", "-F", "#{session_id} #{pane_id}")

    for target in (pane.address, pane.session):
        line = shlex.join(["env", "-u", "TMUX", *tmux.attach_command(server.socket, target)])
        terminal = world.tmux("-L", "terminal", "new-session", "-dPF", "#{pane_id}", f"{line}; sleep 600")
        assert wait_for(clients, f"a client from `{line}`", timeout=20) == f"{session} {pane.id}"
        world.tmux("-L", "terminal", "new-session", "-d", "sleep 600", ";", "kill-pane", "-t", terminal)
        wait_for(lambda: not clients(), "the client to leave")


@pytest.mark.parametrize("name", NAMES)
def test_a_window_opens_in_the_session_or_in_a_new_one_of_its_name(world, name):
    server, session, pane = start(world, name)

    def sessions_of_the_new():
        return [each.session for each in tmux.list_panes(server) if each.window_name == "back"]

    tmux.open_window(server, pane.session, "back", ["sleep", "600"])
    assert sessions_of_the_new() == [pane.session]
    world.tmux("kill-session", "-t", session)
    for _ in range(2):
        tmux.open_window(server, pane.session, "back", ["sleep", "600"])
    assert sessions_of_the_new() == [pane.session] * 2

"""A key that real tmux sends only while the pane shows the rows that it is meant for."""

import os
import pty
import subprocess

import pytest

from fm_guardian.panes import tmux
from fm_guardian.panes.model import KeysRefused, ShownRows
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for


def shown_by(agent):
    screen = tmux.capture(agent.endpoint, agent.pane).screen
    return ShownRows(screen, range(screen.count(b"\n")))


def test_a_pane_s_text_stays_text_and_any_change_holds_the_key_back(world):
    agent, made = StandIn.in_tmux(world), world.root / "made"
    texts = [
        f"#(touch {made}) #{{pane_id}} ##[a] #, #}} }},1}} %s #",
        "'a' \"b\" $HOME ~ \\ \\101 ; kill-server ; {a} [b-a] (c|d)* ^$ + ? a{2} \\",
        "日本語 e\u0301 \u202eabc a:b;",
        "a.c",
    ]
    for count, text in enumerate(texts):
        agent.draft(text)
        shown = shown_by(agent)
        for other in (f"{text}x", f"x{text}", text[:-1], "abc", f"\n{text}"):
            agent.draft(other)
            with pytest.raises(KeysRefused, match="changed"):
                tmux.press(agent.endpoint, agent.pane, "2", shown)
        agent.draft(text)
        tmux.press(agent.endpoint, agent.pane, "1", shown)
        wait_for(lambda count=count: agent.received() == b"1" * (count + 1))
    assert not made.exists()


def test_a_key_is_held_back_while_a_person_types_in_that_pane(world):
    agent = StandIn.in_tmux(world, "deaf")
    keyboard, terminal = pty.openpty()
    attach = ["env", "TERM=xterm", "tmux", "attach", "-f", "ignore-size"]
    with subprocess.Popen(attach, stdin=terminal, stdout=terminal) as client:
        try:
            wait_for(lambda: world.tmux("list-clients"))
            agent.draft("")
            shown = shown_by(agent)._replace(rows=())

            def is_held_back(typed):
                os.write(keyboard, typed)
                try:
                    tmux.press(agent.endpoint, agent.pane, "1", shown)
                except KeysRefused:
                    return True
                return False

            wait_for(lambda: not is_held_back(b""))
            wait_for(lambda: is_held_back(b"x"))
        finally:
            client.kill()
            os.close(keyboard)
            os.close(terminal)

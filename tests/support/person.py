"""A person at a terminal that is attached to tmux."""

import subprocess

from tests.support.world import wait_for


def attach(world, session="fleet"):
    """Attaching counts as a key. Write further keys to the result's `stdin`."""
    command = ["script", "-qec", f"tmux attach -t {session}; sleep 600", "/dev/null"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "bufsize": 0}
    terminal = world.spawn(*command, env={"TERM": "xterm"}, **options)
    world.held.callback(terminal.stdin.close)
    wait_for(lambda: world.tmux("list-clients"), "the terminal")
    return terminal

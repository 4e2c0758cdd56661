"""A shell in each place that has no pane: a plain terminal, a real sshd on loopback, screen and zellij.

terminal = shell_in(world, "ssh")      # its keys reach that shell, which has this user's variables
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

from tests.support.terminals import Terminal
from tests.support.world import wait_for

_SEARCH = f"{sys.prefix}/places/bin:{os.environ['PATH']}:/usr/sbin"
ZELLIJ, SSHD, SSH, KEYGEN = (
    shutil.which(name, path=_SEARCH) for name in ("zellij", "sshd", "ssh", "ssh-keygen")
)
SESSION = "night"


def _ssh(world, shell):
    for name in ("host", "client"):
        if not (world.root / name).exists():
            world.run(KEYGEN, "-qt", "ed25519", "-N", "", "-f", world.root / name)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = {
        "HostKey": world.root / "host",
        "AuthorizedKeysFile": world.root / "client.pub",
        "PidFile": "none",
    }
    server |= {"ListenAddress": f"127.0.0.1:{port}", "StrictModes": "no", "PermitUserRC": "no"}
    client = {"StrictHostKeyChecking": "no", "UserKnownHostsFile": "/dev/null", "IdentitiesOnly": "yes"}
    client |= {"ConnectionAttempts": 60, "BatchMode": "yes"}

    def options(given):
        return [f"-o{name}={value}" for name, value in given.items()]

    world.spawn(SSHD, "-Dqf", "/dev/null", *options(server))
    login = [SSH, "-qttF", "none", "-i", world.root / "client", "-p", port, *options(client), "127.0.0.1"]
    variables = (f"{name}={value}" for name, value in os.environ.items())
    return Terminal(world, *login, shlex.join(["exec", "env", *variables, "TERM_PROGRAM=bare", str(shell)]))


def _screen(world, shell):
    (folder := world.run_dir / "screen").mkdir(mode=0o700, exist_ok=True)
    return Terminal(
        world, "screen", "-Uc", "/dev/null", "-qS", SESSION, shell, env={"SCREENDIR": str(folder)}
    )


def _zellij(world, shell):
    config = (
        f'default_shell "{shell}"\nshow_startup_tips false\nshow_release_notes false\ndefault_mode "locked"\n'
    )
    (world.root / "zellij.kdl").write_text(config + "session_serialization false\n")
    (world.root / "bare.kdl").write_text("layout {\n pane borderless=true\n}\n")  # its bars take long to load
    start = ["--config", world.root / "zellij.kdl", "-s", SESSION, "-n", world.root / "bare.kdl"]
    return Terminal(world, ZELLIJ, *start, env={"TMPDIR": str(world.root)})


PLACES = {"pty": Terminal, "ssh": _ssh, "screen": _screen, "zellij": _zellij}
WHERE = {
    "pty": "in a terminal",
    "ssh": "in an ssh login from 127.0.0.1",
    "screen": "in the screen session",
    "zellij": f"in the zellij session {SESSION}",
}


def shell_in(world, place):
    """The terminal gains `host`: the pid of the shell's parent, such as a zellij server."""
    ready, typed = (Path(tempfile.mkdtemp(dir=world.root)) / name for name in ("parent", "typed"))
    shell = world.script("a-shell", f"echo $PPID >{ready}; exec bash --norc -i")
    terminal = PLACES[place](world, shell)
    try:
        terminal.host = int(wait_for(ready.read_text, f"a shell in {place}"))
        # Zellij drops the keys that come while it waits for its terminal's answers.
        wait_for(lambda: typed.exists() or terminal.type(f"\x15: >>{typed}\r"), "the shell to take keys")
    except AssertionError as error:
        error.add_note(terminal.output.decode(errors="replace"))
        raise
    if place in ("screen", "zellij"):  # their servers outlive their terminals
        world.held.callback(_end, os.pidfd_open(terminal.host))
    return terminal


def _end(pidfd):
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    os.close(pidfd)

"""A terminal that is no pane, as a terminal window makes one.

terminal = Terminal(world)                      # with a shell; or give the program to run in its place
agent = terminal.stand_in("api", "codex")       # started from that shell, in a folder of that name
terminal.type("ls\\r"); terminal.output; terminal.close()
"""

import contextlib
import os
import select
import shlex
import termios
import threading
import time

from fm_guardian.host.terminals import STEP
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for


class Terminal:
    def __init__(self, world, *argv, **options):
        self.world, self.output, self._is_open = world, b"", True
        self._master, slave = os.openpty()
        self.output_at = time.monotonic()
        self.device = os.ttyname(slave)
        termios.tcsetwinsize(slave, (36, 120))
        options["env"] = {"TERM": "xterm-256color", "TERM_PROGRAM": "bare", **options.get("env", {})}
        # `setsid` makes it the controlling terminal, and execs since its caller leads no group yet.
        command = ["setsid", "--ctty", *(argv or ("bash", "--norc", "-i"))]
        self.process = world.spawn(
            *command, stdin=slave, stdout=slave, stderr=slave, own_group=False, **options
        )
        os.close(slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        world.held.callback(self.close)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def set_last_key(self, ago=0):
        """The kernel moves that time only every 8 seconds, so a real key may leave it as it was made."""
        # The time is set ahead, as it must be later than this change. If that were in the next step, the
        # kernel would set it back at the next read.
        wait_for(lambda: 0.1 < time.time() % STEP < STEP - 1.5, "the kernel's next step")
        os.utime(self.device, (time.time() + 1 - ago, time.time()))

    def stand_in(self, name, harness="claude", launch="{}"):
        agent, folder = StandIn(self.world, harness=harness), self.world.root / name
        folder.mkdir(exist_ok=True)
        self.type(f"cd {shlex.quote(str(folder))}; {launch.format(agent.command)}\r")
        agent.wait_ready()
        return agent

    def close(self):
        if self._is_open:
            self._is_open = False
            self._reader.join(30)
            os.close(self._master)

    def _read(self):
        with contextlib.suppress(OSError):  # everything in it has ended
            while self._is_open:
                if select.select([self._master], [], [], 0.05)[0]:
                    self.output = (self.output + os.read(self._master, 65536))[-100_000:]
                    self.output_at = time.monotonic()
        if self._is_open:
            self.process.wait()  # only then does the kernel give others its exit status

"""A process that stands in for an agent whose open files prove its conversation."""

import contextlib
import subprocess
from pathlib import Path


@contextlib.contextmanager
def holding(agent, *names):
    """The agent as a new process, with no known conversation, that has these files of its config open."""
    with contextlib.ExitStack() as stack:
        paths = [Path(agent.config_dir, name) for name in names]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        held = [stack.enter_context(path.open("a")).fileno() for path in paths]
        process = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=held))
        yield agent._replace(pid=process.pid, conversation="", transcript="")

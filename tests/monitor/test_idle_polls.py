"""While every agent is idle and tmux is silent, most polls start no process, and nothing is missed."""

import os
import signal

from fm_guardian.observe.server_watch import ServerWatch
from tests.support.monitoring import configure, named_agent, wait_stored
from tests.support.rounds import monitor_in_this_process
from tests.support.world import wait_for


def test_polls_are_skipped_and_what_makes_no_output_is_still_found(world, phone, monkeypatch):
    configure(world, phone, poll=0.5)
    agent, skips, poll = named_agent(world, "resting"), [], ServerWatch.poll

    def counted(watch, **options):
        before = watch._polls_to_skip
        poll(watch, **options)
        if watch.server and watch.server.socket.startswith(str(world.run_dir)):
            skips.append(watch._polls_to_skip < before)

    monkeypatch.setattr(ServerWatch, "poll", counted)
    with monitor_in_this_process():
        wait_for(lambda: any(skips[at : at + 4] == [True, True, True, False] for at in range(len(skips))))
        world.tmux("rename-window", "-t", agent.pane, "rested")
        wait_stored(rested="idle", resting=None)
        wait_for(lambda: skips[-1], "the next skip")
        os.kill(agent.pid, signal.SIGSTOP)
        wait_stored(rested="stalled")
        os.kill(agent.pid, signal.SIGCONT)

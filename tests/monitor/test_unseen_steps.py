"""What happens to an agent while no round sees it, or no store keeps it."""

import os
from pathlib import Path

from fm_guardian.agents.scanner import Scanner, all_servers
from fm_guardian.agents.states import EvidenceSource
from fm_guardian.alarms import dispatch
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.service import Service
from fm_guardian.monitor import rounds
from fm_guardian.monitor.life import Phase
from fm_guardian.observe.server_watch import ServerWatch
from fm_guardian.settings import load
from fm_guardian.store.database import FILE_NAME
from tests.support.lives import Lived
from tests.support.monitoring import lines
from tests.support.restoring import configure_restore, crash, talking_agent
from tests.support.rounds import PlayedMonitor
from tests.support.world import wait_for


def test_a_cut_turn_is_not_continued_after_a_whole_turn_of_the_persons():
    lived = Lived()
    lived.show("crashed killed", turn_cut=True)
    lived.start(turn_cut=True)
    lived.is_next = False
    lived.come_back()
    lived.wait(20).show("idle", source=EvidenceSource.SCREEN)
    assert lived.life.phase is Phase.CONTINUE_DUE
    lived.wait(20).show("idle", source=EvidenceSource.TRANSCRIPT)
    assert (lived.life.phase, lived.owner) == (Phase.RUNNING, None)


def test_an_agent_whose_monitor_ended_before_its_continuation_needs_the_person(world, phone):
    configure_restore(world, phone)
    agent, monitor = talking_agent(world, "orphan", stop="working"), PlayedMonitor(world)
    monitor.run()
    crash(agent)
    monitor.run_and_act()
    wait_for(lambda: (agent.folder / "pid").read_text() not in ("", str(agent.pid)), "its composer")
    (found,) = (each for each in rounds.foresee(monitor.settings)[1] if each.agent.agent.name == "orphan")
    assert (found.agent.status.state, found.next and found.next.owner) == ("idle", "person")


def test_an_agent_that_is_started_while_status_looks_still_has_an_owner(world, phone, monkeypatch):
    configure_restore(world, phone)
    agent, monitor = talking_agent(world, "racer", stop="working"), PlayedMonitor(world)
    monitor.run()
    crash(agent)

    def scanner_after_a_start(*arguments):
        monitor.run_and_act()
        wait_for(lambda: (agent.folder / "pid").read_text() not in ("", str(agent.pid)), "its composer")
        return Scanner(*arguments)

    monkeypatch.setattr("fm_guardian.observe.roster.Scanner", scanner_after_a_start)
    (found,) = (each for each in rounds.foresee(monitor.settings)[1] if each.agent.agent.name == "racer")
    assert found.next


def test_an_agent_that_was_not_continued_stays_one_stop_while_it_cannot_be_read():
    lived = Lived()
    lived.show("crashed killed", turn_cut=True)
    lived.start(turn_cut=True)
    lived.come_back()
    lived.type(problem="Enter did nothing")
    (before,) = lived.wait(600).alarms()
    lived.show("unknown")
    assert [each.agent for each in lived.alarms()] == [before.agent]
    lived.wait(10).show("idle", source=EvidenceSource.SCREEN)
    (after,) = lived.wait(600).alarms()
    assert after.agent == before.agent


def test_a_pane_that_cannot_be_read_for_a_moment_after_a_late_continuation_is_no_alarm():
    lived = Lived()
    lived.show("error overloaded")
    lived.wait_until_due()
    lived.wait(600).type()
    lived.show("unknown")
    assert lived.told() == []
    assert lived.wait(lived.settings.wedge_after).told()


def test_a_new_cause_is_told_though_the_store_was_lost_after_the_first(world, phone):
    configure_restore(world, phone)
    agent, monitor = talking_agent(world, "unlucky"), PlayedMonitor(world, restore=False)
    monitor.run()
    crash(agent)
    monitor.run()
    dispatch.request_sending(monitor.settings)
    monitor.run()
    os.unlink(f"{monitor.settings.state_dir}/{FILE_NAME}")
    (world.root / "unlucky").rmdir()
    monitor.settings = monitor.settings._replace(restore=True)
    monitor.run()
    dispatch.request_sending(monitor.settings)
    causes = [line.partition("It has")[0] for line in lines(phone) if "unlucky" in line]
    assert ["is gone" in cause for cause in causes] == [False, True]


def test_a_scan_that_is_older_than_its_servers_end_does_not_undo_how_it_ended(world):
    talking_agent(world, "witness", "codex")
    (server,) = (each for each in all_servers() if each.socket.startswith(str(world.root)))
    service, ends = Service(), []
    executor, changes = Executor(service), FileChanges(service)

    def report(seen, _):
        ends.extend(each.status.state for each in seen if each.status.ended)

    watch = ServerWatch(
        service, executor, changes, load(), server.process.fingerprint, server, [], report, list
    )
    executor.run_until(lambda: watch.has_scanned, 30)
    wait_for(lambda: "client" in Path(f"/proc/{watch._waiter.pid}/comm").read_text(), "the waiter to connect")
    early = watch._scan()
    world.tmux("kill-server")
    wait_for(lambda: watch._waiter.poll(0), "the waiter's verdict")
    watch._waiter_spoke()
    watch._take(early)
    executor.run_until(lambda: ends, 30)
    watch.close()
    changes.close()
    assert ends == ["quit"]

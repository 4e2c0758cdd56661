"""The monitor with no systemd: real tmux, stand-in agents, and a loopback phone."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime

from fm_guardian.alarms import dispatch
from fm_guardian.host.service import Service
from fm_guardian.monitor import service
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support.monitoring import (
    configure,
    ignoring_others,
    lines,
    named_agent,
    start_monitor,
    stored,
    wait_line,
    wait_stored,
)
from tests.support.stand_in_agent import StandIn
from tests.support.stand_in_turns import COMMAND as ASKED_COMMAND
from tests.support.world import report, wait_for

NO_POLL = "1h"  # so that only a pidfd, inotify or a new process can have told the monitor


def server_pid(world, name):
    return int(world.tmux("-L", name, "display-message", "-p", "#{pid}"))


def test_new_agents_and_their_stops_are_stored_without_a_poll(world, phone):
    configure(world, phone, poll=f'"{NO_POLL}"', ask_after=3600)
    start_monitor(world)
    assert "already has a monitor" in world.fm("monitor", code=1).stderr
    for harness in ("claude", "codex"):
        name = f"quick-{harness}"
        agent = named_agent(world, name, harness)
        wait_stored(**{name: "idle"})
        for stop, state in (
            ("permission", "asking"),
            ("529", "error"),
            ("working", "working"),
            ("limit", "limited"),
        ):
            agent.play(stop, until=int(time.time()) + 600)
            wait_stored(**{name: state})


def test_a_dialog_that_is_drawn_well_after_its_record_is_seen_without_a_poll(world, phone):
    configure(world, phone, poll=f'"{NO_POLL}"', ask_after=3600)
    agent, looks = named_agent(world, "elder", "codex"), world.root / "looks"
    agent.play("working")
    world.script("tmux", f'echo "$@" >> {looks}; exec {shutil.which("tmux")} "$@"')
    start_monitor(world)
    wait_stored(elder="working")
    call = {"type": "function_call", "name": "exec_command", "arguments": "{}", "call_id": "1"}
    record = {"timestamp": datetime.now(UTC).isoformat(), "type": "response_item", "payload": call}
    looks.write_text("")
    with next(world.user.glob(".codex/sessions/*/*/*/*.jsonl")).open("a") as transcript:
        transcript.write(f"{json.dumps(record)}\n")
    wait_for(lambda: looks.read_text().count("list-panes") >= 4, "four looks that find no dialog")
    agent.set_mode("menu")
    wait_stored(elder="asking")


def test_a_restart_repeats_no_alarm_and_misses_no_end(world, phone):
    configure(world, phone)
    asks, dies, quits = (named_agent(world, name) for name in ("oak", "ash", "yew"))
    asks.play("permission")
    monitor = start_monitor(world)
    assert ASKED_COMMAND not in wait_line(phone, "oak (claude): asks for permission")
    wait_for(lambda: "alarm-sent" in world.log(), "the delivery to be recorded")
    since = wait_stored(oak="asking", ash="idle", yew="idle")["oak"].since
    monitor.kill()
    monitor.wait()
    os.kill(dies.pid, signal.SIGKILL)
    quits.quit()
    start_monitor(world)
    wait_line(phone, "ash (claude): crashed")
    assert wait_stored(oak="asking", ash="crashed", yew=None)["oak"].since == since
    assert len(lines(phone)) == 2

    assert "still runs" in world.fm("agent", "forget", "oak", code=1).stderr
    world.fm("agent", "forget", "ash")
    asks.play("finished")
    wait_line(phone, "Recovered", "oak")
    assert list(stored()) == ["oak"]
    assert len(lines(phone)) == 3  # none for the one that was forgotten
    with open_store(load(), write=False) as db:
        assert ASKED_COMMAND not in "".join(db.iterdump())


def test_each_prompt_is_its_own_incident_and_is_quoted_only_on_request(world, phone):
    configure(world, phone, alarms="quote = true")
    agent = named_agent(world, "willow")
    start_monitor(world)
    for round_ in (1, 2, 3):
        agent.play("permission")
        assert ASKED_COMMAND in phone.wait(2 * round_ - 1)[-1].message
        agent.play("finished")
        assert phone.wait(2 * round_)[-1].title.endswith("willow recovered")
    assert not any("keeps coming back" in line for line in lines(phone))


def test_a_killed_server_is_a_crash_and_a_hung_one_delays_no_other(world, phone):
    configure(world, phone, poll=1)
    named_agent(world, "rowan", server="killed")
    named_agent(world, "larch", server="hung").play("permission")
    start_monitor(world)
    wait_stored(rowan="idle", larch="asking")
    wait_line(phone, "larch")
    hung = server_pid(world, "hung")
    os.kill(hung, signal.SIGSTOP)
    try:
        os.kill(server_pid(world, "killed"), signal.SIGKILL)
        assert "It ran in" in wait_line(phone, "rowan (claude): crashed with its tmux server")
        wait_for(lambda: "timed out" in stored()["larch"].problem, "the hung server to be noticed")
    finally:
        os.kill(hung, signal.SIGCONT)
    wait_for(lambda: not stored()["larch"].problem, "the server to be read again")
    assert len(lines(phone)) == 2


def test_a_fifo_in_place_of_a_transcript_leaves_the_screen_to_decide(world, phone):
    configure(world, phone, poll=1)
    agent = named_agent(world, "poplar")
    agent.play("401")
    agent.transcript.unlink()
    os.mkfifo(agent.transcript)
    start_monitor(world)
    wait_line(phone, "poplar (claude): stopped: needs a login")
    (finding,) = (each for each in world.fm_json("doctor", code=1)["checks"] if each["check"] == "agents")
    assert (finding["state"], "poplar" in finding["detail"]) == ("warn", True)


def test_a_paused_agent_is_told_of_after_resume(world, phone):
    configure(world, phone, poll=1)
    paused, other = named_agent(world, "linden"), named_agent(world, "aspen")
    start_monitor(world)
    assert world.fm_json("pause", "linden")["agent"] == "linden"
    paused.play("401")
    wait_stored(linden="error")
    other.play("permission")
    wait_line(phone, "aspen")
    assert len(lines(phone)) == 1
    world.fm("pause", "--all")
    assert [each["needs_person"] for each in world.fm_json("status", code=None)["agents"]] == [False, False]
    assert "resume --all" in world.fm("resume", "linden", code=1).stderr
    world.fm("pause", code=2)
    world.fm("resume", "--all")
    wait_line(phone, "linden (claude): stopped: needs a login")


def test_a_worker_is_left_to_its_session_until_that_cannot_act(world, phone):
    home = world.home()
    world.task(home, "mend-gate", kind="ship", window="fleet:fm-mend-gate")
    world.task(home, "paint-shed", kind="ship")
    configure(world, phone, homes=[home], agents="", poll=1)
    session = StandIn.in_tmux(world, harness="claude", home=home, shell=True, window="steward")
    worker = named_agent(world, "fm-mend-gate", "codex")
    start_monitor(world)
    wait_stored(**{"mend-gate": "idle", "steward": "idle"})
    world.tmux("rename-window", "-t", worker.pane, "renamed")
    worker.play("permission")
    report(home, "paint-shed", "needs-decision: which colour")
    assert wait_stored(**{"mend-gate": "asking"})["mend-gate"].home == str(home)
    listed = {each["name"]: each["home"] for each in world.fm_json("agent", "list")["agents"]}
    assert listed["mend-gate"] == listed["steward"] == str(home)
    assert phone.messages == []

    session.play("limit", until=int(time.time()) + 3600)
    wait_line(phone, f"{home}: mend-gate (codex): asks for permission")
    assert "colour" not in wait_line(phone, f"{home}: paint-shed: needs a decision, and no session can act")
    report(home, "paint-shed", "working: green it is")
    wait_line(phone, "Recovered", "paint-shed")


def test_an_agent_in_a_checkout_whose_lock_is_dead_is_named_with_what_to_do(world, phone, firstmate):
    home = world.checkout(firstmate)
    world.task(home, "dig", kind="ship")
    configure(world, phone, guardian="confirm = 0")
    first = StandIn.in_tmux(world, harness="claude", home=home, shell=True, window="bosun")
    (found,) = (each for each in world.fm_json("agent", "list")["agents"] if each["pid"] == first.pid)
    assert found["home"] == str(home)  # though it is not configured

    configure(world, phone, homes=[home], agents="", guardian="confirm = 0")
    first.quit()
    StandIn.in_tmux(world, harness="claude", cwd=home, window="resumed")
    (status,) = world.fm_json("status", code=1)["homes"]
    assert status["class"] == "dead"
    assert "resumed (claude) runs there without the lock" in status["explanation"]
    assert "tell that agent to run bin/fm-session-start.sh" in status["alarms"][0]["fix"]


def test_a_message_waits_while_somebody_types(world, phone):
    configure(world, phone, poll=1)
    agent = named_agent(world, "maple")
    start_monitor(world)
    attach = ["script", "-qec", "tmux attach -t fleet", "/dev/null"]
    terminal = world.spawn(*attach, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={"TERM": "xterm"})
    wait_for(lambda: world.tmux("list-clients"), "the terminal")
    agent.play("401")
    wait_stored(maple="error")
    assert world.fm_json("report")["incidents"] == []
    world.tmux("detach-client", "-s", "fleet")
    wait_line(phone, "maple (claude): stopped: needs a login")
    terminal.stdin.close()


def test_a_secondmate_is_the_session_of_its_own_home_and_a_teammate_takes_no_task(world, phone):
    main, mate = world.home(), world.home("mate")
    world.task(main, "purser", kind="secondmate", home=mate, window="fleet:fm-purser")
    world.task(main, "oil-hinge", kind="ship", window="fleet:fm-oil-hinge")
    configure(world, phone, homes=[main], agents="")
    StandIn.in_tmux(world, harness="claude", home=mate, window="fm-purser")
    worker, teammate = named_agent(world, "fm-oil-hinge"), named_agent(world, "teammate")
    world.tmux("join-pane", "-s", teammate.pane, "-t", worker.pane)
    start_monitor(world)
    found = wait_stored(**{"purser": "idle", "oil-hinge": "idle"})
    assert {name: (row.home, row.role) for name, row in found.items()} == {
        "purser": (str(mate), "session"),
        "oil-hinge": (str(main), "worker"),
    }
    assert found["oil-hinge"].pid == worker.pid
    os.kill(worker.pid, signal.SIGKILL)
    wait_line(phone, f"{main}: oil-hinge (claude): crashed")
    assert stored()["oil-hinge"].pid == worker.pid


def test_a_monitor_that_is_stopped_while_a_channel_hangs_still_notes_that_nobody_watches(world, monkeypatch):
    named_agent(world, "alder").play("401")
    world.configure(f'[agents]\nwatch = "all"\n{ignoring_others(world)}\n')
    sending, answer = threading.Event(), threading.Event()
    monkeypatch.setattr(dispatch, "request_sending", lambda *_: (sending.set(), answer.wait(60)))
    monkeypatch.setattr(service, "_CLOSE_TIMEOUT", 1)
    loop = Service()
    loop.add(lambda: 0.1)
    monitor = service.Monitor(loop, load(), on_round=lambda _: None)
    loop.run(until=sending.is_set)
    loop.stop()
    monitor.close()
    answer.set()
    assert json.loads(stored()["alder"].details)["unattended"]

"""Finding, pinning and judging stand-in agents in real tmux servers."""

import os
import shutil
import signal
import time
import uuid

import pytest

from fm_guardian import settings
from fm_guardian.agents import finding, holders, lookup, own_records, reader
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.ending import ServerEnd
from fm_guardian.agents.look import look
from fm_guardian.agents.occupancy import occupant, status_in, survey
from fm_guardian.agents.reader import AgentReader
from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.states import AgentStatus
from fm_guardian.agents.submit import submit
from fm_guardian.host import proc, records
from fm_guardian.panes.model import Endpoint
from tests.support.stand_in_agent import StandIn
from tests.support.stand_in_turns import COMMAND, QUESTION
from tests.support.world import is_running, wait_for

BOTH = pytest.mark.parametrize("harness", ["claude", "codex"])
SANDBOX = "bwrap --dev-bind / / --new-session"


@pytest.fixture
def scanner(world):
    return Scanner(settings.load())


def only(scanner, **options):
    (found,) = scanner.scan(**options)
    return found


def ours(scanner, agent, **options):
    return next(each for each in scanner.scan(**options) if each.agent.pid == agent.pid)


def kill(pid, number=signal.SIGKILL):
    os.kill(pid, number)
    wait_for(lambda: not is_running(pid))


def foreground_commands(agent):
    return [each.argv for each in map(proc.read, occupant(agent.endpoint).pids) if each]


def server_pid(world):
    return int(world.tmux("display-message", "-p", "#{pid}"))


@BOTH
def test_each_stop_is_named_with_its_cause_and_words(world, scanner, harness):
    agent, until = StandIn.in_tmux(world, harness=harness), int(time.time()) + 5000
    assert only(scanner).status.state == "idle"
    for stop, state, cause, words in [
        ("working", "working", "", ""),
        ("permission", "asking", "permission", COMMAND),
        ("question", "asking", "question", QUESTION),
        ("429", "error", "rate-limit", "429"),
        ("401", "error", "login", "oken"),
        ("529", "error", "overloaded", ""),
        ("limit", "limited", "", "hit your"),
        ("finished", "idle", "", ""),
    ]:
        agent.play(stop, until=until)
        found, status = only(scanner)
        assert (status.state, status.cause, status.problem) == (state, cause, ""), stop
        assert words in status.quote
        assert status.until == (until if stop == "limit" else None)
        assert (found.conversation, found.transcript) == (agent.conversation, str(agent.transcript))
        assert only(scanner).status == status


@BOTH
def test_each_prompt_and_each_failure_is_a_stop_of_its_own(world, scanner, harness):
    agent, stops = StandIn.in_tmux(world, harness=harness), []
    for stop in ("permission", "permission", "429", "429"):
        agent.play(stop)
        stops.append(only(scanner).status.stop_id)
        assert only(Scanner(settings.load())).status.stop_id == stops[-1]
    assert len(set(stops)) == 4


def test_claudes_own_wait_and_its_limit_menu_are_told_apart(world, scanner):
    agent = StandIn.in_tmux(world, harness="claude")
    for stop, flags in [
        ("limit-armed", (True, False)),
        ("limit-menu", (False, True)),
        ("limit", (False, False)),
    ]:
        agent.play(stop)
        status = only(scanner).status
        assert (status.state, (status.waits_itself, status.menu_open)) == ("limited", flags)


@BOTH
def test_a_recheck_reads_the_records_and_starts_no_process(world, scanner, harness):
    agent = StandIn.in_tmux(world, harness=harness)
    agent.play("working")
    found = only(scanner).agent
    assert str(agent.transcript.parent) in own_records.watch_paths(found)
    world.script("tmux", f'echo >> {world.root}/calls; exec {shutil.which("tmux")} "$@"')
    agent.play("401")
    assert scanner.recheck(found).status[:2] == ("error", "login")
    assert not (world.root / "calls").exists()


def test_a_scan_is_two_processes_for_a_server_and_one_once_its_panes_are_quiet(world, scanner):
    agents = [StandIn.in_tmux(world, window=f"w{number}") for number in range(3)]
    calls = world.root / "calls"
    world.script("tmux", f'echo >> {calls}; exec {shutil.which("tmux")} "$@"')

    def processes():
        calls.write_text("")
        assert len(scanner.scan()) == 3
        return len(calls.read_text())

    assert processes() == 2
    wait_for(lambda: processes() == 1)
    agents[1].set_mode("busy")
    assert [each.status.state for each in scanner.scan()] == ["idle", "working", "idle"]


def test_names_are_short_unique_and_stay(world, scanner):
    folder = world.root / "my project"
    folder.mkdir()
    first, second = (StandIn.in_tmux(world, window=None, cwd=folder) for _ in range(2))
    named = StandIn.in_tmux(world, window="-review \u202e it", server="other")

    def names(**options):
        return {each.agent.pid: each.agent.name for each in scanner.scan(**options)}

    expected = {first.pid: "my-project", second.pid: "my-project-2", named.pid: "review-it"}
    assert names() == expected
    world.tmux("rename-window", "-t", second.pane, "else")
    assert names() == expected
    tasks = {named.pid: "my-project"}
    assert names(task_of=lambda agent: tasks.get(agent.pid, ""))[named.pid] == "my-project"
    assert len(set(names().values())) == 3


def test_a_renamed_window_and_a_teammate_in_a_split_change_nothing(world, scanner):
    worker, teammate = StandIn.in_tmux(world, harness="claude", shell=True), StandIn(world, harness="claude")
    worker.play("working")
    pinned = only(scanner).agent
    world.tmux("split-window", "-t", worker.pane, f"exec {teammate.command}")
    teammate.wait_ready()
    assert occupant(Endpoint("tmux", worker.target)).pids == (worker.pid,)
    world.tmux("rename-window", "-t", worker.pane, "elsewhere")
    found, status = ours(scanner, worker)
    assert (found.name, found.pane, status.state) == (pinned.name, worker.pane, "working")
    assert lookup.by_endpoint(scanner.scan(), Endpoint("tmux", "fleet:elsewhere")).agent.pid == worker.pid
    kill(worker.pid)
    assert ours(scanner, worker).status[:2] == ("crashed", "killed")
    assert ours(scanner, teammate).status.state == "idle"


def test_a_deleted_socket_file_means_unreadable_and_never_gone(world, scanner):
    recorded, plain = StandIn.in_tmux(world, harness="claude"), StandIn.in_tmux(world, window="plain")
    recorded.play("working")
    server, socket = server_pid(world), scanner.scan()[0].agent.socket
    os.unlink(socket)
    try:
        for _ in ("with no socket", "with a new server on that path"):
            for each in (scanner, Scanner(settings.load())):
                found = {one.agent.pid: one for one in each.scan()}
                assert (found[recorded.pid].status.state, found[plain.pid].status.state) == (
                    "working",
                    "unknown",
                )
                assert "is gone" in found[plain.pid].status.problem
                assert (found[plain.pid].agent.pane, found[plain.pid].status.ended) == (plain.pane, False)
            assert occupant(Endpoint("tmux", plain.target)).state == "unknown"
            world.tmux("new-session", "-d", "sleep 600")
    finally:
        kill(server, signal.SIGTERM)


def test_a_failed_poll_of_tmux_ends_no_agent(world, scanner):
    StandIn.in_tmux(world)
    only(scanner)
    world.script("tmux", "echo 'lost server' >&2; exit 1")
    status = only(scanner).status
    assert (status.state, status.ended, status.problem) == ("unknown", False, "tmux exited 1: lost server")
    (world.bin / "tmux").unlink()
    assert only(scanner).status.state == "idle"


@pytest.mark.parametrize(
    "launch",
    [
        "script -qfc {} /dev/null",
        "bash -c '{}; :'",
        f"{SANDBOX} {{}}",
        f"{SANDBOX} --unshare-pid --proc /proc {{}}",
    ],
)
def test_an_agent_is_found_and_typed_to_under_a_wrapper(world, scanner, launch):
    if "bwrap" in launch and world.run("sh", "-c", launch.format("true"), code=None).returncode:
        pytest.skip("bwrap cannot run here")
    agent = StandIn.in_tmux(world, harness="claude", launch=launch, shell=True)
    agent.play("working")
    found, status = only(scanner)
    assert (found.conversation, status.state, status.evidence) == (agent.conversation, "working", "pid file")
    summary = survey({agent.endpoint: "claude"}, settings.load())[agent.endpoint]
    assert (summary.occupant.state, summary.busy) == ("agent", True)
    agent.play("finished")
    assert submit(agent.endpoint, "go on", found.pid, settings.load()).state == "delivered"
    assert agent.submitted() == ["go on"]


def test_an_agent_on_a_smaller_terminal_of_another_program_does_not_have_the_keys(world, scanner):
    agent = StandIn.in_tmux(world, launch='script -qfc "stty rows 10; {}" /dev/null')
    assert look(agent.endpoint, settings.load(), agent.pid).cause == "not-the-agent"
    assert [(each.agent.place, each.agent.pane) for each in scanner.scan()] == [("terminal", "")]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ngrok", ""),
        ("claude-monitor", ""),
        ("claude", "-p"),
        ("claude", "mcp serve"),
        ("claude", "--agent-id helper@team"),
        ("codex", "-c model=x app-server"),
        ("codex", "exec"),
        ("opencode", "serve"),
    ],
)
def test_a_helper_or_a_namesake_is_no_agent(world, scanner, name, words):
    script = world.script(name, f"touch {world.root}/started; read")
    world.tmux("new-session", "-d", f"exec {script} {words}")
    wait_for((world.root / "started").exists)
    assert scanner.scan() == []


def test_one_that_ends_before_its_folder_is_read_is_never_known(world, scanner, monkeypatch):
    agent, pin = StandIn.in_tmux(world, harness="claude", shell=True), finding.pin

    def die_then_pin(root):
        kill(agent.pid)
        return pin(root)

    monkeypatch.setattr(finding, "pin", die_then_pin)
    assert (scanner.scan(), is_running(agent.pid), scanner.scan()) == ([], False, [])


def test_a_launcher_and_what_runs_under_it_are_one_agent(world, scanner):
    inner = StandIn(world, harness="claude")
    launcher = world.script("claude", f"{world.agent_program('codex')} 600 & {inner.command}; exit")
    pid = int(world.tmux("new-session", "-dPF", "#{pane_pid}", f"exec {launcher}"))
    inner.wait_ready()
    found = only(scanner).agent
    assert (found.pid, found.conversation) == (pid, inner.conversation)
    assert lookup.by_pid(scanner.scan(), inner.pid).agent == found


@pytest.mark.parametrize(("harness", "variable"), [("claude", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME")])
def test_the_agents_own_environment_says_where_its_records_are(world, scanner, harness, variable):
    agents = [
        StandIn.in_tmux(world, harness=harness, launch=f"env {name}={world.root}/{name} TZ=Asia/Tokyo {{}}")
        for name in (variable, "HOME")
    ]
    for agent in agents:
        agent.play("429")
        found, status = ours(scanner, agent)
        assert (found.transcript, found.zone, status.source) == (
            str(agent.transcript),
            "Asia/Tokyo",
            "transcript",
        )


def test_codex_agents_in_one_folder_each_get_their_own_conversation_or_none(world, scanner):
    first, second, twin = (StandIn.in_tmux(world, harness="codex", window=name) for name in "abc")
    holder = StandIn.in_tmux(world, harness="codex", window="d", launch="{} --no-daemon")
    first.play("429", prompt="one")
    for agent in (second, twin, holder):
        agent.play("401", prompt="the same")
    found = scanner.scan()
    assert [each.agent.conversation for each in found[::3]] == [first.conversation, holder.conversation]
    assert found[1].agent.conversation in ("", second.conversation)
    assert found[2].agent.conversation in ("", twin.conversation)
    assert [each.status.cause for each in found] == ["rate-limit", "login", "login", "login"]


def test_a_command_under_a_shared_daemon_belongs_to_the_agent_of_its_conversation(world, scanner):
    first, second = (StandIn.in_tmux(world, harness="codex", window=name) for name in "ab")
    first.play("working", prompt="one")
    second.play("working", prompt="two")
    found = scanner.scan()
    # The daemon was started in the first agent's pane.
    daemons = {"TMUX_PANE": first.pane, "TMUX": f"{found[0].agent.socket},1,0"}
    assert lookup.by_caller(found, daemons | {"CODEX_THREAD_ID": second.conversation}).agent.pid == second.pid
    assert lookup.by_caller(found, daemons | {"CODEX_THREAD_ID": str(uuid.uuid4())}) is None
    assert lookup.by_caller(found, daemons).agent.pid == first.pid
    assert lookup.by_caller(found, {}, os.getpid()) is None


def test_a_daemons_ancestry_names_no_agent(world, scanner):
    daemon = world.root / "daemon/codex"
    daemon.parent.mkdir()
    daemon.write_text(f"#!/bin/bash\nsleep 600 & echo $! > {world.root}/command; wait\n")
    daemon.chmod(0o755)
    client = world.script("codex", f"{daemon} app-server & read")
    world.tmux("new-session", "-d", f"exec {client}")
    command = int(wait_for((world.root / "command").read_text))
    assert lookup.by_pid([only(scanner)], command) is None


def huge(path):
    with open(path, "r+b") as file:
        file.truncate(1 << 30)


def fifo(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "1 GB without a line": huge,
    "a FIFO": fifo,
    "half written": lambda path: path.write_bytes(path.read_bytes() + b'{"type": "assis'),
    "another form": lambda path: path.write_text('{"type": "assistant", "message": 3}\n'),
    "unknown": lambda path: path.write_text('{"kind": "new"}\n'),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["transcript", "pid_file"])
def test_a_damaged_record_leaves_that_agent_to_its_screen(world, scanner, damage, file):
    damaged, sound = (StandIn.in_tmux(world, harness="claude", window=name) for name in "ab")
    for agent in (damaged, sound):
        agent.play("401")
    DAMAGE[damage](getattr(damaged, file))
    first, second = (each.status for each in scanner.scan())
    assert (first.state, first.cause, first.source) == ("error", "login", "screen")
    assert str(getattr(damaged, file)) in first.problem
    assert (second.source, second.problem) == ("transcript", "")


def test_only_the_tail_of_a_huge_transcript_is_read(world, scanner):
    agent = StandIn.in_tmux(world, harness="claude")
    agent.play("finished")
    huge(agent.transcript)
    with open(agent.transcript, "a") as file:
        file.write("\n")
    agent.play("529")
    assert only(scanner).status[:3] == ("error", "overloaded", "transcript")


def test_a_stopped_process_is_stalled(world, scanner):
    agent = StandIn.in_tmux(world, harness="claude", shell=True)
    os.kill(agent.pid, signal.SIGSTOP)
    wait_for(lambda: only(scanner).status[:2] == ("stalled", "stopped"))
    os.kill(agent.pid, signal.SIGKILL)


def test_a_turn_with_no_progress_stalls_and_recovers(world, monkeypatch):
    monkeypatch.setenv("FM_BUSY_TURN_MAX_SECS", "1")
    agent, scanner = StandIn.in_tmux(world, harness="codex"), Scanner(settings.load())
    agent.play("working")
    wait_for(lambda: only(scanner).status[:2] == ("stalled", "no-progress"))
    agent.play("permission")
    agent.play("working")
    assert only(scanner).status.state == "working"


ENDS = {
    "kill -9": (lambda world, agent: os.kill(agent.pid, signal.SIGKILL), "crashed"),
    "a command": (lambda world, agent: agent.quit(), "quit"),
    "a closed window": (lambda world, agent: world.tmux("kill-window", "-t", agent.pane), "quit"),
}


@BOTH
@pytest.mark.parametrize("how", ENDS)
@pytest.mark.parametrize("stop", ["working", "finished"])
def test_a_quit_is_told_from_a_crash(world, scanner, harness, how, stop):
    world.tmux("new-session", "-d", "-s", "fleet", "-x", 100, "sleep 600")
    agent = StandIn.in_tmux(world, harness=harness, shell=True)
    agent.play(stop)
    only(scanner)
    end, state = ENDS[how]
    end(world, agent)
    wait_for(lambda: not is_running(agent.pid))
    found, status = only(scanner)
    assert (status.state, status.ended, status.turn_cut) == (state, True, stop == "working")
    assert only(scanner).status == status
    scanner.forget(found)
    assert scanner.scan() == []


@pytest.mark.parametrize("stop", ["working", "finished"])
def test_a_look_that_reads_nothing_just_before_a_crash_keeps_the_cut_turn(world, scanner, stop):
    agent = StandIn.in_tmux(world, harness="codex", shell=True)
    agent.play(stop)
    os.unlink(only(scanner).agent.transcript)  # as for a program whose records do not tell of a running turn
    world.script("tmux", "exit 1")
    assert [only(scanner).status.state for _ in "12"] == ["unknown", "unknown"]
    (world.bin / "tmux").unlink()
    kill(agent.pid)
    status = only(scanner).status
    assert (status.state, status.turn_cut) == ("crashed", stop == "working")


@pytest.mark.parametrize(("kept", "state"), [("on", "crashed"), ("off", "unknown")])
def test_a_killed_pane_program_is_a_crash_only_if_tmux_keeps_the_pane(world, scanner, kept, state):
    world.tmux("new-session", "-d", "-s", "fleet", "sleep 600")
    agent = StandIn.in_tmux(world, harness="codex")
    world.tmux("set", "-w", "-t", agent.pane, "remain-on-exit", kept)
    only(scanner)
    kill(agent.pid)
    wait_for(lambda: f"{agent.pane} 0" not in world.tmux("list-panes", "-aF", "#{pane_id} #{pane_dead}"))
    assert only(scanner).status.state == state


@BOTH
@pytest.mark.parametrize(
    ("number", "how", "expected"),
    [
        (signal.SIGTERM, ServerEnd.ORDERLY, ("quit", "")),
        (signal.SIGKILL, ServerEnd.KILLED, ("crashed", "tmux")),
        (signal.SIGTERM, ServerEnd.SHUTDOWN, ("crashed", "reboot")),
        (signal.SIGKILL, None, ("unknown", "")),
    ],
)
def test_the_end_of_its_server_decides(world, scanner, harness, number, how, expected):
    agent = StandIn.in_tmux(world, harness=harness)
    server = only(scanner).agent.server
    kill(server_pid(world), number)
    wait_for(lambda: not is_running(agent.pid))
    assert only(scanner, server_ends={server: how} if how else {}).status[:2] == expected


def test_a_stored_agent_keeps_its_name_and_times_and_one_of_another_boot_has_crashed(world, scanner):
    agent = StandIn.in_tmux(world, harness="claude")
    agent.play("permission")
    found, status = only(scanner, task_of=lambda agent: "billing")
    stored = Observation(
        records.decode(Agent, records.encode(found)), records.decode(AgentStatus, records.encode(status))
    )
    assert only(Scanner(settings.load(), [stored])) == (found, status)
    earlier = stored._replace(agent=found._replace(fingerprint=f"{uuid.uuid4()}:{found.pid}:1", name="old"))
    old = next(each.status for each in Scanner(settings.load(), [earlier]).scan() if each.agent.name == "old")
    assert (old.state, old.cause, old.turn_cut) == ("crashed", "reboot", True)


def test_a_look_gives_a_panes_state_and_a_reader_keeps_it_steady(world):
    asking, plain = StandIn.in_tmux(world, harness="codex"), StandIn.in_tmux(world, "menu", window="plain")
    asking.play("permission")
    wanted, now = [asking.endpoint, plain.endpoint, Endpoint("tmux", "%9")], settings.load()
    reader = AgentReader(settings.load())
    first, second = ([status_in(each, look(each, now), now, reader) for each in wanted] for _ in "12")
    assert [each and each[:2] for each in first] == [("asking", "permission"), ("limited", ""), None]
    assert first == second


def test_a_proof_by_title_outlasts_a_server_that_cannot_be_read(world, scanner):
    agents = [StandIn.in_tmux(world, harness="codex", window=name) for name in "ab"]
    for agent in agents:
        agent.play("working", prompt=agent.target)
    expected = [agent.conversation for agent in agents]
    assert [each.agent.conversation for each in scanner.scan()] == expected
    world.script("tmux", "exit 1")
    assert [(each.agent.conversation, each.status.state) for each in scanner.scan()] == [
        (conversation, "working") for conversation in expected
    ]
    (world.bin / "tmux").unlink()


def test_an_end_with_no_sign_is_judged_again_when_its_servers_end_is_known(world, scanner):
    agent = StandIn.in_tmux(world, harness="claude")
    agent.play("working")
    server = only(scanner).agent.server
    kill(server_pid(world))
    wait_for(lambda: not is_running(agent.pid))
    first, second = only(scanner).status, only(scanner, server_ends={server: ServerEnd.KILLED}).status
    assert (first.state, second.state, second.since, second.turn_cut) == (
        "unknown",
        "crashed",
        first.since,
        True,
    )


@pytest.mark.parametrize(("after", "state"), [("read", "crashed"), ("sleep 0.2; sleep 600", "unknown")])
def test_marks_count_under_the_agents_wrapper_but_not_under_a_later_program(world, scanner, after, state):
    launch = f"bash -c '{{}}; {after}; :'"
    agent = StandIn.in_tmux(world, harness="codex", shell=True, launch=launch)
    only(scanner)
    kill(agent.pid)
    if "sleep" in after:
        wait_for(lambda: ["sleep", "600"] in foreground_commands(agent))
    assert only(scanner).status.state == state


def test_a_shells_title_that_looks_like_codexs_makes_no_crash_of_a_quit(world, scanner):
    title = "me | project"
    launch = f"{{}}; printf '\\033]0;{title}\\007'"
    agent = StandIn.in_tmux(world, harness="codex", shell=True, launch=launch)
    agent.play("finished")
    assert "title" in only(scanner).agent.marks
    agent.quit()
    wait_for(lambda: world.tmux("display-message", "-p", "-t", agent.pane, "#{pane_title}") == title)
    status = only(scanner).status
    assert (status.state, status.ended) == ("unknown", True)


def test_opencodes_session_flag_holds_only_under_the_title_with_which_it_started(world, scanner, monkeypatch):
    session = "ses_4fQ2xk81"
    program = world.script("opencode", "while read -r title; do printf '\\033]0;%s\\007' \"$title\"; done")
    pane = world.tmux("new-session", "-dP", "-F", "#{pane_id}", f"exec {program} --session {session}")

    def conversation_under(title):
        world.tmux("send-keys", "-t", pane, title, "Enter")
        wait_for(lambda: world.tmux("display-message", "-p", "-t", pane, "#{pane_title}") == title)
        return scanner.recheck(only(scanner).agent).agent.conversation

    titles = ("OpenCode", "OC | Mend the jetty", "OpenCode", "OC | Paint the buoy", "OC | Mend the jetty")
    assert list(map(conversation_under, titles)) == ["", session, "", "", session]
    assert "jetty" not in records.encode(only(scanner).agent)

    monkeypatch.setattr(reader, "_STARTS_WITHIN", 0)
    seen_late = only(Scanner(settings.load())).agent
    assert seen_late.conversation == ""
    ended = Agent("gone", 1, "opencode", cwd="/elsewhere", conversation=session)
    assert holders.find_holder(ended, 0, [], settings.load()).endswith(f"open in pid {seen_late.pid}")

"""The action that starts an agent again: the last checks, the pane, and the hand-over."""

import contextlib
import os
import shlex
import time

from fm_guardian.agents import holders, own_records
from fm_guardian.agents.launch import Launch
from fm_guardian.agents.resume import UnclearLaunchError
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host import clock, proc, shutdown, units
from fm_guardian.host.handover import Handover
from fm_guardian.host.run import run
from fm_guardian.host.waiting import poll_until
from fm_guardian.monitor import launches, restore_command
from fm_guardian.monitor.life import Report, Trigger
from fm_guardian.monitor.restore_command import RestoreCommand, RestoreRefusedError
from fm_guardian.monitor.restore_policy import MOST_CONTINUATIONS, continued_before
from fm_guardian.monitor.task import Ask, Task
from fm_guardian.observe import closing
from fm_guardian.panes import foreground, tmux_clients
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.model import TIMEOUT, PaneError, PaneInfo, PaneServer
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.restores import Restore, RestoreOutcome

_HOLDER_PATIENCE = 5  # seconds for the rest of a killed agent's processes to leave
_PANE_PATIENCE = 30
_PROMPT_TIME = 1  # seconds after an end in which its shell has drawn a prompt
_KEY_MARGIN = 2  # seconds around an end in which a key may have reached that shell unseen
_FOR_A_SERVER = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TMUX_TMPDIR", "XDG_CONFIG_HOME")


def start(task: Task, ask: Ask) -> Report:
    """Nothing is opened, and no command is given, before that is stored."""
    if _must_wait(task):
        return task.report(Trigger.PUT_OFF)
    known, agent = task.launch, task.in_its_pane
    assert known  # without one, its plan has an obstacle
    try:
        command = restore_command.make(task.agent, known, task.secrets, task.settings.state_dir)
        _check_nobody_holds(task)
    except (RestoreRefusedError, UnclearLaunchError, OSError) as error:
        refused = _new_try(task)._replace(outcome=RestoreOutcome.REFUSED, problem=cause_of(error))
        return task.report(Trigger.FAILED, refused)
    if _must_wait(task):
        return task.report(Trigger.PUT_OFF)
    restore = _described(task, known, command)
    ask(task.report(Trigger.ABOUT_TO_OPEN, restore))
    try:
        with contextlib.closing(Handover()) as handover:
            server, pane = _open_pane(task, known, handover)
            restore = restore._replace(
                outcome=RestoreOutcome.STARTED,
                server=server.process.fingerprint,
                pane=pane.id,
                pane_pid=pane.pid,
                attach=shlex.join(backend_of(agent.backend).attach_command(server.socket, pane.address)),
            )
            # So that a later monitor knows where to look.
            ask(task.report(Trigger.ABOUT_TO_HAND_OVER, restore))
            if not handover.send(command.execution, _PANE_PATIENCE):
                raise PaneError("its pane did not take the command")
    except (GuardianError, OSError) as error:
        return task.report(
            Trigger.FAILED, restore._replace(outcome=RestoreOutcome.FAILED, problem=cause_of(error))
        )
    return task.report(Trigger.HANDED_OVER, restore._replace(handed_over=True))


def _must_wait(task: Task) -> bool:
    """If its window or server has gone, the next scan says whether a person closed it."""
    return shutdown.is_under_way() or (not task.life.request and closing.is_overtaken(task.agent.observation))


def _new_try(task: Task) -> Restore:
    (agent, status), life, now = task.agent.observation, task.life, clock.now()
    role = task.agent.belonging.role
    if role is AgentRole.WITHOUT_LOCK and life.origin and life.origin.role is AgentRole.SESSION:
        role = AgentRole.SESSION  # it was restored, and ended before it took its lock
    return Restore(
        fingerprint=agent.fingerprint,
        name=agent.name,
        outcome=RestoreOutcome.PENDING,
        at=now.wall,
        awake=now.awake,
        boot=now.boot,
        by_hand=bool(life.request),
        harness=agent.harness,
        config_dir=agent.config_dir,
        conversation=agent.conversation,
        command=life.plan.command if life.plan else "",
        cause=status.cause,
        ended_at=now.wall_of(life.stop.began) if life.stop else status.since,
        home=task.agent.belonging.home,
        role=role,
    )


def _described(task: Task, known: Launch, command: RestoreCommand) -> Restore:
    """The try, with what its agent is to come up as, and with each reason not to continue it."""
    mode, record = command.reopening.mode, task.life.continuation
    # It may have ended again before the turn that an earlier crash had cut was continued.
    turn_cut = bool(record.debt and record.cuts) or _turn_was_cut(task)
    before, doubts = continued_before(record) if turn_cut else 0, list(command.doubts)
    if before >= MOST_CONTINUATIONS:
        doubts.append(f"its turn was continued {before} times, and each time it went down again")
    if task.life.doubt:  # its launch is that of the agent that we reopened
        doubts.append(task.life.doubt)
    remarks = [f"without the masked values of {', '.join(command.left_out)}"] if command.left_out else []
    if launches.was_updated(known):
        remarks.append("on a new version of its program")
    return _new_try(task)._replace(
        command=command.reopening.shown,
        turn_cut=turn_cut,
        continued_before=before,
        permissions=mode.permissions,
        grants=mode.grants,
        model=mode.model,
        doubt="; ".join(dict.fromkeys(doubts)),
        remark=", ".join(remarks),
    )


def _check_nobody_holds(task: Task) -> None:
    def holder() -> str:
        return holders.find_holder(task.agent.agent, task.agent.status.since, task.live, task.settings)

    if found := poll_until(holder, _HOLDER_PATIENCE, 0.5, done=lambda words: not words):
        raise RestoreRefusedError(found)


def _turn_was_cut(task: Task) -> bool:
    """Not if the turn runs on in a daemon, or has ended there."""
    agent, status = task.agent.observation
    if not status.turn_cut or holders.turn_runs_on(agent):
        return False
    turn = own_records.last_turn(agent)
    return (
        turn is None
        or agent.may_be_anothers(turn.since)
        or turn.in_turn
        or turn.since < status.since - _PROMPT_TIME
    )


def _open_pane(task: Task, known: Launch, handover: Handover) -> tuple[PaneServer, PaneInfo]:
    agent, argv = task.in_its_pane, handover.command(task.agent.agent.cwd)
    backend, session = backend_of(agent.backend), agent.window.partition(":")[0] or agent.name

    def find_server() -> PaneServer | None:
        return next((each for each in backend.servers() if each.socket == agent.socket), None)

    def find_pane() -> tuple[PaneServer, PaneInfo] | None:
        server = find_server()
        for pane in backend.list_panes(server) if server else ():
            if server and not pane.dead and (first := proc.read(pane.pid)) and handover.token in first.argv:
                return server, pane
        return None

    server = find_server()
    is_its_server = server is not None and server.process.fingerprint == agent.server
    if known.server_confined and not is_its_server:
        raise PaneError("its server ran in a sandbox, and has ended")
    if server is None:
        _start_server(backend.server_command(agent.socket, session, agent.window_name, argv), known)
    elif is_its_server and any(_is_free(pane, task) for pane in backend.list_panes(server)):
        backend.run_in_pane(server, agent.pane, argv)
    else:
        backend.open_window(server, session, agent.window_name, argv)

    def look() -> tuple[PaneServer, PaneInfo] | None:
        with contextlib.suppress(PaneError):  # a new server is still reading its config
            return find_pane()
        return None

    if found := poll_until(look, _PANE_PATIENCE):
        return found
    raise PaneError(f"no pane for it appeared on {agent.socket}")


def _is_free(pane: PaneInfo, task: Task) -> bool:
    """Whether it is the agent's own pane, and dead or a bare shell that nobody has typed in since."""
    agent, ended_at = task.agent.agent, task.agent.status.since
    if agent.backend != "tmux":  # no other backend can execute a command in a pane that exists
        return False
    if pane.id != agent.pane or pane.dead:
        return pane.id == agent.pane
    first = proc.read(pane.pid)
    if first is None or not foreground.is_prompt(first) or any(proc.children(first.pid)):
        return False
    # Typing is echoed. An end that we did not witness was earlier than its date, so the echo proves nothing.
    if task.secrets is None or pane.output_at > ended_at + _PROMPT_TIME:
        return False
    return abs(tmux_clients.last_key_at(agent.socket) - ended_at) > _KEY_MARGIN


def _start_server(command: list[str], known: Launch) -> None:
    """The server keeps its environment for every pane that it will ever have, so it gets little."""
    env = {name: known.variables[name] for name in _FOR_A_SERVER if name in known.variables}
    if not units.in_unit():
        shared = {name: os.environ[name] for name in ("XDG_RUNTIME_DIR",) if name in os.environ}
        result = run(command, timeout=TIMEOUT, env=env | shared, cwd="/")
        if not result.ok:
            raise PaneError(f"its server {result.complaint}")
        return
    from fm_guardian.host import systemd

    systemd.start_transient(
        f"fm-panes-{time.time_ns()}.service",
        command,
        description="fm-guardian: a pane server with restored agents",
        env=env,
        ExitType="cgroup",  # the unit lasts as long as the server
    )

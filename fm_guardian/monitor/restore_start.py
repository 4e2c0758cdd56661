"""Starting an agent again: the last checks, the pane, and the hand-over. It waits, so it runs in a thread."""

import contextlib
import os
import shlex
import time
from typing import NamedTuple

from fm_guardian.agents import holders, own_records
from fm_guardian.agents.agent import Observation
from fm_guardian.agents.launch import Launch, LaunchSecrets
from fm_guardian.agents.resume import UnclearLaunchError
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host import clock, proc, units
from fm_guardian.host.handover import Handover
from fm_guardian.host.run import run
from fm_guardian.host.waiting import poll_until
from fm_guardian.monitor import launches, restore_command
from fm_guardian.monitor.restore_command import RestoreCommand, RestoreRefusedError
from fm_guardian.monitor.restore_policy import MOST_CONTINUATIONS, awaits_person, continued_before
from fm_guardian.observe import closing
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import foreground, tmux_clients
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.model import TIMEOUT, PaneError, PaneInfo, PaneServer
from fm_guardian.settings import Settings
from fm_guardian.store import attempts, continuations, events, restores
from fm_guardian.store.attempts import RelaunchOutcome
from fm_guardian.store.continuations import Continuation
from fm_guardian.store.database import Database, StoreError, open_store, transaction
from fm_guardian.store.restores import Restore, RestoreOutcome

_HOLDER_PATIENCE = 5  # seconds for the rest of a killed agent's processes to leave
_PANE_PATIENCE = 30
_PROMPT_TIME = 1  # seconds after an end in which its shell has drawn a prompt
_KEY_MARGIN = 2  # seconds around an end in which a key may have reached that shell unseen
_FOR_A_SERVER = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TMUX_TMPDIR", "XDG_CONFIG_HOME")


class RestoreJob(NamedTuple):
    restore: Restore  # not stored yet, unless it was requested
    ended: WatchedAgent
    launch: Launch
    secrets: LaunchSecrets | None  # None if this process never saw the agent alive
    live: list[Observation]
    earlier: Restore | None = None  # the restore that started the agent that has ended


def carry_out(settings: Settings, job: RestoreJob) -> None:
    """The outcome is stored. Raises StoreError if it cannot be; nothing is started that is not on record."""
    restore, agent = job.restore, job.ended.agent
    try:
        command = restore_command.make(job.ended, job.launch, job.secrets, settings.state_dir)
        _check_nobody_holds(settings, job)
    except (RestoreRefusedError, UnclearLaunchError, OSError) as error:
        with open_store(settings) as db:
            conclude(settings, db, restore._replace(outcome=RestoreOutcome.REFUSED, problem=cause_of(error)))
        return
    if not restore.by_hand and closing.is_overtaken(job.ended.observation):
        return  # its window or server has gone meanwhile, and the next scan says whether a person closed it
    with open_store(settings) as db, transaction(db):
        key = restores.limiter_key(restore.home, restore.role, restore.conversation)
        restore = _described(job, command, continuations.by_subject(db).get(restore.conversation))
        restore = restore._replace(attempt=attempts.begin(db, key, clock.now()), at=time.time())
        restore = restores.put(db, restore)
        detail = f"agent={restore.name} command={restore.command}"
        events.record(settings, db, events.Event("INFO", restore.home, "restore", detail, agent=restore.name))
    try:
        with contextlib.closing(Handover()) as handover:
            server, pane = _open_pane(job, handover)
            restore = restore._replace(
                outcome=RestoreOutcome.STARTED,
                server=server.process.fingerprint,
                pane=pane.id,
                pane_pid=pane.pid,
                attach=shlex.join(backend_of(agent.backend).attach_command(server.socket, pane.address)),
            )
            with open_store(settings) as db:  # first, so that a monitor that follows us knows where to look
                restores.put(db, restore)
            if not handover.send(command.execution, _PANE_PATIENCE):
                raise PaneError("its pane did not take the command")
        restore = restore._replace(handed_over=True)
    except StoreError:
        raise
    except (GuardianError, OSError) as error:
        restore = restore._replace(outcome=RestoreOutcome.FAILED, problem=cause_of(error))
    with open_store(settings) as db:
        conclude(settings, db, restore)


def conclude(settings: Settings, db: Database, restore: Restore) -> Restore:
    """Store a new outcome, tell the limiter, and log one that went wrong."""
    outcomes = {
        RestoreOutcome.STARTED: RelaunchOutcome.LAUNCHED,
        RestoreOutcome.STUCK: RelaunchOutcome.LAUNCHED,
        RestoreOutcome.RESTORED: RelaunchOutcome.CONFIRMED,
        RestoreOutcome.REOPENED: RelaunchOutcome.CONFIRMED,
    }
    with transaction(db):
        outcome = outcomes.get(restore.outcome, RelaunchOutcome.FAILED)
        attempts.record_outcome(db, restore.attempt, outcome, restore.problem)
        if restore.problem:
            detail = f"agent={restore.name} detail={restore.problem}"
            events.record(
                settings,
                db,
                events.Event("WARN", restore.home, f"restore-{restore.outcome}", detail, agent=restore.name),
            )
        return restores.put(db, restore)


def _described(job: RestoreJob, command: RestoreCommand, last: Continuation | None) -> Restore:
    """The try, with what its agent is to come up as, and with each reason not to continue it."""
    mode, doubts, turn_cut = command.reopening.mode, list(command.doubts), _turn_was_cut(job)
    before = continued_before(job.earlier, last) if turn_cut else 0
    if before >= MOST_CONTINUATIONS:
        doubts.append(f"its turn was continued {before} times, and each time it went down again")
    if job.earlier and job.earlier.doubt and awaits_person(job.ended, job.earlier):
        doubts.append(job.earlier.doubt)  # its launch is that of the agent that we reopened
    remarks = [f"without the masked values of {', '.join(command.left_out)}"] if command.left_out else []
    if launches.was_updated(job.launch):
        remarks.append("on a new version of its program")
    return job.restore._replace(
        command=command.reopening.shown,
        turn_cut=turn_cut,
        continued_before=before,
        permissions=mode.permissions,
        grants=mode.grants,
        model=mode.model,
        doubt="; ".join(dict.fromkeys(doubts)),
        remark=", ".join(remarks),
    )


def _check_nobody_holds(settings: Settings, job: RestoreJob) -> None:
    def holder() -> str:
        return holders.find_holder(job.ended.agent, job.ended.status.since, job.live, settings)

    if found := poll_until(holder, _HOLDER_PATIENCE, 0.5, done=lambda words: not words):
        raise RestoreRefusedError(found)


def _turn_was_cut(job: RestoreJob) -> bool:
    """Not if the turn runs on in a daemon, or has ended there."""
    agent, status = job.ended.observation
    if not status.turn_cut or holders.turn_runs_on(agent):
        return False
    turn = own_records.last_turn(agent)
    return turn is None or turn.in_turn or turn.since < status.since - _PROMPT_TIME


def _open_pane(job: RestoreJob, handover: Handover) -> tuple[PaneServer, PaneInfo]:
    agent, argv = job.ended.agent, handover.command(job.ended.agent.cwd)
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
    if job.launch.server_confined and not is_its_server:
        raise PaneError("its server ran in a sandbox, and has ended")
    if server is None:
        _start_server(backend.server_command(agent.socket, session, agent.window_name, argv), job.launch)
    elif is_its_server and any(_is_free(pane, job) for pane in backend.list_panes(server)):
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


def _is_free(pane: PaneInfo, job: RestoreJob) -> bool:
    """Whether it is the agent's own pane, and dead or a bare shell that nobody has typed in since."""
    agent, ended_at = job.ended.agent, job.ended.status.since
    if agent.backend != "tmux":  # no other backend can execute a command in a pane that exists
        return False
    if pane.id != agent.pane or pane.dead:
        return pane.id == agent.pane
    first = proc.read(pane.pid)
    if first is None or not foreground.is_prompt(first) or any(proc.children(first.pid)):
        return False
    # Typing is echoed. An end that we did not witness was earlier than its date, so the echo proves nothing.
    if job.secrets is None or pane.output_at > ended_at + _PROMPT_TIME:
        return False
    return abs(tmux_clients.last_typed_at(agent.socket) - ended_at) > _KEY_MARGIN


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

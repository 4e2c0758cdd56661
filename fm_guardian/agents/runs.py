"""Follows headless runs, by their processes and by their transcripts. It starts no process."""

import contextlib
import os
import re
import time
import weakref
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from fm_guardian.agents import command_lines, finding, judge, loops, own_records, run_records, series
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.jobs import Jobs
from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.agents.transcripts import MALFORMED
from fm_guardian.host import clock, proc, terminals
from fm_guardian.host.deadline import read_in
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings

K = TypeVar("K")
V = TypeVar("V")

_QUIET = 5  # seconds without a record, after which a transcript is taken at its word
_HEARD_WITHIN = 1.5  # seconds after a run's end, in which we hear of the transcript that it wrote
CATCH_UP = 3600  # seconds; an older turn is no news, whatever touches its transcript
_REMEMBERED = 512
_ORIGIN_LASTS = 600  # seconds in which a run that nobody saw is taken to come from where the last one did
_TIMED_OUT = 124  # the exit status of `timeout`
_NOT_ITS_OWN_UNIT = re.compile(r"app-|dbus-|run-|fm-panes-|user@")  # a desktop's, or named anew each time


class Written(NamedTuple):
    """A transcript that has changed."""

    harness: str
    config_dir: str
    path: str


class _Exit:
    """The exit status of a process, which the kernel gives only to one who asked while it ran."""

    def __init__(self, pid: int) -> None:
        from fm_guardian.host import kernel

        self._pidfd, self._ask = -1, kernel.pidfd_exit_code
        with contextlib.suppress(OSError):
            self._pidfd = kernel.pidfd_open(pid)
            weakref.finalize(self, os.close, self._pidfd)

    def code(self) -> int | None:
        with contextlib.suppress(OSError, ValueError):  # an older kernel, or it had gone already
            return poll_until(lambda: self._ask(self._pidfd), 0.3, 0.01, done=lambda code: code is not None)
        return None


class _Run:
    def __init__(self, agent: Agent, *, is_owned: bool, is_certain: bool) -> None:
        self.agent, self.is_owned = agent, is_owned
        self.is_certain = is_certain  # else it only has no terminal, and its transcript must show a run
        self.exit: _Exit | None = None
        self.timeout: _Exit | None = None  # of the `timeout` that started it
        self.written_at, self.moved = 0.0, clock.now()
        self.trail = loops.Trail()
        self.gone: clock.Instant | None = None
        self.status = AgentStatus(AgentState.WORKING, source=EvidenceSource.PROCESS, since=agent.started_at)


class Runs:
    """It is for one thread at a time. `known` are stored agents. Transcripts before `since` are no news."""

    def __init__(self, settings: Settings, known: Collection[Observation], since: float = 0) -> None:
        self.settings, self._since = settings, since
        self.failing = {each.agent.fingerprint: each for each in known if each.agent.is_series}
        self.live: dict[str, _Run] = {}  # by the fingerprint of the process
        self.jobs = Jobs(settings, known)
        self.waiting: set[Written] = set()  # each has an open turn, and no process that we know
        self.fleeting_at = 0.0  # the awake time of the last short run whose transcript we never saw grow
        self._judged: dict[str, float] = {}  # when each was last written, by the transcript's name
        self._origins: dict[tuple[str, str], tuple[Agent, bool, float]] = {}  # by program and folder
        self._records: dict[tuple[str, str], series.Record] = {}
        self._succeeded: dict[tuple[str, str], float] = {}

    def meet(self, pids: Iterable[int] | None, others: Collection[Observation]) -> None:
        """Take up the runs and jobs among these processes, or among all. `others` are the other agents."""
        known = {each.agent.fingerprint for each in others}
        if pids is None:
            pids = set(proc.all_pids()) - {each.agent.pid for each in others if not each.status.ended}
        for root in finding.running_programs(pids):
            with contextlib.suppress(OSError):  # it has just ended
                if root.process.fingerprint not in known:
                    self._meet(root, others)

    def look(self, written: Iterable[Written], others: Collection[Observation]) -> list[Observation]:
        """The series and jobs that have changed."""
        if time.time() < self._since:  # the clock was set back
            self._since = time.time() - _QUIET
        for key, run in self.live.items():
            run.gone = run.gone or (clock.now() if proc.has_ended(key) else None)
            if not (run.gone or run.agent.transcript):
                run.agent = run_records.with_run_records(run.agent)
        news, waited, self.waiting = list[Observation](), self.waiting, set()
        taken = {os.path.basename(each.agent.transcript) for each in others if not each.status.ended}
        for each in sorted({*written, *waited}, key=lambda each: each.path):
            with contextlib.suppress(OSError, *MALFORMED):  # it may be half written, and then changes again
                if os.path.basename(each.path) not in taken:
                    news += self._read_unseen(each, others, is_new=each not in waited)
        for key, run in list(self.live.items()):
            if run.gone and not run.written_at and run.gone.wall - run.agent.started_at < _QUIET:
                self.fleeting_at = run.gone.awake
            if run.gone and not run.agent.transcript and clock.now().since(run.gone) < _HEARD_WITHIN:
                continue
            status = self._end_of(self.live.pop(key), run.gone.wall) if run.gone else self._progress_of(run)
            if status and run.is_certain and not (run.is_owned or self._is_overtaken(run.agent, status)):
                news.append(Observation(run.agent, status))
        news = [each for each in series.in_order(news) if self._counts(each)]
        for agent, status in news:
            if status.state is AgentState.IDLE:
                _remember(self._succeeded, (agent.harness, agent.cwd), status.since)
        return [*series.follow(self.failing, news), *self.jobs.look(self.settings)]

    def _counts(self, news: Observation) -> bool:
        key = news.agent.harness, news.agent.cwd
        record, counts = series.weigh(self._records.get(key, series.Record()), news.status)
        _remember(self._records, key, record)
        return counts

    def _meet(self, root: AgentRoot, others: Collection[Observation]) -> None:
        process, rules = root.process, program_of(root.harness).command_line
        is_certain = command_lines.is_run(process, rules)
        if not is_certain and self.jobs.meet(root):
            self.live.pop(process.fingerprint, None)  # it had no terminal and no pid file as it started
            return
        if process.fingerprint in self.live:
            return
        has_records = bool(program_of(root.harness).records)
        if not is_certain and not (has_records and finding.is_agent(process) and not process.tty):
            return
        ending, above = _Exit(process.pid) if self._since else None, list(proc.ancestors(process.parent))
        owners = [each for each in above if harness_of(each)]
        if owners and owners[0] is above[0] and run_records.is_launcher_of(owners[0], process):
            return
        is_in_tmux = any(each.comm == "tmux: server" for each in above)  # whose clients tell who types
        terminal = "" if is_in_tmux else terminals.name_of(process.tty)
        agent = finding.pin(root)._replace(unit=_unit_of(process), run_terminal=terminal)
        if agent.cwd:
            # One that an agent has sent to the background has lost its ancestors.
            is_orphan = not (agent.unit or process.tty) and all(
                each.pid == 1 or each.comm == "systemd" for each in above
            )
            is_owned = bool(owners) or (
                is_orphan and any(_may_have_started(each, agent.cwd) for each in others)
            )
            run = self.live[agent.fingerprint] = _Run(agent, is_owned=is_owned, is_certain=is_certain)
            run.exit = ending
            run.timeout = _Exit(process.parent) if ending and above and above[0].comm == "timeout" else None
            if is_certain:
                _remember(self._origins, (agent.harness, agent.cwd), (agent, run.is_owned, time.time()))

    def _read_unseen(
        self, written: Written, others: Collection[Observation], *, is_new: bool
    ) -> Iterator[Observation]:
        """The end of a run of which we have only the transcript. A run that we follow takes it instead."""
        harness, config_dir, path = written
        name, now = os.path.basename(path), time.time()
        if self._is_followed(name):
            return
        found = read_in(config_dir, lambda: run_records.read_run(harness, path))
        if found is None or found.turn.since <= max(self._since, now - CATCH_UP, self._judged.get(name, 0)):
            return
        cwd, turn, may_be_a_persons = found
        if turn.in_turn and is_new:  # its process may have become a run long after it started
            self.meet(None, others)
        for run in self.live.values():
            agent = run.agent = run.agent if run.agent.transcript else run_records.with_run_records(run.agent)
            is_in_its_time = agent.started_at <= turn.since <= (run.gone.wall if run.gone else now + 1)
            may_be_its = (agent.harness, agent.cwd) == (harness, cwd) and is_in_its_time
            if (agent.conversation in name) if agent.conversation else (may_be_its and not agent.transcript):
                run.agent = agent._replace(transcript=path)
                break
        if may_be_a_persons or self._is_followed(name):
            return
        if turn.in_turn and now - read_in(config_dir, lambda: os.stat(path).st_mtime) < _QUIET:
            self.waiting.add(written)
            return
        _remember(self._judged, name, turn.since)
        agent = Agent("", 0, harness, turn.since, cwd=cwd, config_dir=config_dir, transcript=path)
        last, is_owned, seen_at = self._origins.get((harness, cwd), (agent, False, 0))
        if now - seen_at < _ORIGIN_LASTS:
            agent = agent._replace(unit=last.unit, run_terminal=last.run_terminal)
        else:
            is_owned = any(_may_have_started(each, cwd) for each in others)
        if not (is_owned or self._is_overtaken(agent, turn)):
            was_killed = turn.in_turn and run_records.was_run_killed(agent)
            yield Observation(agent, series.verdict(turn, None, turn.since, left_pid_file=was_killed))

    def _is_overtaken(self, run: Agent, news: AgentStatus) -> bool:
        """Whether a later run went the other way, while we waited to be sure of this one or read it again."""
        key = run.harness, run.cwd
        later_at = self._succeeded.get(key, 0)
        if news.state is AgentState.IDLE:
            failures = (
                status for agent, status in self.failing.values() if (agent.harness, agent.cwd) == key
            )
            later_at = max((each.progress_at for each in failures), default=0)
        return max(news.since, news.progress_at) < later_at <= time.time()

    def _is_followed(self, name: str) -> bool:
        return any(os.path.basename(each.agent.transcript) == name for each in self.live.values())

    def _end_of(self, run: _Run, now: float) -> AgentStatus:
        turn, code = self._turn_of(run), run.exit.code() if run.exit else None
        _remember(self._judged, os.path.basename(run.agent.transcript), turn.since if turn else 0)
        was_killed = code is None and run_records.was_run_killed(run.agent)
        status = series.verdict(turn, code, now, left_pid_file=was_killed)
        if status.state is not AgentState.IDLE and run.timeout and run.timeout.code() == _TIMED_OUT:
            return _hung(now, now)._replace(source=EvidenceSource.PROCESS, remark="`timeout` ended it")
        return status._replace(progress_at=now)

    def _progress_of(self, run: _Run) -> AgentStatus | None:
        """News of a run that lasts: it hangs or loops, it moves again, or it stays after its turn."""
        now, before = clock.now(), run.status
        if written_at := run_records.run_written_at(run.agent):
            if written_at != run.written_at:
                run.written_at, run.moved = written_at, now.at_wall(max(written_at, run.agent.started_at))
                run.status = AgentStatus(
                    AgentState.WORKING, source=EvidenceSource.PROCESS, since=before.since
                )
                if self._since and not run.is_owned:  # a glance reads no calls
                    run.trail = own_records.follow_calls(run.agent, run.trail)
                if run.trail.streak.is_loop_since(run.agent.started_at):
                    run.status = judge.looping(run.trail.streak)
            quiet = now.since(run.moved)
            if run.status.source is EvidenceSource.PROCESS and (quiet > _QUIET or not run.is_certain):
                turn = self._turn_of(run)
                run.status = turn or run.status._replace(source=EvidenceSource.TRANSCRIPT)
            if run.status.in_turn and quiet > self.settings.busy_max:
                run.status = _hung(now.wall_of(run.moved), now.wall)
        return run.status._replace(progress_at=now.wall) if run.status.state is not before.state else None

    def _turn_of(self, run: _Run) -> AgentStatus | None:
        """Not one from before its start, in a conversation that it has resumed."""
        agent = run.agent
        if not agent.transcript and not program_of(agent.harness).runs:
            agent = run.agent = run_records.with_run_records(agent)
        turn = own_records.last_turn(agent)
        run.is_certain |= turn is not None and not program_of(agent.harness).runs
        with contextlib.suppress(OSError, *MALFORMED):
            if found := read_in(
                agent.config_dir, lambda: run_records.read_run(agent.harness, agent.transcript)
            ):
                run.is_certain, turn = True, found.turn if found.turn.state is AgentState.QUIT else turn
        return turn if turn and turn.since >= agent.started_at - 1 else None


def glance(
    settings: Settings, known: Collection[Observation], others: Collection[Observation]
) -> list[Observation]:
    """The jobs, and one agent for each series that has a run now and no stored failure."""
    runs = Runs(settings, known)
    runs.meet(None, others)
    found = {each.agent.fingerprint: each for each in runs.look((), others)}
    for run in runs.live.values():
        agent = series.series_of(run.agent, (each.agent for each in runs.failing.values()))
        if run.is_certain and not run.is_owned and agent.fingerprint not in runs.failing:
            state = AgentState.WORKING if run.status.in_turn else AgentState.IDLE
            source = EvidenceSource.TRANSCRIPT if run.written_at else EvidenceSource.PROCESS
            status = AgentStatus(state, source=source, since=run.agent.started_at)
            found.setdefault(agent.fingerprint, Observation(agent, status))
    return list(found.values())


def _hung(since: float, now: float) -> AgentStatus:
    source = EvidenceSource.TRANSCRIPT
    return AgentStatus(AgentState.STALLED, StateCause.NO_PROGRESS, source, since, progress_at=now)


def _may_have_started(other: Observation, cwd: str) -> bool:
    agent, status = other
    is_within = f"{cwd}/".startswith(f"{agent.cwd}/")
    return is_within and status.state is AgentState.WORKING and not status.ended


def _unit_of(process: proc.Process) -> str:
    """Its service, unless that only holds a terminal, or a daemon such as cron that runs many things."""
    unit = proc.unit_of(process.pid)
    is_its_own = unit.endswith(".service") and not (process.tty or _NOT_ITS_OWN_UNIT.match(unit))
    return unit if is_its_own and "INVOCATION_ID" in proc.environ(process.pid) else ""


def _remember(latest: dict[K, V], key: K, value: V) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > _REMEMBERED:
        del latest[next(iter(latest))]

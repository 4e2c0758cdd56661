"""The jobs that an agent's own daemon runs, as for `claude --bg`. Each is one agent, whatever its process."""

import contextlib
import time
from collections.abc import Collection

from fm_guardian.agents import finding, own_records, run_records
from fm_guardian.agents.agent import JOB, Observation
from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.messages import quoted
from fm_guardian.agents.reader import AgentReader, AgentSighting
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.agents.transcripts import MALFORMED
from fm_guardian.host import proc
from fm_guardian.host.deadline import read_in
from fm_guardian.host.files import short_hash
from fm_guardian.settings import Settings

_RESTARTED_WITHIN = 45  # seconds in which its daemon starts a killed job again


class Jobs:
    """It is for one thread at a time."""

    def __init__(self, settings: Settings, known: Collection[Observation]) -> None:
        self._reader = AgentReader(settings)
        self.live = {
            each.agent.fingerprint: each for each in known if each.agent.is_job and not each.status.ended
        }
        self._roots: dict[str, tuple[AgentRoot, str]] = {}  # each with the job's id; all are by fingerprint
        self._reported: dict[str, Observation] = {}
        self._gone_at: dict[str, float] = {}

    def meet(self, root: AgentRoot) -> bool:
        """Take it up if it is a job. A spare process has no pid file, and so is none."""
        rules = program_of(root.harness).runs
        own = run_records.pid_file_of(finding.pin(root), root.process) if rules and rules.jobs else None
        if not (own and own[1].job):
            return False
        key = f"{JOB}{root.harness}:{own[1].job}"
        self._roots[key] = root, own[1].job
        if (last := self.live.get(key)) and last.agent.pid == root.process.pid:
            same = last._replace(agent=last.agent._replace(fingerprint=root.process.fingerprint))
            self._reader.known.setdefault(root.process.fingerprint, same)
        return True

    def look(self, settings: Settings) -> list[Observation]:
        """Those that have changed."""
        self._reader.settings, changed = settings, []
        for key in {*self.live, *self._roots}:
            seen = self._read(key) or self._end_of(key)
            if seen and seen != self._reported.get(key):
                changed.append(seen)
                self.live[key] = self._reported[key] = seen
            if seen and seen.status.ended:
                del self.live[key], self._reported[key]
        return changed

    def _read(self, key: str) -> Observation | None:
        if key not in self._roots:
            return None
        root, job = self._roots[key]
        rules = program_of(root.harness).runs
        if proc.has_ended(root.process.fingerprint) or not (rules and (jobs := rules.jobs)):
            del self._roots[key]
            self._reader.forget(root.process.fingerprint)
            return None
        self._gone_at.pop(key, None)
        ((agent, status),) = self._reader.observe([AgentSighting(root)])
        with contextlib.suppress(OSError, *MALFORMED):
            needs = read_in(agent.config_dir, lambda: jobs.needs(agent.config_dir, job))
            if needs is not None and status.state in (AgentState.IDLE, AgentState.UNKNOWN):
                stop_id = short_hash(f"blocked {status.stop_id}")
                status = status._replace(state=AgentState.ASKING, cause=StateCause.QUESTION, stop_id=stop_id)
            if needs and status.state is AgentState.ASKING:
                status = status._replace(quote=quoted(needs))
        reach = jobs.attach(agent.config_dir, job)
        return Observation(agent._replace(fingerprint=key, where="as a background job", reach=reach), status)

    def _end_of(self, key: str) -> Observation | None:
        """One that was killed is `unknown` for as long as its daemon may start it again."""
        if key not in self.live:
            return None
        agent, last = self.live[key]
        status = AgentStatus(AgentState.QUIT, source=EvidenceSource.PROCESS, since=time.time(), ended=True)
        if key in self._gone_at or (
            last.state is not AgentState.IDLE and own_records.pid_file_remains(agent)
        ):
            if time.monotonic() - self._gone_at.setdefault(key, time.monotonic()) < _RESTARTED_WITHIN:
                waits = AgentStatus(AgentState.UNKNOWN, since=status.since, remark="its process was killed")
                return Observation(agent, last if last.state is AgentState.UNKNOWN else waits)
            status = status._replace(state=AgentState.CRASHED, cause=StateCause.KILLED, stop_id="ended")
        self._gone_at.pop(key, None)
        return Observation(agent, status)

"""Reading the files of a headless run or a job. Each read has a deadline, except in `read_run`."""

import contextlib
import glob
import os
from typing import NamedTuple

from fm_guardian.agents import command_lines, own_records, transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.program import PidFile
from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.agents.states import AgentState, AgentStatus
from fm_guardian.agents.transcripts import MALFORMED
from fm_guardian.host import files, proc
from fm_guardian.host.deadline import read_in


class RunTranscript(NamedTuple):
    cwd: str
    turn: AgentStatus  # `quit` if it was interrupted
    may_be_a_persons: bool


def read_run(harness: str, path: str) -> RunTranscript | None:
    """None unless a run wrote its last turn. Raises OSError, or any of MALFORMED."""
    program = program_of(harness)
    if not (program.runs and program.records and (found := program.runs.read(path))):
        return None
    if not (os.path.isabs(found.cwd) and found.cwd.isprintable()):
        return None
    turn = own_records.read_transcript(path, program.records, "")
    if turn and found.was_interrupted:
        turn = turn._replace(state=AgentState.QUIT)
    return RunTranscript(found.cwd, turn, found.may_be_a_persons) if turn else None


def is_launcher_of(parent: proc.Process, run: proc.Process) -> bool:
    """Whether the two are one run: a script that has passed its arguments on to the program."""
    passes_on = parent.argv[-1:] == run.argv[-1:] and command_lines.is_interpreted(parent)
    return passes_on and harness_of(parent) == harness_of(run)


def pid_file_of(agent: Agent, process: proc.Process) -> tuple[str, PidFile] | None:
    """None also for one that an earlier holder of its pid has left."""
    rules = program_of(agent.harness).records
    with contextlib.suppress(OSError, *MALFORMED):
        if rules and rules.read_pid_file:
            path = f"{agent.config_dir}/{rules.pid_files}/{proc.inner_pid(process.pid)}.json"
            found = read_in(agent.config_dir, lambda: own_records.read_pid_file(path, rules))
            return (path, found) if found and found.start_ticks == process.start_ticks else None
    return None


def with_run_records(agent: Agent) -> Agent:
    """The run with its transcript, by the proofs that any agent has, or as the only one begun with it."""
    program = program_of(agent.harness)
    if not (rules := program.records):
        return agent
    with contextlib.suppress(OSError, *MALFORMED):
        if program.runs is None:
            alone = own_records.Neighbours(tuple, frozenset, tuple)
            if path := own_records.read(agent, None, None, alone, pane_changed=True).transcript:
                return agent._replace(transcript=path)
        if program.runs is None and (conversations := rules.conversations):
            since = agent.started_at - 1
            recent = read_in(agent.config_dir, lambda: conversations(agent.config_dir, agent.cwd, since))
            begun = [each.path for each in recent if each.created >= since]
            return agent._replace(transcript=begun[0]) if len(begun) == 1 else agent
        for process in _family(agent):
            if (own := pid_file_of(agent, process)) and rules.transcripts:
                path = f"{rules.transcripts(agent.config_dir, own[1].cwd)}/{own[1].conversation}.jsonl"
                return agent._replace(pid_file=own[0], conversation=own[1].conversation, transcript=path)
        return agent._replace(transcript=min(_held(agent), default=""))
    return agent


def run_written_at(agent: Agent) -> float:
    """When it or a subagent last wrote a transcript. 0 if it has none."""

    def work() -> float:
        subagents = transcripts.written_since(f"{agent.transcript.removesuffix('.jsonl')}/subagents", 0)
        return max(files.mtime(path) or 0 for path in (agent.transcript, *subagents, *_held(agent)))

    with contextlib.suppress(OSError):
        return read_in(agent.config_dir, work) if agent.transcript else 0
    return 0


def was_run_killed(agent: Agent) -> bool:
    """For one that has left its turn open, with no known exit status. Asked to end, it removes its pid file.

    A folder that we do not have is that of a container or another machine, where it may still run.
    """
    rules = program_of(agent.harness).records

    def work() -> bool:
        if rules is None or not os.path.isdir(agent.cwd):
            return False
        for path in glob.iglob(f"{glob.escape(agent.config_dir)}/{rules.pid_files}/[0-9]*.json"):
            with contextlib.suppress(OSError, *MALFORMED):
                if (left := own_records.read_pid_file(path, rules)) and left.conversation in agent.transcript:
                    return True
        return not rules.pid_files

    with contextlib.suppress(OSError):
        return read_in(agent.config_dir, work)
    return False


def _family(agent: Agent) -> list[proc.Process]:
    found = list(filter(None, [proc.find(agent.fingerprint)]))
    for parent in found:
        children = map(proc.read, proc.children(parent.pid)) if command_lines.is_interpreted(parent) else ()
        found += [each for each in children if each and is_launcher_of(parent, each)]
    return found


def _held(agent: Agent) -> list[str]:
    """The transcripts that it has open, if its program keeps no pid file."""
    program = program_of(agent.harness)
    if not (program.runs and program.records) or program.records.pid_files:
        return []
    paths = (path for each in _family(agent) for path in proc.open_files(each.pid))
    return [path for path in paths if path.endswith(".jsonl") and f"/{program.runs.folder}/" in path]

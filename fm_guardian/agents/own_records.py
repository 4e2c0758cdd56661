"""Reading one agent's own files. Whatever is wrong with them affects that agent alone."""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fm_guardian.agents import command_lines, loops, transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.conversations import CLOCK_SLACK, ConversationClues, prove
from fm_guardian.agents.judge import RecordEvidence
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.program import Claim, PidFile, RecordRules
from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.agents.states import AgentStatus, EvidenceSource
from fm_guardian.agents.transcripts import MALFORMED, Conversation, UnknownRecordError
from fm_guardian.errors import cause_of
from fm_guardian.host import files, proc, terminals
from fm_guardian.host.deadline import read_in
from fm_guardian.host.text import printable

T = TypeVar("T")

_LAUNCHER_DEPTH = 3  # an agent's records belong to its root process, or to a copy of it this far below


class FileSignature(NamedTuple):
    path: str
    inode: int
    size: int
    written_ns: int


class RecordReading(NamedTuple):
    """One agent's records, with what is needed to tell that they have not changed."""

    evidence: RecordEvidence = RecordEvidence()
    conversation: str = ""
    transcript: str = ""
    pid_file: str = ""
    signatures: tuple[FileSignature | None, ...] = ()
    claim: Claim | None = None


class Neighbours(NamedTuple):
    """What is known of the other agents. The functions are called only when a proof needs them."""

    rival_starts: Callable[[], tuple[float, ...]]
    taken: Callable[[], frozenset[str]]
    rivals_typed_at: Callable[[], tuple[float, ...]]


def read(
    agent: Agent,
    title: str | None,
    before: RecordReading | None,
    neighbours: Neighbours,
    *,
    pane_changed: bool,
) -> RecordReading:
    """Read its records, unless they and its pane are unchanged. `title` is None if that could not be read."""
    rules = program_of(agent.harness).records
    if rules is None or not agent.config_dir:
        evidence = logged_turn(agent) if agent.log else RecordEvidence()
        return RecordReading(evidence, agent.conversation)

    def work() -> RecordReading:
        signatures = (file_signature(agent.pid_file), file_signature(agent.transcript))
        claim = _claim(agent, rules)
        is_proven = claim or (rules.read_pid_file and signatures[0])
        is_same = before and (before.signatures, before.claim) == (signatures, claim)
        if before and is_same and (is_proven or not pane_changed):
            return before
        return _read(agent, rules, title, neighbours, claim)

    try:
        return read_in(agent.config_dir, work, agent.fingerprint)
    except (OSError, *MALFORMED) as error:
        evidence = RecordEvidence(problem=_problem(agent.config_dir, error))
        return RecordReading(evidence, agent.conversation, agent.transcript, agent.pid_file)


def pid_file_remains(agent: Agent) -> bool | None:
    """Whether an agent that has ended left its pid file. None if it had none, or we could not look."""
    rules = program_of(agent.harness).records
    if rules is None or rules.status_file or not agent.pid_file or agent.pid_file.startswith("/proc/"):
        return None

    def work() -> bool | None:
        if not os.path.isdir(os.path.dirname(agent.pid_file)):
            return None
        if rules.claim:
            return os.path.exists(agent.pid_file)
        found = read_pid_file(agent.pid_file, rules)
        if found is None:
            return False
        same_process = agent.fingerprint.endswith(f":{found.start_ticks}")
        return True if same_process or found.conversation == agent.conversation else None

    try:
        return read_in(agent.config_dir, work, agent.fingerprint)
    except (OSError, *MALFORMED):
        return None


def last_turn(agent: Agent) -> AgentStatus | None:
    """What the transcript of an agent that has ended says of its last turn."""
    rules = program_of(agent.harness).records
    if rules is None or not agent.transcript:
        return None
    with contextlib.suppress(OSError, *MALFORMED):
        return read_in(
            agent.config_dir, lambda: read_transcript(agent.transcript, rules, agent.zone), agent.fingerprint
        )
    return None


def recorded_mode(agent: Agent, path: str) -> Mode:
    """What a transcript says of the agent's mode. Raises UnknownRecordError, or OSError."""
    program = program_of(agent.harness)

    def work() -> Mode:
        if not (program.records and program.resume and os.path.exists(path)):
            return Mode()
        try:
            # This raises if a record is damaged, since that may be the one that changed the mode.
            read_transcript(path, program.records, agent.zone)
            read = program.resume.modes.in_transcript
            return read(path, agent.started_at) if read else Mode()
        except MALFORMED as error:
            raise UnknownRecordError(_what_is_wrong(error)) from None

    return read_in(agent.config_dir, work, agent.fingerprint)


def first_prompt(agent: Agent) -> str | None:
    """The prompt on its command line, by its transcript: empty if it had none, None if that cannot tell."""
    rules = program_of(agent.harness).resume
    with contextlib.suppress(OSError, *MALFORMED):
        if rules and (read := rules.first_prompt):
            return read_in(agent.config_dir, lambda: read(agent.transcript, agent.started_at))
    return None


def logged_conversation(agent: Agent) -> Conversation | None:
    """The conversation that its log last named. Raises OSError or ValueError."""
    return _from_log(agent, program_of(agent.harness).logged_conversation)


def _from_log(agent: Agent, read: Callable[[int], T | None] | None) -> T | None:
    def work() -> T | None:
        return next(filter(None, (read(each.pid) for each in _own_processes(agent))), None) if read else None

    return read_in(agent.cwd, work, agent.fingerprint)


def logged_turn(agent: Agent) -> RecordEvidence:
    """What the log of a program with no records says of its last turn."""
    try:
        turn = _from_log(agent, program_of(agent.harness).logged_turn)
    except (OSError, *MALFORMED) as error:
        return RecordEvidence(problem=_problem("its log", error))
    if turn is None:
        return RecordEvidence()
    turn = turn._replace(source=EvidenceSource.TRANSCRIPT)
    return RecordEvidence(transcript=turn, written_at=turn.since, progress=str(turn.since))


def follow_calls(agent: Agent, trail: loops.Trail) -> loops.Trail:
    """Read its calls since the last look. If they cannot be read, the trail stays as it is."""
    program = program_of(agent.harness)

    def work() -> loops.Trail:
        if program.records and program.records.steps and agent.transcript:
            return loops.follow(agent.transcript, program.records.steps, trail)
        if program.logged_calls and agent.conversation:
            return program.logged_calls(open_files(agent), agent.conversation, agent.logged_at, trail)
        return loops.Trail()

    try:
        return read_in(agent.config_dir or agent.cwd, work, agent.fingerprint)
    except FileNotFoundError:
        return loops.Trail()
    except (OSError, *MALFORMED):
        return trail


def watch_paths(agent: Agent) -> list[str]:
    """The folders in which a change may mean a new state for the agent. Some may not exist yet."""
    rules = program_of(agent.harness).records
    if rules is None or not agent.config_dir:
        return [os.path.dirname(agent.log)] if agent.log else []
    folders = [os.path.dirname(agent.transcript)] if agent.transcript else []
    folders += [os.path.join(agent.config_dir, each) for each in (rules.pid_files, rules.claims) if each]
    if rules.transcripts and (agent.terminal or not agent.transcript):
        folders.append(rules.transcripts(agent.config_dir, agent.cwd))
    return folders


def open_files(agent: Agent) -> set[str]:
    """Those of its own processes, and not of its tools or of a daemon. Raises OSError."""
    return {path for process in _own_processes(agent) for path in proc.open_files(process.pid)}


def subagents_folder(agent: Agent) -> str:
    rules = program_of(agent.harness).records
    place = rules.subagents if rules and agent.transcript else ""
    return place.format(folder=os.path.dirname(agent.transcript), conversation=agent.conversation)


def _claim(agent: Agent, rules: RecordRules) -> Claim | None:
    for process in _own_processes(agent) if rules.claim else ():
        with contextlib.suppress(PermissionError, FileNotFoundError, ProcessLookupError):  # hidden, or ended
            if rules.claim and (claim := rules.claim(agent.config_dir, process.pid)):
                return claim
    return None


def _read(
    agent: Agent, rules: RecordRules, title: str | None, neighbours: Neighbours, claim: Claim | None
) -> RecordReading:
    folder = agent.config_dir
    if not os.path.isdir(folder):  # a sandbox may have a file system of its own
        folder = f"/proc/{agent.pid}/root{folder}"
    processes = _own_processes(agent)
    pid_file, pid_signature, live, problem = "", None, None, ""
    for process in processes if rules.read_pid_file else ():
        path = f"{folder}/{rules.pid_files}/{proc.inner_pid(process.pid)}.json"
        try:
            signature, found = file_signature(path), read_pid_file(path, rules)
        except (OSError, *MALFORMED) as error:
            problem = _problem(path, error)
            continue
        if found and found.start_ticks == process.start_ticks:  # else it is of an earlier holder of the pid
            pid_file, pid_signature, live, problem = path, signature, found, ""
    if live and rules.transcript_of:
        proven = Conversation(live.conversation, rules.transcript_of(folder, live.cwd, live.conversation))
    elif claim:
        proven = claim.conversation
    elif (agent.pid_file and not rules.status_file) or (
        agent.conversation and ((title is None and not agent.terminal) or not processes)
    ):
        # Keep the known conversation: its proof is out of sight, as when the agent is exiting.
        proven = Conversation(agent.conversation, agent.transcript)
    else:
        proven = _prove(agent, rules, folder, processes, title, neighbours) or Conversation("", "")

    if rules.status_file:
        pid_file = rules.status_file(proven.path) if proven.path else ""
    else:
        pid_file = claim.lock if claim else pid_file or agent.pid_file
    if not rules.read_pid_file:
        pid_signature = file_signature(pid_file)
    signature = file_signature(proven.path)
    evidence = RecordEvidence(live.status if live else None, problem=problem)
    if signature:
        written_at, progress = signature.written_ns / 1e9, f"{signature.inode}-{signature.size}"
        evidence = evidence._replace(written_at=written_at, progress=progress)
        try:
            evidence = evidence._replace(transcript=read_transcript(proven.path, rules, agent.zone))
        except (OSError, *MALFORMED) as error:
            evidence = evidence._replace(problem=_problem(proven.path, error))
    if agent.pane and evidence.transcript and evidence.transcript.remark == transcripts.MAY_HAVE_ENDED:
        evidence = evidence._replace(transcript=None)
    if problem:
        evidence = RecordEvidence(problem=problem)
    signatures = () if problem else (pid_signature, signature)
    return RecordReading(evidence, proven.id, proven.path, pid_file, signatures, claim)


def _prove(
    agent: Agent,
    rules: RecordRules,
    folder: str,
    processes: list[proc.Process],
    title: str | None,
    neighbours: Neighbours,
) -> Conversation | None:
    if not processes:
        return None
    candidates = []
    if rules.conversations:
        candidates = rules.conversations(folder, agent.cwd, agent.started_at - CLOCK_SLACK)
    if agent.terminal:
        candidates = [each._replace(prompted_at=_last_prompt_at(each.path, rules)) for each in candidates]
    presumed = None
    command_line = program_of(agent.harness).command_line
    if named := agent.conversation or command_lines.conversation_in(processes[0], command_line):
        presumed = next((each for each in candidates if each.id == named), None)
        if presumed is None:
            path = rules.transcript_of(folder, agent.cwd, named) if rules.transcript_of else ""
            presumed = Conversation(named, path)
    if not candidates:
        return presumed
    held: set[str] = set()
    for process in processes:
        with contextlib.suppress(OSError):  # it forbids the look, or has just ended
            held.update(proc.open_files(process.pid))
    clues = ConversationClues(
        started_at=agent.started_at,
        open_files=frozenset(each.path for each in candidates if os.path.realpath(each.path) in held),
        presumed=presumed,
        title_name=rules.name_in_title(title or "", agent.cwd) if rules.name_in_title else None,
        rivals=neighbours.rival_starts(),
        taken=neighbours.taken(),
        typed_at=terminals.activity_of(agent.pid).typed_at if agent.terminal else 0,
        rivals_typed_at=neighbours.rivals_typed_at() if agent.terminal else (),
    )
    return prove(clues, candidates)


def _last_prompt_at(path: str, rules: RecordRules) -> float:
    with contextlib.suppress(OSError, *MALFORMED):  # it may be another agent's
        if rules.is_prompt:
            return transcripts.timestamp(next(filter(rules.is_prompt, rules.load(path)), {}))
    return 0


def _own_processes(agent: Agent) -> list[proc.Process]:
    """The root, and the same program under it if the root is a launcher. Helpers are left out."""
    rules = program_of(agent.harness).command_line

    def is_other(child: proc.Process) -> bool:
        is_same_run = agent.unit is not None and command_lines.is_run(child, rules)
        return command_lines.is_helper(child, rules) and not is_same_run

    root = proc.read(agent.pid)
    level = found = [root] if root else []
    for _ in range(_LAUNCHER_DEPTH):
        # The children of the agent's own binary are its tools.
        launchers = [each for each in level if _is_launcher(each, agent.harness)]
        children = [proc.read(pid) for each in launchers for pid in proc.children(each.pid)]
        level = [each for each in children if each and not is_other(each)]
        found = [*found, *(each for each in level if harness_of(each) == agent.harness)]
    return found


def _is_launcher(process: proc.Process, harness: str) -> bool:
    """A script, or a program that is not the agent's own binary."""
    return harness_of(process) != harness or command_lines.is_interpreted(process)


def read_pid_file(path: str, rules: RecordRules) -> PidFile | None:
    data = files.read_bytes(path)
    if data is None or rules.read_pid_file is None:
        return None
    found = rules.read_pid_file(transcripts.parse(data))
    if not command_lines.CONVERSATION_ID.fullmatch(found.conversation):
        raise UnknownRecordError("it names no conversation")
    return found._replace(status=found.status and found.status._replace(source=EvidenceSource.PID_FILE))


def read_transcript(path: str, rules: RecordRules, zone: str) -> AgentStatus | None:
    status = rules.read_transcript(rules.load(path), zone)
    return status and status._replace(source=EvidenceSource.TRANSCRIPT)


def file_signature(path: str) -> FileSignature | None:
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileSignature(path, info.st_ino, info.st_size, info.st_mtime_ns)


def _problem(path: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return printable(cause_of(error) if error.filename else f"{path}: {error.strerror or error}")
    return printable(f"{path}: {_what_is_wrong(error)}")


def _what_is_wrong(error: Exception) -> str:
    return str(error) if isinstance(error, UnknownRecordError) else "a record is not in a form that we know"

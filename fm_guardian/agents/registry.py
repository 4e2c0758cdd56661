"""The known agent programs, and which of them a process is."""

import contextlib
import functools
import importlib
import os
import re
from collections.abc import Iterable, Iterator

from fm_guardian.agents import program_files, programs
from fm_guardian.agents.command_lines import INTERPRETER, SHELL, script_at
from fm_guardian.agents.program import AgentProgram, NameProof
from fm_guardian.host import proc
from fm_guardian.host.proc import Process
from fm_guardian.panes import profiles
from fm_guardian.panes.profiles import Profile

NO_AGENT = "none"  # in place of a harness name, when no agent is in the foreground
_COMM_LENGTH = 15  # the kernel cuts a process's name here
# What packaging adds to a name: `.claude-wrapped` (Nix), `claude.exe`, `codex-x86_64-un` (a release file).
_PACKAGING = re.compile(
    r"^\.+|(\.(exe|[cm]?js|sh|bin|real)|-raw|-(un)?wrap\w*|-(x86|aarch|linux-[xa]|v?\d).*)+$"
)


def _load() -> Iterator[AgentProgram]:
    for name in sorted(os.listdir(programs.__path__[0])):
        if re.fullmatch(r"[a-z]\w*\.py", name):
            module = importlib.import_module(f"{programs.__name__}.{name.removesuffix('.py')}")
            yield from getattr(module, "PROGRAMS", None) or [module.PROGRAM]


_LOADED = sorted(_load(), key=lambda program: program.name)
_GENERIC_PROFILE = profiles.combine([program.profile for program in _LOADED])
PROGRAMS = {
    each.name: each._replace(profile=_GENERIC_PROFILE) if each.profile.generic else each for each in _LOADED
}
_MARKS = {mark: program.name for program in _LOADED for mark in program.marks}
_chosen: frozenset[str] = frozenset()


def watch_also(names: Iterable[str]) -> None:
    """From now on the programs of these names are agents too, in this whole process."""
    global _chosen
    _chosen = frozenset(names)


def program_of(harness: str) -> AgentProgram:
    """For a name that we do not know, a program with the defaults and every known screen pattern."""
    return PROGRAMS.get(harness) or AgentProgram(harness, harness, _GENERIC_PROFILE)


def profile_of(harness: str) -> Profile | None:
    return None if harness == NO_AGENT else program_of(harness).profile


def harness_of(process: Process) -> str | None:
    """The agent program that the process runs. Only whole names count, so `ngrok` is not `grok`."""
    executable = proc.executable(process.pid)
    # Without what changes as it runs, so that only an exec or a new title has it worked out again.
    lasting = process._replace(state="", parent=0, group=0, tty=0, foreground_group=0)
    with contextlib.suppress(OSError):  # it has just ended or its files hang, and nothing is remembered
        harness, unproven = _identify(lasting, executable, _chosen)
        if unproven and not any(re.search(unproven.holds, path) for path in proc.open_files(process.pid)):
            return None
        return harness
    return None


def worth_reading(names: Iterable[tuple[int, str]]) -> list[int]:
    """Of these pids and names, those that could be agents. A command line is dear to read, and may hang."""
    running = {(pid, proc.executable(pid)): name for pid, name in names}
    likely = {each for each, name in running.items() if _is_likely(name, each[1], _chosen)}
    marked = program_files.marked([each for each in running if each[1] and each not in likely], _MARKS)
    return [each[0] for each in running if each in likely or marked.get(each)]


@functools.lru_cache(maxsize=2048)
def _is_likely(comm: str, executable: str, chosen: frozenset[str]) -> bool:
    names = comm, os.path.basename(executable)
    if _named(comm) or _named_in(executable) or any(map(INTERPRETER.fullmatch, names)):
        return True
    return any(name[:_COMM_LENGTH] == comm or name in names or SHELL.fullmatch(names[1]) for name in chosen)


@functools.lru_cache(maxsize=512)
def _identify(
    process: Process, executable: str, chosen: frozenset[str]
) -> tuple[str | None, NameProof | None]:
    """Its harness, and the proof that is still wanted if only a file that it has open can give that."""
    argv = process.argv
    title = argv[0].partition(" ")[0]
    called, script = os.path.basename(title), _script(process)
    if "fm_guardian" in argv or os.path.basename(script) == "fm-guardian":  # our argv may hold any path
        return None, None
    doubted = None
    for program in filter(None, _suspects(process, title, executable, script)):
        if called in program.tool_names:
            return None, None
        if not program.name_proof or program.name in chosen:
            return program.name, None
        doubted = program
    is_binary = executable and not INTERPRETER.fullmatch(os.path.basename(executable))
    if is_binary and not script:
        marks = program_files.marked([(process.pid, executable)], _MARKS)
        if not marks:
            raise TimeoutError
        if harness := marks[process.pid, executable]:
            return None if called in PROGRAMS[harness].tool_names else harness, None
    if not doubted and not chosen:
        return None, None
    path = program_files.real_path(process.pid, script) if script else executable
    if doubted and (proof := doubted.name_proof):
        if proof.path and re.search(proof.path, path):
            return doubted.name, None
        if proof.text and program_files.has_text(path, proof.text):
            return doubted.name, None
        if proof.holds:
            return doubted.name, proof
    whole_comm = process.comm if len(process.comm) < _COMM_LENGTH else ""
    names = [os.path.basename(each) for each in (script, path, argv[0], called, whole_comm)]
    stems = [re.sub(r"\.(py|[cm]?[jt]s|sh)$", "", name) for name in names[:2] if script]
    return next((name for name in names + stems if name in chosen), None), None


def _script(process: Process) -> str:
    """What it runs as an interpreter or a shell. Only that counts: `python tool.py claude` is no agent."""
    argv = process.argv
    name, at = os.path.basename(argv[0]), script_at(argv)
    is_runner = INTERPRETER.fullmatch(name) or SHELL.fullmatch(name) or INTERPRETER.fullmatch(process.comm)
    if not is_runner or at == len(argv):
        return ""
    if argv[at - 1] == "-m":
        return re.sub(r"\.(__)?main(__)?$", "", argv[at])
    return re.sub(r"^npm:(@?[^@]+).*", r"/node_modules/\1/", argv[at])  # as Deno names a package


def _suspects(process: Process, title: str, executable: str, script: str) -> Iterator[AgentProgram | None]:
    """The programs that its names point to, cheapest first."""
    yield _named(process.comm)
    yield _named_in(title)
    yield _named_in(executable)
    if script and not SHELL.fullmatch(os.path.basename(title)):  # a shell's script would start the agent
        yield _named_in(script) or _packaged(script)
        real = program_files.real_path(process.pid, script)
        yield _named_in(real) or _packaged(real)


@functools.lru_cache(maxsize=1024)
def _named(name: str) -> AgentProgram | None:
    bare = _PACKAGING.sub("", name[:100].lower())
    for program in PROGRAMS.values():
        if bare == program.executable or (program.other_names and re.fullmatch(program.other_names, bare)):
            return program
    return None


def _named_in(path: str) -> AgentProgram | None:
    """By its file's name, or as in .../claude/versions/2.1.220 and .../cursor-agent/versions/1/node.

    A user called `pi` has that name in the path of all their programs, so a folder alone is too little.
    """
    versioned = re.search(r"/([^/]+)/versions/[^/]+(/node|/index\.js)?$", path)
    return _named(os.path.basename(path)) or (_named(versioned[1]) if versioned else None)


def _packaged(script: str) -> AgentProgram | None:
    """By the innermost package that holds the script."""
    inner = "/" + script.rpartition("/node_modules/")[2]
    return next((each for each in PROGRAMS.values() if each.package and f"/{each.package}/" in inner), None)

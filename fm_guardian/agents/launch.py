"""The launch record: how an agent was started, read from /proc while it runs."""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.agents import finding, resume, variables
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.command_lines import is_interpreted, script_at
from fm_guardian.agents.program import CommandLine
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.resume import FlagFate, LaunchWord, Option, UnclearLaunchError
from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.host import handover, proc
from fm_guardian.host.proc import Process
from fm_guardian.panes import foreground

# They only find a package's program, and some overwrite their command line. We run that program itself.
_PACKAGE_RUNNER = r"(np[mx]|pnp[mx]|yarn|bunx?|corepack|volta)(-cli|-[\d.]+)?(\.[cm]?js)?"
_PLAIN_OPTION = r"--[a-z-]*(=\d+[a-zA-Z]?)?|-[A-Za-z]{1,3}|\d{1,3}"
_NAMESPACES = ("mnt", "net", "user", "pid", "ipc", "uts")
_RESTRICTIONS = ("Seccomp", "Seccomp_filters", "CapBnd")


class Launch(NamedTuple):
    """It is stored, and so holds no secret and no prompt. The field names are the stored keys."""

    problem: str = ""  # why it cannot be repeated
    head: tuple[LaunchWord, ...] = ()  # up to and with the program; a private word is masked
    flags: tuple[LaunchWord, ...] = ()
    cwd: str = ""
    umask: int = 0o22
    variables: dict[str, str] = {}  # noqa: RUF012
    private_variables: tuple[str, ...] = ()
    executable: str = ""  # the file that its first word stood for
    program: str = ""  # the agent's own binary or script; empty if only its sandbox can see that
    program_version: str = ""  # that file's size and time
    starter: str = ""  # the fingerprint of the `sh -c` around it, which may start it again by itself
    server_confined: bool = False  # its pane's server runs in a sandbox, so no other server will do
    transcript_seen: str = ""  # tells a transcript that is gone from one that was never written
    hashes: dict[str, str] | None = None  # keyed, of the private variables' values; None if none were taken
    forked_from: str | None = None  # the conversation whose history it began with; empty if that is not known
    in_worktree: bool = False  # it moved into a worktree of its own making
    restored: bool = False  # we started it, so its command line has no prompt
    withdrawn: tuple[str, ...] = ()  # the flags of which a grant was taken back in an earlier conversation


class LaunchSecrets(NamedTuple):
    """What is kept only in the memory of the process that read it."""

    words: tuple[str, ...]  # the private ones, in order
    variables: Mapping[str, str]

    def __repr__(self) -> str:
        return "LaunchSecrets(...)"


def read(agent: Agent, root: Process) -> tuple[Launch, LaunchSecrets]:
    """Raises OSError if the agent has ended meanwhile."""
    rules = program_of(agent.harness).resume
    try:
        if rules is None:
            raise UnclearLaunchError(f"we cannot tell with which flags {agent.harness} was started")
        return _read(agent, root, rules)
    except UnclearLaunchError as error:
        return Launch(str(error)), LaunchSecrets((), {})
    except PermissionError:
        return Launch("it does not let its launch be read"), LaunchSecrets((), {})


def version_of(path: str) -> str:
    """Empty if there is no such file."""
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return f"{info.st_size}-{info.st_mtime_ns}"


def is_path(word: str, cwd: str) -> bool:
    return bool(word) and os.path.lexists(os.path.join(cwd, word))


def find_program(word: str, cwd: str, env: Mapping[str, str]) -> str:
    """The file that a shell in `cwd` would run for the word; empty if there is none."""
    if "/" in word:
        return shutil.which(os.path.join(cwd, word)) or ""
    folders = (os.path.join(cwd, folder) for folder in env.get("PATH", os.defpath).split(":"))
    return shutil.which(word, path=":".join(folders)) or ""


def _read(agent: Agent, root: Process, rules: ResumeRules) -> tuple[Launch, LaunchSecrets]:
    line = _line_of_descent(root, agent)
    server, starter, top = line.server, line.starter, line.top
    inner, outer = _confinement(top.pid), _confinement(server.pid)
    if top is not root:  # bwrap gives up new privileges for itself too
        inner = inner._replace(no_new_privileges=outer.no_new_privileges)
    if inner != outer:
        raise UnclearLaunchError("it ran in a sandbox whose command is no longer to be seen")
    own_head, arguments = _split(root)
    cwd, environ = proc.cwd(top.pid), proc.environ(top.pid)
    if environ.get(rules.moving_variable):
        raise UnclearLaunchError(f"with {rules.moving_variable}, we cannot find its history")
    given = resume.parse(arguments, rules.syntax)
    in_worktree = any(each.rule.fate is FlagFate.WORKTREE for each in given)
    moves = in_worktree or any(not each.name for each in resume.kept(given))
    if moves and os.path.isdir(environ.get("PWD", "")):  # its relative paths start from there
        cwd = environ["PWD"]
    flags = resume.words_of(
        resume.kept(resume.parse(arguments, rules.syntax, lambda word: is_path(word, cwd)))
    )
    head = _head_words(own_head, cwd, ends_in_program=True)
    if top is not root:
        head = _wrapper_words(top, own_head[-1], arguments, program_of(agent.harness).executable, cwd)
    environ = variables.inherited(environ)
    public = {name: value for name, value in environ.items() if variables.is_public(name, rules)}
    private = {name: value for name, value in environ.items() if name not in public}
    program, version = _program_file(root, own_head)
    launch = Launch(
        head=tuple(word.masked for word in head),
        flags=tuple(word.masked for word in flags),
        cwd=cwd,
        umask=int(_status(top.pid).get("Umask", "22"), 8),
        variables=public,
        private_variables=tuple(sorted(private)),
        executable=_executable(top.pid),
        program=program,
        program_version=version,
        starter=starter.fingerprint if starter else "",
        server_confined=_is_confined(outer, is_terminal=bool(agent.terminal)),
        forked_from=_forked_from(given, program_of(agent.harness).command_line, rules),
        in_worktree=in_worktree,
        restored=line.restored,
    )
    return launch, LaunchSecrets(tuple(word.text for word in (*head, *flags) if word.private), private)


def _forked_from(given: list[Option], words: CommandLine, rules: ResumeRules) -> str | None:
    """A fork has no transcript of its own until its first prompt."""
    if not any(each.name in words.fork_flags for each in given):
        return None
    named = resume.value_of(given, *set(words.resume_words) - {rules.begin})
    return named if re.fullmatch(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", named) else ""


class LineOfDescent(NamedTuple):
    server: Process
    starter: Process | None
    top: Process  # its outermost wrapper, or the agent itself
    restored: bool


def _line_of_descent(root: Process, agent: Agent) -> LineOfDescent:
    """A wrapper is whatever stands between the agent and a prompt, or its pane's server.

    An outer `sh -c` or `npx` is none: all that it did shows in the folder and variables of what it started.
    """
    server, line = proc.find(agent.server), list(proc.ancestors(root.parent))
    firsts = {each.fingerprint for each in finding.first_processes(server)} if server else {agent.leader}
    length = next((at for at, each in enumerate([root, *line]) if each.fingerprint in firsts), None)
    if length is None:
        raise UnclearLaunchError("the programs that started it could not be traced")
    line = [root, *line[:length]]
    # With no server, its confinement is compared with that of its shell, or else with our own.
    server = server or next(filter(foreground.is_prompt, line), proc.myself())
    below = next((line[:at] for at, each in enumerate(line) if foreground.is_prompt(each)), line)
    outer = []
    while len(below) > 1 and (_runs_a_command(below[-1]) or _runs_a_package(below[-1])):
        outer.append(below.pop())
    ours = [each for each in outer if handover.is_waiting_shell(each.argv)]
    starter = next((each for each in outer if each not in ours), None)
    return LineOfDescent(server, starter, below[-1] if below else root, bool(ours))


def _runs_a_package(process: Process) -> bool:
    """By its title, its own name, or its script's."""
    words = process.argv[0].split(" ")[:1] + (process.argv[1:2] if is_interpreted(process) else [])
    return any(re.fullmatch(_PACKAGE_RUNNER, os.path.basename(word)) for word in words)


def _runs_a_command(process: Process) -> bool:
    options = [word for word in process.argv[1:3] if word.startswith("-")]
    return foreground.is_shell(process) and any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in options)


def _words(process: Process) -> list[str]:
    """With its empty last arguments, which `Process.argv` leaves out."""
    return os.fsdecode(process.cmdline).removesuffix("\0").split("\0")


def _split(root: Process) -> tuple[list[str], list[str]]:
    """The words up to and with the program or its script, and its arguments."""
    words = _words(root)
    if not root.cmdline:
        raise ProcessLookupError
    if words[1:] and not any(words[1:]):  # a new title is padded to the length of the old command line
        raise UnclearLaunchError("it has overwritten its command line")
    end = script_at(words) % len(words) + 1 if is_interpreted(root) else 1
    return words[:end], words[end:]


def _wrapper_words(
    wrapper: Process, program: str, arguments: list[str], executable: str, cwd: str
) -> list[LaunchWord]:
    """The wrapper's command without the agent's arguments. It must be seen to pass its last words on."""
    words = _words(wrapper)
    head = words[: len(words) - len(arguments)]
    last = re.sub(r"(?<=\w)@.*", "", os.path.basename(head[-1])) if len(head) > 1 else ""  # less a version
    names_agent = last in (os.path.basename(program), executable)
    if not head or words[len(head) :] != arguments or not (names_agent or arguments):
        raise UnclearLaunchError(f"it ran under {wrapper.comm}, which cannot be told to resume it")
    return _head_words(head, cwd, ends_in_program=names_agent)


def _head_words(head: list[str], cwd: str, *, ends_in_program: bool) -> list[LaunchWord]:
    """We do not know a wrapper's or an interpreter's options, so any value may be a secret."""

    def is_public(at: int, word: str) -> bool:
        is_program = at == 0 or (ends_in_program and at == len(head) - 1)
        return bool(is_program or is_path(word, cwd) or re.fullmatch(_PLAIN_OPTION, word))

    return [LaunchWord(word, not is_public(at, word)) for at, word in enumerate(head)]


def _executable(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")


def _program_file(root: Process, head: list[str]) -> tuple[str, str]:
    if len(head) > 1:
        path = os.path.join(proc.cwd(root.pid), head[-1])
        version = version_of(path)
    else:
        path, version = _executable(root.pid), version_of(f"/proc/{root.pid}/exe")
    is_shared = os.readlink(f"/proc/{root.pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
    return (path, version) if is_shared or version == version_of(path) != "" else ("", "")


def _status(pid: int) -> dict[str, str]:
    with open(f"/proc/{pid}/status", errors="replace") as file:
        return {name: value.strip() for name, _, value in (row.partition(":") for row in file)}


class Confinement(NamedTuple):
    """What a sandbox changes, even one whose own process has become the agent."""

    places: list[str]
    restrictions: list[str]
    no_new_privileges: bool


def _is_confined(outer: Confinement, *, is_terminal: bool) -> bool:
    """Whether a tmux server that we start would allow more. A terminal's agent always gets another server."""
    own = _confinement(os.getpid())
    is_restricted = outer.restrictions != own.restrictions or outer.no_new_privileges > own.no_new_privileges
    return outer.places != own.places or (is_terminal and is_restricted)


def _confinement(pid: int) -> Confinement:
    places = []
    for name in ("root", *(f"ns/{name}" for name in _NAMESPACES)):
        with contextlib.suppress(FileNotFoundError):  # a kernel without that namespace
            places.append(os.readlink(f"/proc/{pid}/{name}"))
    status = _status(pid)
    restrictions = [status.get(name, "") for name in _RESTRICTIONS]
    return Confinement(places, restrictions, status.get("NoNewPrivs") == "1")

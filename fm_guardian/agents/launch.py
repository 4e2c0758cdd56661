"""The launch record: how an agent was started, read from /proc while it runs."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian.agents import variables
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.command_lines import is_interpreted
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.resume import LaunchWord, ResumeRules, UnclearLaunchError, kept_flags
from fm_guardian.host import handover, proc
from fm_guardian.host.proc import Process
from fm_guardian.panes import foreground

MASK = "***"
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

    def shown(self, opening: Sequence[str]) -> str:
        """The command for a person. `opening` are the words that name the conversation."""
        head, flags = ([word.text for word in part] for part in (self.head, self.flags))
        return shlex.join([*head, *opening, *flags])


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


def find_program(word: str, cwd: str, env: Mapping[str, str]) -> str:
    """The file that a shell in `cwd` would run for the word; empty if there is none."""
    if "/" in word:
        return shutil.which(os.path.join(cwd, word)) or ""
    folders = (os.path.join(cwd, folder) for folder in env.get("PATH", os.defpath).split(":"))
    return shutil.which(word, path=":".join(folders)) or ""


def _read(agent: Agent, root: Process, rules: ResumeRules) -> tuple[Launch, LaunchSecrets]:
    line = _line_of_descent(root, agent.server)
    server, starter, top = line.server, line.starter, line.top
    inner, outer = _confinement(top.pid), _confinement(server.pid)
    if top is not root:  # bwrap gives up new privileges for itself too
        inner = inner._replace(no_new_privileges=outer.no_new_privileges)
    if inner != outer:
        raise UnclearLaunchError("it ran in a sandbox whose command is no longer to be seen")
    own_head, arguments = _split(root)
    flags = kept_flags(arguments, rules)
    cwd, environ = proc.cwd(top.pid), variables.inherited(proc.environ(top.pid))
    head = [LaunchWord(word) for word in own_head]
    if top is not root:
        head = _wrapper_words(top, own_head[-1], arguments, program_of(agent.harness).executable, cwd)
    public = {name: value for name, value in environ.items() if variables.is_public(name, rules)}
    private = {name: value for name, value in environ.items() if name not in public}
    program, version = _program_file(root, own_head)
    launch = Launch(
        head=_masked(head),
        flags=_masked(flags),
        cwd=cwd,
        umask=int(_status(top.pid).get("Umask", "22"), 8),
        variables=public,
        private_variables=tuple(sorted(private)),
        executable=_executable(top.pid),
        program=program,
        program_version=version,
        starter=starter.fingerprint if starter else "",
        server_confined=outer.places != _confinement(os.getpid()).places,
    )
    return launch, LaunchSecrets(tuple(word.text for word in (*head, *flags) if word.private), private)


class LineOfDescent(NamedTuple):
    server: Process
    starter: Process | None
    top: Process  # its outermost wrapper, or the agent itself


def _line_of_descent(root: Process, server: str) -> LineOfDescent:
    """A wrapper is whatever stands between the agent and a prompt, or its pane's server.

    An outer `sh -c` is none: all that it did shows in the folder and variables of what it started.
    """
    line = [root]
    for process in proc.ancestors(root.parent):
        if process.fingerprint == server:
            below = next((line[:at] for at, each in enumerate(line) if foreground.is_prompt(each)), line)
            shells = []
            while len(below) > 1 and _runs_a_command(below[-1]):
                shells.append(below.pop())
            starters = (each for each in shells if not handover.is_waiting_shell(each.argv))
            return LineOfDescent(process, next(starters, None), below[-1] if below else root)
        line.append(process)
    raise UnclearLaunchError("the programs that started it could not be traced")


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
    end = 1
    if is_interpreted(root):
        end += next((at for at, word in enumerate(words[1:], 1) if not word.startswith("-")), 0)
    return words[:end], words[end:]


def _wrapper_words(
    wrapper: Process, program: str, arguments: list[str], executable: str, cwd: str
) -> list[LaunchWord]:
    """The wrapper's command without the agent's arguments. It must be seen to pass its last words on."""
    words = _words(wrapper)
    head = words[: len(words) - len(arguments)]
    names_agent = len(head) > 1 and os.path.basename(head[-1]) in (os.path.basename(program), executable)
    if not head or words[len(head) :] != arguments or not (names_agent or arguments):
        raise UnclearLaunchError(f"it ran under {wrapper.comm}, which cannot be told to resume it")

    def is_public(at: int, word: str) -> bool:  # we do not know its options, so any other may be a secret
        is_path = word and os.path.lexists(os.path.join(cwd, word))
        is_program = at == 0 or (names_agent and at == len(head) - 1)
        return bool(is_program or is_path or re.fullmatch(r"--[a-z-]*|-[A-Za-z]{1,3}|\d{1,3}", word))

    return [LaunchWord(word, not is_public(at, word)) for at, word in enumerate(head)]


def _masked(words: list[LaunchWord]) -> tuple[LaunchWord, ...]:
    def mask(word: LaunchWord) -> LaunchWord:
        flag = re.match(r"--[\w-]+=", word.text)
        return word._replace(text=f"{flag[0] if flag else ''}{MASK}")

    return tuple(mask(word) if word.private else word for word in words)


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


def _confinement(pid: int) -> Confinement:
    places = []
    for name in ("root", *(f"ns/{name}" for name in _NAMESPACES)):
        with contextlib.suppress(FileNotFoundError):  # a kernel without that namespace
            places.append(os.readlink(f"/proc/{pid}/{name}"))
    status = _status(pid)
    restrictions = [status.get(name, "") for name in _RESTRICTIONS]
    return Confinement(places, restrictions, status.get("NoNewPrivs") == "1")

"""The known agent programs, and which of them a process is."""

import functools
import importlib
import os
import re

from fm_guardian.agents import programs
from fm_guardian.agents.program import AgentProgram
from fm_guardian.host.proc import Process
from fm_guardian.panes import profiles
from fm_guardian.panes.profiles import Profile

NO_AGENT = "none"  # in place of a harness name, when no agent is in the foreground
_INTERPRETERS = ("node", "python", "bun", "MainThread", "agent")
# What packaging adds to a name: `.claude-wrapped` (Nix), `claude.exe`, `codex-x86_64-un` (a release file).
_PACKAGING = re.compile(r"^\.|(\.(exe|[cm]?js|py|sh|bin|real)|-(un)?wrap\w*|-(x86|aarch|linux-[xa]|v?\d).*)$")


def _load() -> dict[str, AgentProgram]:
    files = sorted(name for name in os.listdir(programs.__path__[0]) if re.fullmatch(r"[a-z]\w*\.py", name))
    modules = [importlib.import_module(f"{programs.__name__}.{name.removesuffix('.py')}") for name in files]
    return {module.PROGRAM.name: module.PROGRAM for module in modules}


PROGRAMS = _load()
_GENERIC_PROFILE = profiles.combine([program.profile for program in PROGRAMS.values()])


def program_of(harness: str) -> AgentProgram:
    """For a name that we do not know, a program with the defaults and every known screen pattern."""
    return PROGRAMS.get(harness) or AgentProgram(harness, harness, _GENERIC_PROFILE)


def profile_of(harness: str) -> Profile | None:
    return None if harness == NO_AGENT else program_of(harness).profile


def harness_of(process: Process) -> str | None:
    """The agent program that the process runs. Only whole names count, so `ngrok` is not `grok`."""
    if named := _named(process.comm):
        return named
    program, *arguments = process.argv
    interpreted = process.comm.startswith(_INTERPRETERS)
    named = _named_in(program.partition(" ")[0], by_package=interpreted)
    if named or not interpreted:
        return named
    if "fm_guardian" in arguments:  # our own argv may hold any home's path
        return None
    # Only the script counts: `python tool.py --model claude` is no agent.
    script = next((word for word in arguments if not word.startswith("-")), "")
    if os.path.basename(script) == "fm-guardian":
        return None
    return _named_in(script, by_package=True) or _named_in(os.path.realpath(program), by_package=True)


@functools.lru_cache(maxsize=256)
def _named(name: str) -> str | None:
    bare = _PACKAGING.sub("", name.lower())
    for program in PROGRAMS.values():
        if bare == program.executable or (program.other_names and re.fullmatch(program.other_names, bare)):
            return program.name
    return None


def _named_in(path: str, *, by_package: bool) -> str | None:
    *folders, name = path.split("/")
    if named := _named(name):
        return named
    # A user called `pi` has that name in the path of all their programs, so a folder alone is too little.
    for folder, below in zip(folders, [*folders[1:], name], strict=False):
        if below == "versions" and (named := _named(folder)):  # as in .../claude/versions/2.1.220
            return named
        for program in PROGRAMS.values():
            if by_package and folder and folder == program.package:
                return program.name
    return None


def could_be_agent(name: str) -> bool:
    """Whether a process of that name is worth reading. Claude's binary can be named after its version."""
    return _named(name) is not None or name.startswith(_INTERPRETERS) or name[:1].isdigit()

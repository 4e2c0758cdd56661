"""Which agent program a process is."""

import os

from fm_guardian.host.proc import Process

# Known by any part of the process's name. Short names would match too much, so they must be whole.
_PARTIAL = ("claude", "codex", "opencode", "grok", "kimi", "gemini")
_WHOLE = {"pi": "pi", "pi-signed": "pi-signed", "pi-launcher": "pi", "cursor-agent": "cursor"} | {
    name: name for name in (*_PARTIAL, "omp", "agy", "muse", "devin")
}
_PACKAGES = {
    "claude-code": "claude",
    "gemini-cli": "gemini",
    "pi-coding-agent": "pi",
    "opencode-ai": "opencode",
}
_INTERPRETERS = ("node", "python", "bun", "MainThread", "agent")


def harness_of(process: Process) -> str | None:
    comm = process.comm.lower()
    named = _WHOLE.get(comm) or next((name for name in _PARTIAL if name in comm), None)
    if named:
        return named
    program, *arguments = process.argv
    # Claude's installer names the binary after its version: .../claude/versions/2.1.220
    named = _named_in(program.partition(" ")[0], versions_only=not process.comm.startswith(_INTERPRETERS))
    if named or not process.comm.startswith(_INTERPRETERS):
        return named
    if "fm_guardian" in arguments:  # our own argv may hold any home's path
        return None
    # Only the script counts: `python tool.py --model claude` is no agent.
    script = next((word for word in arguments if not word.startswith("-")), "")
    if os.path.basename(script) == "fm-guardian":
        return None
    return _named_in(script) or _named_in(os.path.realpath(program))


def _named_in(path: str, *, versions_only: bool = False) -> str | None:
    *folders, name = path.split("/")
    stem = name.removesuffix(".js").removesuffix(".py")
    if stem in _WHOLE:
        return _WHOLE[stem]
    # A user called `pi` or `claude` has that name in the path of every program they install.
    for folder, below in zip(folders, [*folders[1:], name], strict=False):
        if below == "versions" and folder in _WHOLE:
            return _WHOLE[folder]
        if not versions_only and folder in _PACKAGES:
            return _PACKAGES[folder]
    return None

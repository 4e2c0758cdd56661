"""The variables that this user's login shell sets, and those that direnv adds in a folder."""

import os
import pwd
from collections.abc import Mapping, Sequence

from fm_guardian.errors import GuardianError
from fm_guardian.host.run import run

_TIMEOUT = 15
_MARK = "fm-guardian-variables:"
_PRINT = f"printf {_MARK}; exec env -0"
_GIVEN = ("HOME", "USER", "LOGNAME", "PATH", "LANG", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


class VariablesError(GuardianError):
    """The message quotes nothing that the shell wrote, since that may hold a value."""


def variables(shell: str, inherited: Mapping[str, str] = {}) -> dict[str, str]:
    """As in a new tmux window: an interactive login shell. `shell` may be empty."""
    shell = shell or pwd.getpwuid(os.getuid()).pw_shell
    env = {name: os.environ[name] for name in _GIVEN if name in os.environ} | dict(inherited)
    # A profile may start tmux unless it is in one. This names no server.
    env |= {"SHELL": shell, "TERM": "dumb", "TMUX": f"{os.devnull},0,0"}
    return _printed("your login shell", [shell, "-l", "-i", "-c", _PRINT], env)


def with_direnv(folder: str, env: Mapping[str, str]) -> dict[str, str]:
    """`env` as direnv changes it in that folder. It loads only an `.envrc` that its user has allowed."""
    return _printed(f"direnv in {folder}", ["direnv", "exec", folder, "/bin/sh", "-c", _PRINT], env)


def _printed(who: str, argv: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    result = run(argv, timeout=_TIMEOUT, env=env, cwd="/")
    if b"is blocked" in result.stderr and not result.ok:
        raise VariablesError(f"{who} is not allowed to load its .envrc")
    _, found, printed = os.fsdecode(result.stdout).partition(_MARK)
    if not result.ok or not found or result.truncated:
        raise VariablesError(f"{who} {'gave no variables' if result.ok else result.outcome}")
    pairs = (entry.partition("=") for entry in printed.split("\0"))
    return {name: value for name, equals, value in pairs if equals}

"""The variables that this user's login shell sets."""

import os
import pwd

from fm_guardian.host.run import run

_TIMEOUT = 15
_MARK = b"fm-guardian-variables:"
_GIVEN = ("HOME", "USER", "LOGNAME", "PATH", "LANG", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


def variables(shell: str) -> dict[str, str]:
    """As in a new tmux window: an interactive login shell. Empty if it fails. `shell` may be empty."""
    shell = shell or pwd.getpwuid(os.getuid()).pw_shell
    env = {name: os.environ[name] for name in _GIVEN if name in os.environ} | {"SHELL": shell, "TERM": "dumb"}
    command = f"printf {_MARK.decode()}; exec env -0"
    result = run([shell, "-l", "-i", "-c", command], timeout=_TIMEOUT, env=env, cwd="/")
    if not result.ok or result.truncated:
        return {}
    pairs = (entry.partition("=") for entry in os.fsdecode(result.stdout.partition(_MARK)[2]).split("\0"))
    return {name: value for name, equals, value in pairs if equals}

"""Registered checks: `state/<name>.check.sh`, bound by its hash in `state/<name>.check-trust`."""

import contextlib
import os
import shlex
import stat
from typing import NamedTuple

from fm_guardian.errors import GuardianError, UsageError, cause_of
from fm_guardian.home.layout import Home
from fm_guardian.home.meta import TASK_ID, ids_in
from fm_guardian.host import files, records, units

SCRIPT = ".check.sh"
TRUST = ".check-trust"
SEEN = ".seen-check-"
TROUBLE = ".fm-guardian-check-trouble-"
STUB_VARIABLE = "FM_GUARDIAN_CHECK_STUB"
_BROKEN = ".fm-guardian-check-broken-"
_LOCK = ".fm-guardian-checks.flock"
_TRUST_VERSION = "fm-custom-check-v1"
_HEADER = b"# fm-guardian-check-v1 "
_SCRIPT_LIMIT = 256 << 10

# The command is inside the script, so that the trusted hash covers it.
_STUB = """\
#!/usr/bin/env bash
{header}
# Written by `fm-guardian check add`. Any edit unregisters it.
broken={broken}
if FM_HOME={home} {variable}=1 {command}; then
  rm -f "$broken"
elif [ ! -e "$broken" ]; then
  echo "fm-guardian could not run this check; try: fm-guardian check run {name}"
  : >"$broken"
fi
"""


class Check(NamedTuple):
    name: str
    script: bytes = b""  # the very bytes whose hash was verified
    argv: tuple[str, ...] = ()  # empty for a script that `check add` did not write
    cwd: str = ""
    refusal: str = ""  # why it may not run


class _StubCommand(NamedTuple):
    argv: tuple[str, ...]
    cwd: str


def names(home: Home) -> list[str]:
    return ids_in(os.listdir(home.state), SCRIPT)


def path_of(home: Home, name: str) -> str:
    return home.file(name + SCRIPT)


def guard(home: Home, wait: float = 10) -> contextlib.AbstractContextManager[None]:
    """Held to change a registration or a check's markers, and never while a check runs."""
    return files.exclusive(home.file(_LOCK), wait)


def load(home: Home, name: str) -> Check | None:
    """None if there is no such script."""
    path = path_of(home, name)
    if not os.path.lexists(path):
        return None
    script = b""
    try:
        script = files.read_bytes(path, _SCRIPT_LIMIT) or b""
        refusal = _refusal(home, name, script)
    except OSError as error:
        refusal = cause_of(error)
    command = _command_in(script)
    return Check(name, script, command.argv, command.cwd, refusal)


def find(home: Home, name: str) -> Check:
    check = load(home, _valid(name))
    if check is None:
        raise GuardianError(f"{home.path} has no check named {name}", "See `fm-guardian check list`.")
    return check


def add(home: Home, name: str, argv: list[str], cwd: str) -> bool:
    """Register a command. False if it was registered already."""
    if _valid(name) == "x-watch":
        raise UsageError("the name x-watch belongs to firstmate's relay", "Choose another name.")
    if os.path.islink(home.state):
        raise GuardianError(f"{home.state} is a link, where no check is trusted", "Make it a real folder.")
    script = _stub(home, name, argv, cwd)
    if len(script) > _SCRIPT_LIMIT:
        raise UsageError(f"the command is over {_SCRIPT_LIMIT} bytes", "Put it in a script, and add that.")
    with guard(home):
        present = load(home, name)
        if present and (present.argv, present.cwd) != (tuple(argv), cwd):
            raise GuardianError(
                f"{path_of(home, name)} exists and is a different check",
                f"Choose another name, or first run `fm-guardian check remove {name}`.",
            )
        if present and present.script == script and not present.refusal:
            return False
        if not present:
            forget(home, name)
        # Trust first: firstmate's watcher quarantines a script that it finds without it.
        files.write(home.file(name + TRUST), f"{_TRUST_VERSION}\n{_sha256(script)}\n", 0o600)
        files.write(path_of(home, name), script, 0o700)
        return True


def remove(home: Home, name: str) -> str:
    """Unregister a check. A script that we did not write is kept, and its new path returned."""
    with guard(home):
        check, kept = find(home, name), ""
        if check.argv:
            files.remove(path_of(home, name))
        else:
            home.require_plain(
                f"{path_of(home, name)} was not made by `check add`: leave its removal to firstmate."
            )
            kept = f"{path_of(home, name)}.removed-{files.short_hash(check.script)}"
            os.rename(path_of(home, name), kept)
        files.remove(home.file(name + TRUST))
        forget(home, name)
        return kept


def forget(home: Home, name: str) -> None:
    for prefix in (SEEN, TROUBLE, _BROKEN):
        files.remove(home.file(prefix + name))


def _valid(name: str) -> str:
    if not TASK_ID.fullmatch(name):
        raise UsageError(
            f"'{name}' cannot name a check",
            "Use 1 to 64 letters, digits, `.`, `_` or `-`, with no dot first.",
        )
    return name


def _sha256(data: bytes) -> str:
    import hashlib  # only here: it loads OpenSSL, which a watcher without checks does not need

    return hashlib.sha256(data).hexdigest()


def _refusal(home: Home, name: str, script: bytes) -> str:
    trust, folder = home.file(name + TRUST), os.lstat(home.state)
    if not TASK_ID.fullmatch(name):
        return "its name is not a valid id"
    if not os.path.lexists(trust):
        return "it has no trust file"
    if not stat.S_ISDIR(folder.st_mode):
        return "state/ is a link"
    for what, path, mode in (("it", path_of(home, name), 0o700), ("its trust file", trust, 0o600)):
        info = os.lstat(path)
        if not stat.S_ISREG(info.st_mode) or info.st_nlink != 1 or info.st_dev != folder.st_dev:
            return f"{what} is a link, or not a regular file of state/"
        if stat.S_IMODE(info.st_mode) != mode:
            return f"{what} has mode {stat.S_IMODE(info.st_mode):04o}, not {mode:04o}"
    match files.read_text(trust).split():
        case [version, trusted_hash] if version == _TRUST_VERSION:
            return "" if trusted_hash == _sha256(script) else "it has changed since it was registered"
    return f"its trust file is not {_TRUST_VERSION} and a hash"


def _stub(home: Home, name: str, argv: list[str], cwd: str) -> bytes:
    words = ["--", name] if name.startswith("-") else [name]
    return os.fsencode(
        _STUB.format(
            header=_HEADER.decode() + records.encode(_StubCommand(tuple(argv), cwd)),
            broken=shlex.quote(home.file(_BROKEN + name)),
            home=shlex.quote(home.path),
            variable=STUB_VARIABLE,
            command=shlex.join([*units.own_command(), "check", "run", *words]),
            name=name,
        )
    )


def _command_in(script: bytes) -> _StubCommand:
    """The command that `check add` put on the script's second line. Empty for any other script."""
    second = script.partition(b"\n")[2].partition(b"\n")[0]
    if second.startswith(_HEADER):
        with contextlib.suppress(records.DamagedRecordError):
            return records.decode(_StubCommand, second.removeprefix(_HEADER))
    return _StubCommand((), "")

"""An agent's variables without their values: keyed hashes, and finding the values again by them."""

import contextlib
import os
from _blake2 import blake2b  # as `hashlib` has it, without the 4 MB of OpenSSL that that loads
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fm_guardian.agents import variables
from fm_guardian.agents.launch import Launch
from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.host import files, login_shell, proc
from fm_guardian.host.login_shell import VariablesError

KEY_FILE = "variables.key"  # beside the store and not in it, so that a copy of the store tests no guess
_KEY_SIZE = 32


class RebuiltVariables(NamedTuple):
    values: dict[str, str]
    changed: tuple[str, ...] = ()  # those that count, and have another value now
    missing: tuple[str, ...] = ()
    failure: str = ""  # of the login shell, or of direnv


def key_in(state_dir: str) -> bytes:
    """It is made if there is none. Raises OSError."""
    path = f"{state_dir}/{KEY_FILE}"
    key = files.read_bytes(path) or b""
    if len(key) != _KEY_SIZE:
        files.write(path, key := os.urandom(_KEY_SIZE))
    return key


def hashes_of(values: Mapping[str, str], key: bytes) -> dict[str, str]:
    return {
        name: blake2b(os.fsencode(f"{name}={value}"), key=key, digest_size=12).hexdigest()
        for name, value in values.items()
    }


def rebuild(known: Launch, rules: ResumeRules, key: bytes, server_pid: int) -> RebuiltVariables:
    """Each value is taken from any source whose hash fits. No more sources are run than that needs."""
    wanted, same, now, failure = known.private_variables, dict[str, str](), dict[str, str](), ""
    has_todays = False
    try:
        for source, is_todays in _sources(known, server_pid):
            offered = {name: source[name] for name in wanted if name in source}
            fitting = hashes_of(offered, key).items() & (known.hashes or {}).items()
            same |= {name: offered[name] for name, _ in fitting}
            now = offered if is_todays else now
            has_todays = has_todays or is_todays  # enough for those that do not count
            if all(name in same for name in wanted if variables.counts(name) or not has_todays):
                break
    except VariablesError as error:
        failure = str(error)
    lost = [name for name in wanted if name not in same and variables.counts(name)]
    # Another value may be production where the agent had staging, so it gets only what it needs to start.
    others = {name: now[name] for name in now if name not in lost or variables.is_its_own(name, rules)}
    changed, missing = (tuple(name for name in lost if (name in now) is there) for there in (True, False))
    return RebuiltVariables(others | same, changed, missing, failure if lost else "")


def _sources(known: Launch, server_pid: int) -> Iterator[tuple[Mapping[str, str], bool]]:
    """Each with whether a person who started the agent now would have it."""
    at_hand = dict(os.environ)
    with contextlib.suppress(OSError):  # its server has gone
        at_hand |= proc.environ(server_pid) if server_pid else {}
    yield at_hand, False
    public = dict(known.variables)
    folder, login = public.pop("DIRENV_DIR", "").removeprefix("-"), dict[str, str]()
    # A tmux that a login shell started runs the profile again, so what that prepends to is there twice.
    for is_first in (True, False):
        yield (login := login_shell.variables(public.get("SHELL", ""), login)), is_first
        if folder:
            yield login_shell.with_direnv(folder, login | public), is_first

"""Starting a dead secondmate through `fm-spawn.sh`."""

import os

from fm_guardian.agents import occupancy
from fm_guardian.errors import GuardianError
from fm_guardian.firstmate import script
from fm_guardian.home.layout import Home
from fm_guardian.home.meta import Task, read_task
from fm_guardian.host.run import run
from fm_guardian.panes.model import Endpoint, OccupantKind

_SESSION = "firstmate"  # where the script puts a window when it does not run inside tmux


def command(main: Home, mate: Task) -> list[str]:
    """The spawn's command line. It repeats the record's values, since the script does not read them."""
    argv = [script(main.path, "fm-spawn.sh"), mate.id, "--secondmate"]
    for name in ("harness", "model", "effort"):
        if mate.get(name) not in ("", "default"):
            argv += [f"--{name}", mate.get(name)]
    return [*argv, "--backend", mate.backend]


def start(main: Home, mate: Task, env: dict[str, str], timeout: float) -> None:
    """Clear the mate's pane if only a shell is left, and run the script. Raises GuardianError."""
    endpoint = _endpoint(main, mate)
    found = occupancy.occupant(endpoint)
    if found.state == OccupantKind.UNKNOWN:
        raise GuardianError(f"could not tell what its pane holds: {found.detail}")
    if found.state in (OccupantKind.AGENT, OccupantKind.OTHER):
        use = found.detail or f"{found.harness or 'a program'} runs there"
        raise GuardianError(f"its pane {endpoint.target} is in use ({use})")
    _ensure_session(endpoint, env)  # first, so that closing the last window does not take the server down
    if found.state == OccupantKind.SHELL and not occupancy.close_shell(endpoint):
        raise GuardianError(f"the shell left in {endpoint.target} could not be closed")
    _ensure_session(endpoint, env)
    clean = {name: value for name, value in main.environment().items() if name in env}
    script_env = clean | {"FM_HOME": main.path, "FM_SPAWN_NO_GUARD": "1"}
    result = run(command(main, mate), timeout=timeout, env=script_env, cwd=main.path)
    if not result.ok:
        raise GuardianError(f"fm-spawn.sh {result.complaint}")


def pane_is_empty(main: Home, mate: Task) -> bool:
    try:
        return occupancy.occupant(_endpoint(main, mate)).state in (OccupantKind.SHELL, OccupantKind.MISSING)
    except OSError:
        return False


def _endpoint(main: Home, mate: Task) -> Endpoint:
    """The mate's pane. The record is read again, since a spawn rewrites it."""
    task = read_task(main, mate.id) or mate
    return Endpoint(task.backend, task.endpoint or f"{_SESSION}:fm-{task.id}")


def _ensure_session(endpoint: Endpoint, env: dict[str, str]) -> None:
    """Start the tmux server ourselves: one that the script starts would give its FM_HOME to every pane."""
    probe = ["tmux", "has-session", "-t", f"={_SESSION}"]
    if endpoint.backend != "tmux" or run(probe, timeout=10, env=env).ok:
        return
    argv = ["tmux", "new-session", "-d", "-s", _SESSION]
    result = run(argv, timeout=20, env=env, cwd=os.path.expanduser("~"))
    if not result.ok:
        raise GuardianError(f"tmux {result.complaint}")

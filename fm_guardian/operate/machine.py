"""Whether this machine can run user units, and keep them running with nobody logged in."""

import contextlib
import os
import pwd
import re
import shlex

from fm_guardian.errors import GuardianError
from fm_guardian.host import files, units
from fm_guardian.host.run import run

OLDEST_SYSTEMD = 250  # for ExitType=cgroup
_NOT_FOUND = 93  # an exit code that no shell gives of its own


class NoBusError(GuardianError):
    """The user manager runs, but its D-Bus does not answer."""


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def is_wsl() -> bool:
    return "microsoft" in os.uname().release.lower() or "WSL_DISTRO_NAME" in os.environ


def manager_socket() -> str:
    return f"{units.runtime_dir()}/systemd/private"


def manager_problem() -> GuardianError | None:
    """Why there is no user manager, if there is none. A machine without systemd needs another fix."""
    if os.path.exists(manager_socket()):
        return None
    if not os.path.isdir("/run/systemd/system"):
        fix = "Boot this machine with systemd. Without it, run `fm-guardian` from cron with an arm_launcher."
        if is_wsl():
            fix = "Put `systemd=true` under `[boot]` in /etc/wsl.conf, then run `wsl --shutdown` in Windows."
        return GuardianError("no systemd: this machine was not booted with it", fix)
    fix = f"Run `{linger_command()}`, which starts it."
    if is_wsl():
        fix = f"WSL may have hidden its sockets: run `sudo systemctl restart user@{os.getuid()}.service`."
    return GuardianError(f"no user manager runs for {user_name()} (looked in {units.runtime_dir()})", fix)


def manager_properties() -> dict[str, object]:
    """The user manager's properties. If units cannot be run, it raises the reason, with its fix."""
    from fm_guardian.host import systemd

    if problem := manager_problem():
        raise problem
    try:
        found = systemd.properties()
    except GuardianError as error:
        if _answers_without_bus() is False:
            fix = f"Run `sudo systemctl restart user@{os.getuid()}.service`."
            raise GuardianError("no user manager answers, though its socket is there", fix) from None
        fix = "Install dbus-user-session, then run `systemctl --user daemon-reload` and"
        fix += " `systemctl --user start dbus.socket`."
        raise NoBusError(f"no bus: the user manager runs, but {error}", fix) from None
    number = re.search(r"\d+", found["Version"])
    if number and int(number[0]) < OLDEST_SYSTEMD:
        raise GuardianError(f"systemd {number[0]} is too old", f"Upgrade to {OLDEST_SYSTEMD} or newer.")
    return found


def _answers_without_bus() -> bool | None:
    """Whether the manager answers on its private socket. None without pystemd, which alone can ask."""
    try:
        from pystemd.dbuslib import DBusAddress
    except ImportError:
        return None
    try:
        with DBusAddress(os.fsencode(f"unix:path={manager_socket()}"), peer_to_peer=True) as peer:
            # sd-bus ends a call after 25 s.
            peer.call_method(b"org.freedesktop.systemd1", b"/", b"org.freedesktop.DBus.Peer", b"Ping", [])
    except Exception:  # pystemd's errors share no narrower base
        return False
    return True


def how_to_add_pystemd(prefix: str) -> str:
    """The fix for the kind of installation that lives in that Python prefix."""
    if prefix.endswith("/fm-guardian/venv"):
        return "Run `./install.sh` again where sudo works, so that it can build pystemd."
    if os.path.exists(f"{prefix}/pipx_metadata.json"):
        command = "pipx inject fm-guardian pystemd"
    elif os.path.exists(f"{prefix}/uv-receipt.toml"):
        command = "uv tool install --with pystemd SOURCE"
    elif os.path.exists(f"{prefix}/bin/pip"):
        command = f"{shlex.quote(f'{prefix}/bin/python')} -m pip install pystemd"
    else:  # uv leaves pip out of an environment
        command = f"uv pip install --python {shlex.quote(f'{prefix}/bin/python')} pystemd"
    tools = "gcc, pkg-config and the headers of Python and libsystemd"
    return f"Install {tools}, run `{command}`, then `fm-guardian install`."


def lingers() -> bool:
    return os.path.exists(f"/var/lib/systemd/linger/{user_name()}")


def linger_command() -> str:
    return f"sudo loginctl enable-linger {shlex.quote(user_name())}"


def enable_linger() -> bool:
    """Turn linger on through logind, or else through a sudo that needs no password. True if it is on."""
    from fm_guardian.host import systemd

    if not lingers():
        with contextlib.suppress(GuardianError):
            systemd.set_linger()
    if not lingers():
        run(["sudo", "-n", "loginctl", "enable-linger", user_name()], timeout=20)
    return lingers()


def recorded_path() -> list[str]:
    """The PATH that units run with."""
    found = re.search(r'(?m)^PATH="(.*)"', files.read_text(units.environment_file()))
    return re.sub(r"\\(.)", r"\1", found[1]).split(":") if found else []


def login_shell_lacks(program: str, search: str) -> bool:
    """Whether a new pane would not find it. A login shell may replace the PATH that it is started with."""
    shell = os.environ.get("SHELL") or "/bin/sh"
    ask = f"command -v {shlex.quote(program)} || exit {_NOT_FOUND}"
    return (
        run([shell, "-l", "-i", "-c", ask], timeout=5, env=os.environ | {"PATH": search}).code == _NOT_FOUND
    )


def record_environment() -> None:
    """Save this shell's PATH for the units, since the manager's own lacks what a login shell adds.

    Folders that were recorded earlier are kept, so an upgrade from a bare shell loses nothing.
    """
    usual = [os.path.expanduser("~/.local/bin"), "/usr/local/bin", "/usr/bin", "/bin"]
    folders = [*os.environ.get("PATH", "").split(":"), *recorded_path(), *usual]
    values = {name: os.environ[name] for name in ("TMUX_TMPDIR", "CLAUDE_CONFIG_DIR") if os.environ.get(name)}
    values["PATH"] = ":".join(dict.fromkeys(one for one in folders if os.path.isabs(one) and "\n" not in one))
    kept = [
        line
        for line in files.read_text(units.environment_file()).splitlines()
        if line.partition("=")[0].strip() not in values
    ] or ["# Every fm-guardian unit runs with these. `install` updates its own lines and keeps yours."]
    escaped = {name: re.sub(r'(["\\$`])', r"\\\1", value) for name, value in values.items()}
    lines = [*kept, *(f'{name}="{value}"' for name, value in escaped.items())]
    files.write(units.environment_file(), "\n".join(lines) + "\n")

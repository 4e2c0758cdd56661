"""Our units' names and files. Nothing here needs the bus."""

import contextlib
import functools
import os
import re
import sys
import zlib
from collections.abc import Mapping, Sequence

from fm_guardian.host import files
from fm_guardian.settings import TABLE, Settings, config_path
from fm_guardian.settings.loading import xdg

TIMER = "fm-guardian.timer"
PASS = "fm-guardian.service"
SENDER = "fm-guardian-alarm.service"
MONITOR = "fm-guardian-monitor.service"
SUMMARY = "fm-guardian-summary.service"
SUMMARY_TIMER = "fm-guardian-summary.timer"
FAILED = "fm-guardian-failed@.service"
LAST_RESORT = "fm-guardian-last-resort@.service"
WATCHER = "fm-guardian-watcher@.service"
DAEMON = "fm-guardian-daemon@.service"
FLEET_UNITS = "fm-fleet-*.service"  # a pattern; see `fleet_unit`
FLEET_DESCRIPTION = "fm-guardian: watcher for a home without a session"  # `install` knows ours by it

_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

_in_unit = False


def mark_in_unit() -> None:
    """Note that systemd started this process. Our units say so by passing `--from-unit`."""
    global _in_unit
    _in_unit = True


def in_unit() -> bool:
    return _in_unit


def runtime_dir() -> str:
    return os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"


def unit_dirs() -> list[str]:
    """A shell's XDG_CONFIG_HOME is often not the manager's, so there are two places that units may be."""
    return [f"{xdg('XDG_CONFIG_HOME')}/systemd/user", os.path.expanduser("~/.config/systemd/user")]


@functools.lru_cache(maxsize=1)
def _unit_dirs_for(*_variables: str | None) -> list[str]:
    """Cached by the variables that it depends on, since a pass asks twice for each home."""
    return unit_dirs()


def unit_dir() -> str:
    ours, usual = _unit_dirs_for(os.environ.get("XDG_CONFIG_HOME"), os.environ.get("HOME"))
    return usual if ours != usual and os.path.exists(f"{usual}/{TIMER}") else ours


def environment_file() -> str:
    """Where `install` records the PATH that every unit runs with."""
    return f"{os.path.dirname(config_path())}/environment"


def last_resort_script() -> str:
    """Beside the config, since it holds the channels and must outlive the Python installation."""
    return f"{config_path()}.last-resort.sh"


def own_command() -> list[str]:
    """This program. The interpreter's path is not resolved: a venv's base Python lacks the package."""
    return [sys.executable, "-P", "-m", "fm_guardian"]


def own_environment(settings: Settings) -> dict[str, str]:
    """What another fm-guardian process needs to share this one's settings. Units show it, so no secrets."""
    shared = [name for row in TABLE.values() if row.key and not row.secret for name in row.variables.split()]
    names = [*shared, "PATH", "TMUX_TMPDIR", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME"]
    return {name: os.environ[name] for name in names if name in os.environ} | {
        "FM_GUARDIAN_CONFIG": config_path(),
        "FM_GUARDIAN_STATE_DIR": settings.state_dir,
        "FM_GUARDIAN_LOG": settings.log,
    }


def home_key(home: str) -> str:
    """The POSIX `cksum` of the path, then its length: the bash guardian's name for a home."""
    data = os.fsencode(home)
    length = len(data).to_bytes((len(data).bit_length() + 7) // 8, "little")
    # cksum is zlib's CRC with the bits of every byte, and of the result, in reverse order.
    mirrored = zlib.crc32((data + length).translate(_REVERSED_BITS), 0xFFFFFFFF)
    return f"{int(f'{mirrored:032b}'[::-1], 2)}{len(data)}"


def fleet_unit(home: str) -> str:
    """The transient watcher of a home without a session."""
    return f"fm-fleet-{home_key(home)}.service"


def instance(template: str, home: str) -> str:
    """A home's unit. An escaped path could pass the limit on names, so this is a slug and a hash."""
    slug = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(home)).strip("-")[:32] or "home"
    return template.replace("@", f"@{slug}-{home_key(home)}")


def pattern(template: str) -> str:
    """The glob that matches every instance of the template."""
    return template.replace("@", "@*")


def is_installed(unit: str) -> bool:
    return os.path.exists(f"{unit_dir()}/{unit}")


def is_installed_for(unit: str, settings: Settings) -> bool:
    """Whether the unit is installed, and uses this config and this store."""
    try:
        text = files.read_text(f"{unit_dir()}/{unit}")
    except OSError:
        return False
    ours = {"FM_GUARDIAN_CONFIG": config_path(), "FM_GUARDIAN_STATE_DIR": settings.state_dir}
    return all(environment_lines({name: value}) in text for name, value in ours.items())


def is_enabled(unit: str) -> bool:
    target = "timers.target" if unit.endswith(".timer") else "default.target"
    return os.path.exists(f"{unit_dir()}/{target}.wants/{unit}")


def quote(word: str) -> str:
    """One word of a unit file, with nothing in it left for systemd to split, unescape or expand."""
    escaped = re.sub(r'[\x00-\x1f\x7f"\\]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return '"' + escaped.replace("%", "%%") + '"'


def command_line(argv: Sequence[str]) -> str:
    """For ExecStart=. `:` turns `$` expansion off. systemd refuses a program with a quote, hence `env`."""
    return ":/usr/bin/env " + " ".join(map(quote, argv))


def environment_lines(env: Mapping[str, str]) -> str:
    return "".join(f"Environment={quote(f'{name}={value}')}\n" for name, value in env.items())


def instance_file(unit: str) -> str:
    return f"{unit_dir()}/{unit}.d/home.conf"


def write_instance(template: str, home: str, env: Mapping[str, str] | None = None) -> str:
    """Tell a template's instance its home, through FM_HOME. Returns its name; the manager needs a reload."""
    unit = instance(template, home)
    os.makedirs(f"{unit_dir()}/{unit}.d", exist_ok=True)
    lines = environment_lines({**(env or {}), "FM_HOME": home})
    files.write(instance_file(unit), f"[Service]\n{lines}")
    return unit


def home_of(unit: str) -> str:
    """The home that `write_instance` gave it; empty if none."""
    text = files.read_text(instance_file(unit))
    found = re.search(r'^Environment="FM_HOME=(.*)"$', text, re.MULTILINE)
    escaped = found[1].replace("%%", "%") if found else ""
    return re.sub(r"\\x([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), escaped)


def has_instance(unit: str) -> bool:
    return os.path.exists(instance_file(unit))


def instances(*templates: str) -> list[str]:
    """The instances that `write_instance` has set up."""
    prefixes = tuple(template.removesuffix(".service") for template in templates)
    names = os.listdir(unit_dir()) if os.path.isdir(unit_dir()) else []
    found = (name.removesuffix(".d") for name in names if name.startswith(prefixes))
    return sorted(unit for unit in found if has_instance(unit))


def remove_instance(unit: str) -> None:
    files.remove(instance_file(unit))
    with contextlib.suppress(OSError):  # the user's own drop-ins stay
        os.rmdir(f"{unit_dir()}/{unit}.d")

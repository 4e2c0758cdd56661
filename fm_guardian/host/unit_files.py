"""Rendering the templates in `units/` for this installation."""

import os
import sys

from fm_guardian.host import beats, files, notify, units
from fm_guardian.settings import Settings, config_path

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# The wheel carries the templates inside the package; a source tree has them beside it.
_TEMPLATES = f"{_PACKAGE}/units" if os.path.isdir(f"{_PACKAGE}/units") else f"{_PACKAGE}/../units"


def names() -> list[str]:
    return sorted(os.listdir(_TEMPLATES))


def render(name: str, settings: Settings) -> str:
    locations = {
        "FM_GUARDIAN_CONFIG": config_path(),
        "FM_GUARDIAN_STATE_DIR": settings.state_dir,
        "FM_GUARDIAN_LOG": settings.log,
    }
    # A long-running unit that misses its beats for a fifth of the grace is replaced well inside it.
    gap = f"{max(5, settings.grace / 5):g}"
    watchdog = f"Type=notify\nWatchdogSec={gap}"
    if not notify.available():
        watchdog = f"Type=exec\nEnvironment={beats.VARIABLE}={gap}"
    values = {
        "@COMMAND@": units.command_line(units.own_command()),
        "@ENVIRONMENT@": units.environment_lines(locations)
        + f"EnvironmentFile=-{units.environment_file().replace('%', '%%')}",
        "@LAST_RESORT@": units.quote(units.last_resort_script()),
        "@PYTHON@": units.quote(sys.executable),
        "@INTERVAL@": f"{settings.interval:g}",
        "@SUMMARY_AT@": settings.summary_at or "07:00",  # unset, the timer is not enabled but must verify
        "@WATCHDOG@": watchdog,
    }
    text = files.read_text(f"{_TEMPLATES}/{name}")
    for mark, value in values.items():
        text = text.replace(mark, value)
    return text


def is_current(name: str, settings: Settings) -> bool:
    return files.read_text(f"{units.unit_dir()}/{name}") == render(name, settings)


def use_another_store(settings: Settings) -> bool:
    """Whether the units were installed for this config file, but with another `state_dir`."""
    text = files.read_text(f"{units.unit_dir()}/{units.PASS}")
    config = units.environment_lines({"FM_GUARDIAN_CONFIG": config_path()})
    store = units.environment_lines({"FM_GUARDIAN_STATE_DIR": settings.state_dir})
    return config in text and store not in text


def write_all(settings: Settings, folder: str = "") -> list[str]:
    """Write every unit file, and return their paths. The manager needs a reload."""
    folder = folder or units.unit_dir()
    os.makedirs(folder, exist_ok=True)
    for name in names():
        files.write(f"{folder}/{name}", render(name, settings), 0o644)
    return [f"{folder}/{name}" for name in names()]

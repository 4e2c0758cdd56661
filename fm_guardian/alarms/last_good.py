"""The last `[alarms]` settings that worked, so that a broken config can still be reported."""

import contextlib
import json
import os
from collections.abc import Callable

from fm_guardian.alarms import standby
from fm_guardian.alarms.standby import path as path
from fm_guardian.errors import ConfigError
from fm_guardian.host import files, units
from fm_guardian.settings import Settings, config_path, load
from fm_guardian.settings.loading import read_document, resolve
from fm_guardian.store import pause_copies

_LOCATIONS = ("FM_GUARDIAN_STATE_DIR", "FM_GUARDIAN_LOG")


def from_environment() -> list[str]:
    """The alarm settings that a variable gives to this process."""
    return [
        name
        for name, row in standby.ALARM_SETTINGS.items()
        if any(os.environ.get(variable, "").strip() for variable in row.variables.split())
    ]


def remember(settings: Settings, *, renew_script: bool = False) -> None:
    """Save the config file's alarm settings, and the last resort's script, if they changed. Never raises.

    What a variable gave is left out, and so is a list of channels that holds a malformed one.
    """
    if not os.path.exists(config_path()):
        return
    before, skipped = standby.read(), from_environment()
    if standby.judge_channels(settings, before) != "":
        skipped.append("channels")
    known = {
        row.key: getattr(settings, name)
        for name, row in standby.ALARM_SETTINGS.items()
        if name not in skipped
    }
    after = before | json.loads(json.dumps(known))
    if after == before and not renew_script and os.path.exists(units.last_resort_script()):
        return
    from fm_guardian.alarms import last_resort

    with contextlib.suppress(OSError, ConfigError):
        if _emptied():
            return
        # The script goes first: only a change of the saved file makes us write it again.
        last_resort.write(resolve(standby.valid_settings(after), {}))
        if after != before:
            files.write(path(), json.dumps(after, indent=2) + "\n")


def forget() -> None:
    """Remove what we keep beside the config."""
    pause_copies.remove_beside_config()
    files.remove(path())
    files.remove(units.last_resort_script())


def load_or_last_good() -> tuple[Settings, ConfigError | None]:
    """The settings. With a broken config: the defaults with the last good alarm settings, and the error."""
    try:
        settings = load()
        if emptied := _emptied():
            raise emptied
    except ConfigError as error:
        locations = {name: os.environ[name] for name in _LOCATIONS if name in os.environ}
        saved = standby.valid_settings(standby.read())
        with contextlib.suppress(ConfigError):  # the mistake may be in a variable
            return resolve(saved, os.environ), error
        return resolve(saved, locations), error
    return settings, None


def _emptied() -> ConfigError | None:
    """The error for a config that once worked, and is now gone or sets nothing. Such a file still loads."""
    if any(read_document().values()) or not os.path.exists(path()):
        return None
    state = "is empty" if os.path.exists(config_path()) else "is gone"
    return ConfigError(f"{config_path()} {state}", f"Restore it. Its alarm settings are kept in {path()}.")


def problem() -> str:
    """What is wrong with the saved file, for `doctor`. Empty if it is sound, or there is none."""
    saved = standby.read()
    if os.path.lexists(path()) and not saved:
        return "cannot be read as a JSON object"
    known = {row.key for row in standby.ALARM_SETTINGS.values()}
    wrong = sorted(known.intersection(saved).difference(standby.valid_settings(saved)))
    return f"has a wrong value for {', '.join(wrong)}" if wrong else ""


def edit_check() -> Callable[[], bool]:
    """Gives whether the config file has changed since now."""
    before = files.signature(config_path())
    return lambda: files.signature(config_path()) != before

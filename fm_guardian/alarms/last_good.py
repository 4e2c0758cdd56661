"""The last `[alarms]` settings that worked, so that a broken config can still be reported."""

import contextlib
import json
import os
from typing import Any

from fm_guardian.errors import ConfigError
from fm_guardian.host import files, records
from fm_guardian.settings import TABLE, Settings, config_path, load
from fm_guardian.settings.loading import resolve

_ALARM_SETTINGS = {name: row for name, row in TABLE.items() if row.key.startswith("alarms.")}
_LOCATIONS = ("FM_GUARDIAN_STATE_DIR", "FM_GUARDIAN_LOG")


def path() -> str:
    return f"{config_path()}.last-good.json"


def from_environment() -> list[str]:
    """The alarm settings that a variable gives to this process."""
    return [
        name
        for name, row in _ALARM_SETTINGS.items()
        if any(os.environ.get(variable, "").strip() for variable in row.variables.split())
    ]


def remember(settings: Settings) -> None:
    """Save the config file's alarm settings, if they changed. Never raises.

    What a variable gave is left out, and so is a list of channels that holds a malformed one.
    """
    if not os.path.exists(config_path()):
        return
    before, skipped = _read(), from_environment()
    if before.get(TABLE["channels"].key) != list(settings.channels) and _has_malformed_channel(settings):
        skipped.append("channels")
    known = {row.key: getattr(settings, name) for name, row in _ALARM_SETTINGS.items() if name not in skipped}
    after = before | json.loads(json.dumps(known))
    if after != before:
        with contextlib.suppress(OSError):
            files.write(path(), json.dumps(after, indent=2) + "\n")


def _has_malformed_channel(settings: Settings) -> bool:
    from fm_guardian.alarms import channels

    return any(channel.is_malformed for channel in channels.configured(settings))


def forget() -> None:
    files.remove(path())


def load_anyway() -> tuple[Settings, ConfigError | None]:
    """The settings. With a broken config: the defaults with the last good alarm settings, and the error."""
    try:
        return load(), None
    except ConfigError as error:
        locations = {name: os.environ[name] for name in _LOCATIONS if name in os.environ}
        saved = _valid_settings(_read())
        with contextlib.suppress(ConfigError):  # the mistake may be in a variable
            return resolve(saved, os.environ), error
        return resolve(saved, locations), error


def problem() -> str:
    """What is wrong with the saved file, for `doctor`. Empty if it is sound, or there is none."""
    saved = _read()
    if os.path.lexists(path()) and not saved:
        return "cannot be read as a JSON object"
    known = {row.key for row in _ALARM_SETTINGS.values()}
    wrong = sorted(known.intersection(saved).difference(_valid_settings(saved)))
    return f"has a wrong value for {', '.join(wrong)}" if wrong else ""


def _valid_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """The saved settings that this release knows and accepts. One bad value must not cost the channels."""
    valid = {}
    for row in _ALARM_SETTINGS.values():
        with contextlib.suppress(KeyError, ValueError):
            row.parse(saved[row.key])
            valid[row.key] = saved[row.key]
    return valid


def _read() -> dict[str, Any]:
    """Everything in the saved file, with the keys of other releases. Empty if it is missing or damaged."""
    try:
        return records.parse_object(files.read_text(path()))
    except (OSError, records.DamagedRecordError):
        return {}

"""The last `[alarms]` settings that worked, so that a broken config can still be reported."""

import contextlib
import json
import os
from typing import Any

from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.errors import ConfigError
from fm_guardian.host import files, records, units
from fm_guardian.settings import TABLE, Settings, config_path, load
from fm_guardian.settings.loading import read_document, resolve
from fm_guardian.store import pause_copies

_ALARM_SETTINGS = {name: row for name, row in TABLE.items() if row.key.startswith("alarms.")}
_CHANNELS = TABLE["channels"].key
_VERDICT = "malformed-channel"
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


def remember(settings: Settings, *, renew_script: bool = False) -> None:
    """Save the config file's alarm settings, and the last resort's script, if they changed. Never raises.

    What a variable gave is left out, and so is a list of channels that holds a malformed one.
    """
    if not os.path.exists(config_path()):
        return
    before, skipped = _read(), from_environment()
    if _judge_channels(settings, before) != "":
        skipped.append("channels")
    known = {row.key: getattr(settings, name) for name, row in _ALARM_SETTINGS.items() if name not in skipped}
    after = before | json.loads(json.dumps(known))
    if after == before and not renew_script and os.path.exists(units.last_resort_script()):
        return
    from fm_guardian.alarms import last_resort

    with contextlib.suppress(OSError, ConfigError):
        if _emptied():
            return
        # The script goes first: only a change of the saved file makes us write it again.
        last_resort.write(resolve(_valid_settings(after), {}))
        if after != before:
            files.write(path(), json.dumps(after, indent=2) + "\n")


def channels_problem(settings: Settings) -> str:
    """What is wrong with the config's channels, if they are not the last good ones."""
    return _judge_channels(settings, _read()) or ""


def standby_channels(settings: Settings) -> list[str]:
    """The last good channels, while the config has a malformed one. Otherwise none."""
    saved = _valid_settings(_read())
    if saved.get(_CHANNELS) and _judge_channels(settings, saved):
        return list(saved[_CHANNELS])
    return []


def _judge_channels(settings: Settings, saved: dict[str, Any]) -> str | None:
    """The first malformed channel and its problem; empty if there is none; None if we cannot tell.

    Judging a URL imports Apprise, which is too slow for every pass, so the verdict on a list is kept.
    """
    if saved.get(_CHANNELS, []) == list(settings.channels):
        return ""
    from fm_guardian.alarms import channels
    from fm_guardian.alarms.channel_types import MalformedChannel

    found = channels.configured(settings)
    if not saved.get(_CHANNELS):  # no last good channel is at stake, so what parsing finds is enough
        found = [channel for channel in found if isinstance(channel, MalformedChannel)]
    judged = " ".join(channel.key for channel in found)
    with contextlib.suppress(OSError):
        keys, separator, verdict = files.read_text(runtime_file(_VERDICT)).partition("\n")
        if separator and keys == judged:
            return verdict
    try:
        verdict = next((f"{one.label} {problem}" for one in found if (problem := one.problem())), "")
    except ImportError:
        return None
    if verdict:
        with contextlib.suppress(OSError):
            write_runtime_file(_VERDICT, f"{judged}\n{verdict}")
    return verdict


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
        saved = _valid_settings(_read())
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

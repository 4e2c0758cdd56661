"""Reads what `last_good` saved, and says when its channels stand in for the config's."""

import contextlib
from typing import Any

from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.host import files, records
from fm_guardian.settings import TABLE, Settings, config_path

ALARM_SETTINGS = {name: row for name, row in TABLE.items() if row.key.startswith("alarms.")}
_CHANNELS = TABLE["channels"].key
_VERDICT = "malformed-channel"


def path() -> str:
    return f"{config_path()}.last-good.json"


def channels_problem(settings: Settings) -> str:
    """What is wrong with the config's channels, if they are not the last good ones."""
    return judge_channels(settings, read()) or ""


def channels(settings: Settings) -> list[str]:
    """The last good channels, while the config has a malformed one. Otherwise none."""
    saved = valid_settings(read())
    if saved.get(_CHANNELS) and judge_channels(settings, saved):
        return list(saved[_CHANNELS])
    return []


def judge_channels(settings: Settings, saved: dict[str, Any]) -> str | None:
    """The first malformed channel and its problem; empty if there is none; None if we cannot tell.

    Judging a URL imports Apprise, which is too slow for every pass, so the verdict on a list is kept.
    """
    if saved.get(_CHANNELS, []) == list(settings.channels):
        return ""
    from fm_guardian.alarms.channel_types import MalformedChannel, configured

    found = configured(settings)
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


def valid_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """The saved settings that this release knows and accepts. One bad value must not cost the channels."""
    valid = {}
    for row in ALARM_SETTINGS.values():
        with contextlib.suppress(KeyError, ValueError):
            row.parse(saved[row.key])
            valid[row.key] = saved[row.key]
    return valid


def read() -> dict[str, Any]:
    """Everything in the saved file, with the keys of other releases. Empty if it is missing or damaged."""
    try:
        return records.parse_object(files.read_text(path()))
    except (OSError, records.DamagedRecordError):
        return {}

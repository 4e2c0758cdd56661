"""Checking and showing the settings."""

import os
import shutil
from typing import NamedTuple

from fm_guardian.alarms import channels
from fm_guardian.errors import ConfigError, GuardianError
from fm_guardian.homes import existing_home
from fm_guardian.operate import machine
from fm_guardian.settings import TABLE, Settings, config_path
from fm_guardian.settings.loading import choose, read_document, resolve

_PROGRAMS = ("relaunch_cmd", "arm_launcher", "escalate_cmd")


class ShownSetting(NamedTuple):
    name: str  # the key, or the variable where there is no key
    value: object
    source: str


def check(settings: Settings) -> None:
    """Check what loading does not: the channels, the homes and the programs. Raises ConfigError."""
    channels.check(settings)
    named = (*settings.homes, *settings.named_homes, settings.main_home, settings.home)
    for spelling in filter(None, named):
        try:
            existing_home(spelling)
        except GuardianError as error:
            raise ConfigError(str(error), f"{error.hint} Homes are listed in {config_path()}.") from None
    search = ":".join([os.environ.get("PATH", os.defpath), *machine.recorded_path()])
    for name in _PROGRAMS:
        program = getattr(settings, name)
        if program and not shutil.which(program, path=search):
            hint = "It names one program, with no arguments. Put a longer command in a script."
            raise ConfigError(f"{TABLE[name].key} is not an executable program", hint)


def shown() -> list[ShownSetting]:
    """Every setting, with no secret."""
    document = read_document()
    rows = []
    for name, chosen in choose(document, os.environ).items():
        value = chosen.value
        if name == "channels" and value:
            value = channels.labels(resolve(document, {})._replace(escalate_cmd="", wedge_channel=""))
        elif TABLE[name].secret and value:
            value = "(set, not shown)"
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        rows.append(ShownSetting(TABLE[name].key or TABLE[name].variables, value, chosen.source))
    return rows


def is_in_file(name: str) -> bool:
    """Whether the config file sets this setting."""
    return choose(read_document(), {})[name].source == "file"


def as_the_units_see_it(settings: Settings) -> Settings:
    """The settings of the units: the config file, the store's folder and the log, and no other variable."""
    return resolve(read_document(), {})._replace(state_dir=settings.state_dir, log=settings.log)


def variables_the_units_miss() -> list[str]:
    """This shell's variables that change a setting here but not in the units, each with its config key."""
    passed_on = ("state_dir", "log")
    chosen = choose(read_document(), os.environ).items()
    return [
        f"{choice.source} (use {TABLE[name].key})"
        for name, choice in chosen
        if TABLE[name].key and name not in passed_on and choice.source not in ("file", "default")
    ]

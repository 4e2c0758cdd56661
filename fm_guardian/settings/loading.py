"""Reading the settings from the file and the environment."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fm_guardian.errors import ConfigError, cause_of
from fm_guardian.settings.table import TABLE, Setting, Settings

FILE_LIMIT = 1 << 20
_XDG_DEFAULTS = {"XDG_CONFIG_HOME": "~/.config", "XDG_STATE_HOME": "~/.local/state"}
_KEYS = {setting.key for setting in TABLE.values() if setting.key}


class ChosenValue(NamedTuple):
    value: Any
    source: str  # a variable's name, "file" or "default"


def xdg(variable: str) -> str:
    """An XDG base folder. As its specification says, a relative path is ignored."""
    given = os.environ.get(variable, "")
    return given if os.path.isabs(given) else os.path.expanduser(_XDG_DEFAULTS[variable])


def config_path() -> str:
    given = os.environ.get("FM_GUARDIAN_CONFIG") or f"{xdg('XDG_CONFIG_HOME')}/fm-guardian/config.toml"
    return os.path.abspath(os.path.expanduser(given))


def load() -> Settings:
    return resolve(read_document(), os.environ)


def resolve(document: Mapping[str, Any], environ: Mapping[str, str]) -> Settings:
    return Settings(**{name: choice.value for name, choice in choose(document, environ).items()})


def read_document() -> dict[str, Any]:
    """The config file as TOML; empty when there is none."""
    name = config_path()
    if not os.path.lexists(name):
        return {}
    import tomllib

    if not os.path.isfile(name) or os.path.getsize(name) > FILE_LIMIT:
        raise ConfigError(f"{name} is not a regular file of at most 1 MiB", "Move it away.")
    try:
        with open(name, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except OSError as error:
        raise ConfigError(cause_of(error), "Make the config file readable.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:  # bad TOML, or a number or nesting past Python's limits
        raise ConfigError(f"{name}: {error}", "Fix it, then run `fm-guardian config check`.") from None


def choose(document: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, ChosenValue]:
    """Each setting's value, and where it came from."""
    written = dict(_flatten(document))
    for key in written:
        if key not in _KEYS:
            raise ConfigError(f"{config_path()}: unknown key {key!r}", _suggest_key(key))
    return {name: _choose(setting, written, environ) for name, setting in TABLE.items()}


def _choose(setting: Setting, written: Mapping[str, object], environ: Mapping[str, str]) -> ChosenValue:
    default = setting.default
    if isinstance(default, str) and "$" in default:
        default = default.replace("$XDG_STATE_HOME", xdg("XDG_STATE_HOME"))
    choice = ChosenValue(setting.parse(default), "default")
    # A wrong value in the file is an error even if a variable overrides it: the units have only the file.
    if setting.key in written and written[setting.key] != "":
        choice = ChosenValue(_parse(setting, written[setting.key], f"{config_path()}: {setting.key}"), "file")
    for variable in setting.variables.split():
        if environ.get(variable, "").strip():
            return ChosenValue(_parse(setting, environ[variable], variable), variable)
    return choice


def _parse(setting: Setting, value: object, where: str) -> object:
    try:
        return setting.parse(value)
    except ValueError as error:
        shown = "" if setting.secret else f", not {value!r:.80}"
        raise ConfigError(f"{where} must be {error}{shown}", setting.help) from None


def _flatten(document: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """The file's values under dotted keys, such as `guardian.grace`."""
    for name, value in document.items():
        if isinstance(value, dict) and name not in _KEYS:
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value


def _suggest_key(key: str) -> str:
    import difflib

    leaf = key.rpartition(".")[2]
    near = [known for known in sorted(_KEYS) if known.rpartition(".")[2] == leaf]
    near = near or difflib.get_close_matches(key, _KEYS, n=1)
    return f"Did you mean {near[0]}?" if near else "docs/settings.md lists the keys."

"""The last `[alarms]` settings that worked, so that a broken config can still be reported."""

import contextlib
import json
import os
from typing import Any

from fm_guardian.alarms import channels
from fm_guardian.errors import ConfigError
from fm_guardian.host import files
from fm_guardian.settings import TABLE, Settings, config_path, load
from fm_guardian.settings.loading import resolve

_ROWS = {name: row for name, row in TABLE.items() if row.key.startswith("alarms.")}
_LOCATIONS = ("FM_GUARDIAN_STATE_DIR", "FM_GUARDIAN_LOG")


def path() -> str:
    return f"{config_path()}.last-good.json"


def from_environment() -> list[str]:
    """The alarm settings that a variable gives to this process."""
    return [
        name
        for name, row in _ROWS.items()
        if any(os.environ.get(variable, "").strip() for variable in row.variables.split())
    ]


def remember(settings: Settings) -> None:
    """Never raises, and writes only on a change. What a variable gave is not the file's, and is left out."""
    if not os.path.exists(config_path()):
        return
    before, skipped = _read(), from_environment()
    if any(channel.problem for channel in channels.configured(settings)):
        skipped.append("channels")
    known = {row.key: getattr(settings, name) for name, row in _ROWS.items() if name not in skipped}
    after = before | json.loads(json.dumps(known))
    if after != before:
        with contextlib.suppress(OSError):
            files.write(path(), json.dumps(after, indent=2) + "\n")


def forget() -> None:
    files.remove(path())


def load_anyway() -> tuple[Settings, ConfigError | None]:
    """The settings; or, with the reason, the nearest to them that can be had."""
    try:
        return load(), None
    except ConfigError as error:
        locations = {name: os.environ[name] for name in _LOCATIONS if name in os.environ}
        for document, environ in ((_read(), dict(os.environ)), (_read(), locations)):
            with contextlib.suppress(ConfigError):
                return resolve(document, environ), error
        return resolve({}, locations), error


def _read() -> dict[str, Any]:
    try:
        saved = json.loads(files.read_text(path()))
        return {row.key: saved[row.key] for row in _ROWS.values() if row.key in saved}
    except (OSError, ValueError, TypeError):
        return {}

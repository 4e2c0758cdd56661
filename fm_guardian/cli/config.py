"""`fm-guardian config`."""

import json

from fm_guardian.cli.options import JsonOption, group
from fm_guardian.cli.output import print_json, say
from fm_guardian.settings import config_path, load

app = group("The settings in force.")


@app.command(epilog="Example: fm-guardian config show")
def show(as_json: JsonOption = False) -> None:
    """Every setting, its value and where it came from. Durations are seconds; secrets are hidden."""
    from fm_guardian.operate import configuration

    rows = configuration.shown()
    if as_json:
        settings = {row.name: {"value": row.value, "source": row.source} for row in rows}
        print_json({"file": config_path(), "settings": settings})
        return
    say(f"# {config_path()}")
    for row in rows:
        line = f"{row.name} = {json.dumps(row.value, ensure_ascii=False)}"
        say(line if row.source == "default" else f"{line}  # {row.source}")


@app.command(epilog="Example: fm-guardian config check")
def check(as_json: JsonOption = False) -> None:
    """Check keys, values, homes, programs and channels. Exits 78 on a mistake."""
    from fm_guardian.operate import configuration

    configuration.check(load())
    if as_json:
        print_json({"ok": True, "file": config_path()})
    else:
        say(f"The settings are valid ({config_path()}).")

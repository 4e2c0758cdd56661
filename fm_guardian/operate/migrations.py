"""One-time conversions of the units that an earlier release left. `install` runs them, and then reloads.

The store's own are in `store.migrations`.
"""

import os
import re

from fm_guardian.guardian import commands
from fm_guardian.host import files, systemd, units


def run() -> None:
    drop_path_conditions()
    _redefine_transient_watchers()


def drop_path_conditions() -> None:
    """Remove the condition that the first release gave each instance. On a hung mount it froze systemd."""
    for path in map(units.instance_file, units.instances(units.WATCHER, units.DAEMON)):
        text, found = re.subn(r"\A\[Unit\]\nConditionPathIsDirectory=.*\n", "", files.read_text(path))
        if found:
            files.write(path, text)


def _redefine_transient_watchers() -> None:
    """Give each running transient watcher today's command, and have it end only its own process.

    It may name another installation, systemd 252 cannot start one of the first release after a reload, and
    stopping that one would end a tmux server in it. The bus cannot change this, so it takes a drop-in, which
    systemd deletes together with the unit.
    """
    command = units.command_line(commands.watch())
    for unit in systemd.list_units(units.FLEET_UNITS):
        if systemd.properties(unit)["Description"] == units.FLEET_DESCRIPTION:  # not an arm_launcher's
            folder = f"{units.runtime_dir()}/systemd/transient/{unit}.d"
            os.makedirs(folder, exist_ok=True)
            lines = f"ExecStart=\nExecStart={command}\nKillMode=process\nOOMPolicy=continue\n"
            files.write(f"{folder}/upgrade.conf", f"[Service]\n{lines}")

"""The command lines of the repairs, so that `--list` shows the ones that a pass runs."""

import shlex

from fm_guardian.guardian.plan import Plan, Step
from fm_guardian.host import units


def watch() -> list[str]:
    """The home travels in FM_HOME: to firstmate, a Python with an agent's name in its argv is an agent."""
    return [*units.own_command(), "watch", "--from-unit"]


def describe(plan: Plan, step: Step) -> str:
    member, settings = plan.case.member, plan.case.settings
    home = member.home.path
    fleet_unit = units.fleet_unit(home).removesuffix(".service")
    match step:
        case Step.ARM if settings.arm_launcher:
            return f"<arm_launcher> {shlex.join([fleet_unit, home])} <arm script>"
        case Step.ARM:
            options = ["--property=CollectMode=inactive-or-failed", "--property=KillMode=process"]
            words = [f"--unit={fleet_unit}", *options, f"--setenv=FM_HOME={home}", *watch()]
            return f"systemd-run --user {shlex.join(words)}"
        case Step.STOP_WATCHER:
            return f"systemctl --user stop {fleet_unit}"
        case Step.START_WATCHER:
            return f"systemctl --user start {units.instance(units.WATCHER, home)}"
        case Step.ADD_WATCHER:
            return f"systemctl --user enable --now {units.instance(units.WATCHER, home)}"
        case Step.REMOVE_WATCHER:
            return f"systemctl --user disable --now {units.instance(units.WATCHER, home)}"
        case Step.START_DAEMON:
            return f"systemctl --user start {units.instance(units.DAEMON, home)}"
        case Step.RELAUNCH:
            assert member.main and member.task
            if settings.relaunch_cmd:
                return f"<relaunch_cmd> {shlex.join([home, member.task.id, member.main.path])}"
            return f"{shlex.join(member.main.spawn_command(member.task))}  (FM_HOME={member.main.path})"

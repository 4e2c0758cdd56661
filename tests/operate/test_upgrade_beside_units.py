"""An upgrade leaves every running service on the new code, and `doctor` names one that is not."""

import os
import shutil
import sys

import pytest

from fm_guardian.host import proc, units
from tests.operate.test_units_end_only_their_own import starts_a_server, with_scripts
from tests.support.clone import offline_clone
from tests.support.fleet import QUICK, configure, dead_home, healthy_home, holder_pid
from tests.support.stand_in_agent import StandIn
from tests.support.world import PROJECT, is_running, wait_for

KEEPER_LOCK = ".fm-guardian-keeper.lock"


def start_as_d34695a_did(world, unit, argv, *properties):
    """With ExecStartEx, which systemd 252 cannot read back at a reload."""
    properties = [
        ("Type", "s", "exec"),
        ("CollectMode", "s", "inactive-or-failed"),
        ("ExecStartEx", "a(sasas)", 1, argv[0], len(argv), *argv, 1, "no-env-expand"),
        *properties,
    ]
    words = [word for each in properties for word in each]
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
    call = ("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", len(properties), *words, 0)
    world.run("busctl", "--user", "--", "call", *manager, *call)


def old_keeper(world, home):
    """It runs from another installation, as after a move from pipx to install.sh."""
    if not (venv := world.root / "old-venv").exists():
        venv.symlink_to(sys.prefix)
    start_as_d34695a_did(
        world,
        units.fleet_unit(str(home)),
        [venv / "bin/python", "-P", "-m", "fm_guardian", "watch", "--from-unit"],
        ("Description", "s", "fm-guardian: watcher for a home without a session"),
        ("Environment", "as", 2, f"FM_HOME={home}", f"PATH={os.environ['PATH']}"),
        ("KillMode", "s", "mixed"),
    )
    return holder_pid(home, KEEPER_LOCK)


def dead_checkout(world, name="main", watcher="exec sleep 600"):
    with_scripts(home := dead_home(world, name), watcher)
    return home


def next_keeper(home, old):
    wait_for(lambda: holder_pid(home, KEEPER_LOCK) != old, "a new keeper")
    assert not is_running(old)
    return proc.read(holder_pid(home, KEEPER_LOCK))


def on_old_code(world, **options):
    checks = world.fm_json("doctor", code=None, **options)["checks"]
    return [each for each in checks if each["check"] == "units" and "old code" in each["detail"]]


@pytest.mark.parametrize("case", ["configured", "reloaded", "paused", "named by hand"])
def test_the_keeper_of_the_first_release_is_replaced(world, manager, case):
    home = dead_checkout(world)
    configure(world, [world.home("other")] if case == "named by hand" else [home])
    old = old_keeper(world, home)
    if case == "reloaded":  # as after an upgrade that failed
        manager.ctl("daemon-reload")
    if case == "paused":
        world.fm("pause", home)
    assert "Warning: no watcher" not in world.fm("install").stdout
    assert next_keeper(home, old).argv[0] == sys.executable
    assert manager.active(units.MONITOR) and not on_old_code(world)
    world.session(home)
    unit = units.fleet_unit(str(home))
    wait_for(lambda: not list(world.run_dir.glob(f"systemd/*/{unit}*")), "its unit to leave nothing")


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_tmux_server_in_an_old_unit_outlives_the_upgrade(world, manager, is_plain):
    body, agent = starts_a_server(world, "exec sleep 600")
    home = dead_checkout(world, watcher=body)
    configure(world, [home], guardian=QUICK)
    old = old_keeper(world, home)
    relaunch = ["/usr/bin/tmux", "-S", world.run_dir / f"tmux-{os.getuid()}/mates", "new", "-d", "sleep 600"]
    agent()
    kept = (("ExitType", "s", "cgroup"), ("KillMode", "s", "process"))
    start_as_d34695a_did(world, "fm-relaunch-1-1.service", relaunch, *kept)
    if is_plain:  # its transient watcher gives way to an always-on one
        shutil.rmtree(home / "bin")
    world.fm("install")
    assert not is_running(old) and is_running(agent())
    world.tmux("-L", "mates", "has-session")
    if not is_plain:  # the server keeps the old unit loaded, so that is the one that a pass starts again
        second = next_keeper(home, old).pid
        manager.ctl("stop", units.fleet_unit(str(home)))
        assert next_keeper(home, second).argv[0] == sys.executable and is_running(agent())


def test_a_service_that_cannot_be_restarted_holds_no_other_back(world, manager):
    home, plain = dead_checkout(world), world.home("plain")
    StandIn.in_tmux(world, home=plain)
    configure(world, [home, plain])
    world.fm("install")
    world.fm("away", "on", "--home", plain)
    daemon = units.instance(units.DAEMON, str(plain))
    with open(f"{units.unit_dir()}/{daemon}.d/mine.conf", "w") as drop_in:
        drop_in.write("[Unit]\nRefuseManualStop=yes\n")
    keeper, monitor = holder_pid(home, KEEPER_LOCK), manager.show(units.MONITOR, "MainPID")
    assert f"Warning: {daemon} was not restarted" in world.fm("install").stdout
    next_keeper(home, keeper)
    assert manager.show(units.MONITOR, "MainPID") not in (monitor, "0")


def test_doctor_names_each_service_that_is_older_than_the_code(world, manager):
    home, (plain, _), away = dead_checkout(world), healthy_home(world, "plain"), world.home("away")
    StandIn.in_tmux(world, home=away)
    configure(world, [home, plain, away])
    world.fm("install")
    world.fm("away", "on", "--home", away)
    holder_pid(home, KEEPER_LOCK)
    assert not on_old_code(world)
    for folder in ("fm_guardian", "units"):  # as `pip install --upgrade` writes them
        shutil.copytree(PROJECT / folder, world.root / "upgraded" / folder)
    upgraded = {"PYTHONPATH": world.root / "upgraded"}
    (finding,) = on_old_code(world, env=upgraded)
    assert (finding["state"], finding["fix"]) == ("fail", "Run `fm-guardian install`.")
    assert set(finding["detail"].partition(": ")[2].split(", ")) == {
        units.MONITOR,
        units.fleet_unit(str(home)),
        units.instance(units.DAEMON, str(away)),
        *(units.instance(units.WATCHER, str(each)) for each in (plain, away)),
    }
    world.fm("install", env=upgraded)
    assert not on_old_code(world, env=upgraded)


def test_doctor_names_a_keeper_that_runs_from_another_installation(world, manager):
    world.fm("install", "--home", world.home("other"))
    old_keeper(world, home := dead_checkout(world))
    assert [each["detail"] for each in on_old_code(world)] == [f"on old code: {units.fleet_unit(str(home))}"]


def test_install_sh_leaves_the_installed_program_whole_until_the_new_one_is_ready(world, manager):
    """The timer's passes go on meanwhile, and one that finds no program raises the loudest alarm."""
    clone = offline_clone(world)
    world.script("pkg-config", "exit 1")  # building pystemd would take a minute
    world.run(clone / "install.sh", "--home", world.home(), timeout=250)
    venv = world.user / ".local/share/fm-guardian/venv"
    (installed,) = venv.glob("lib/*/site-packages/fm_guardian/__init__.py")
    old = installed.read_text()
    (clone / "fm_guardian/__init__.py").write_text(new := f"{old}# the next release\n")
    world.script("pkg-config", f"cp {installed} {world.root}/after-pip; exit 1")
    world.run(clone / "install.sh", timeout=250)
    assert ((world.root / "after-pip").read_text(), installed.read_text()) == (old, new)
    assert list(venv.parent.iterdir()) == [venv]
    world.run(venv / "bin/fm-guardian", "--version")

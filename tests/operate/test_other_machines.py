"""Machines and installations that differ from the one that the tests run on."""

import fcntl
import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

from fm_guardian.agents.occupancy import occupant
from fm_guardian.host import files, units
from fm_guardian.operate import machine
from fm_guardian.panes.model import Endpoint
from tests.support.fleet import configure, healthy_home, holder_pid, ledger
from tests.support.world import PROJECT, is_running, wait_for


def test_without_pystemd_the_pass_replaces_a_watcher_that_stopped_beating(world, manager):
    world.run(sys.executable, "-m", "venv", "--without-pip", world.root / "venv")
    (packages,) = world.root.glob("venv/lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("pystemd"):
            (packages / entry.name).symlink_to(entry)
    home, _ = healthy_home(world)
    configure(world, [home], guardian={"interval": "1s", "grace": "25s"})
    world.run(world.root / "venv/bin/python", "-P", "-m", "fm_guardian", "install")
    unit, hung = units.instance(units.WATCHER, str(home)), holder_pid(home)
    wait_for((world.run_dir / "fm-guardian/beats" / unit).exists)
    os.kill(hung, signal.SIGSTOP)
    wait_for(lambda: not is_running(hung) and holder_pid(home) != hung, "another watcher")
    assert f"{unit} stopped beating" in world.log()


@pytest.mark.parametrize(
    ("prefix", "mark", "command"),
    [
        ("fm-guardian/venv", "bin/pip", "./install.sh"),
        ("pipx", "pipx_metadata.json", "pipx inject fm-guardian pystemd"),
        ("tool", "uv-receipt.toml", "uv tool install --with pystemd"),
        ("conda", "bin/pip", "conda/bin/python -m pip install pystemd"),
        ("uv", "pyvenv.cfg", "uv pip install --python"),
    ],
)
def test_the_way_to_add_pystemd_fits_the_kind_of_installation(world, prefix, mark, command):
    (world.root / prefix / mark).parent.mkdir(parents=True)
    (world.root / prefix / mark).touch()
    assert command in machine.how_to_add_pystemd(str(world.root / prefix))


def test_install_finds_systemd_analyze_on_the_callers_path(world, manager):
    _, calls = ledger(world, "systemd-analyze", f'exec {shutil.which("systemd-analyze")} "$@"')
    world.fm("install", "--home", world.home())
    assert [call[0] for call in calls()] == ["verify"]


def test_a_lock_file_is_open_for_writing_as_nfs_requires(world, monkeypatch):
    modes = []
    monkeypatch.setattr(fcntl, "flock", lambda fd, _: modes.append(fcntl.fcntl(fd, fcntl.F_GETFL)))
    with files.exclusive(str(world.root / "lock"), wait=0):
        assert [mode & os.O_ACCMODE for mode in modes] == [os.O_RDWR]


@pytest.mark.parametrize(
    "words", [["--home", "/no/such"], ["--home=/no/such"], ["--home"], ["--home", "/", "-x"]]
)
def test_install_sh_refuses_bad_arguments_before_it_builds_anything(world, words):
    done = world.run(PROJECT / "install.sh", *words, code=None)
    assert done.returncode in (1, 2) and done.stderr.startswith("install.sh: ")
    assert list(world.user.iterdir()) == []


@pytest.mark.parametrize(
    ("manager_name", "wanted"),
    [
        ("apt-get", "pkg-config gcc python3-dev libsystemd-dev"),
        ("dnf", "pkgconf-pkg-config gcc python3.12-devel systemd-devel"),
        ("zypper", "pkg-config gcc python312-devel systemd-devel"),
        ("pacman", "pkgconf gcc systemd-libs"),
    ],
)
def test_each_package_manager_gets_its_own_names(world, manager_name, wanted):
    world.script(manager_name, "exit 1")
    script = f'. "$0"; PATH={world.bin}; pystemd_packages 3.12 3.9'
    if manager_name == "apt-get":
        script = script.replace("3.9", "3.12")
    assert world.run("bash", "-c", script, PROJECT / "scripts/setup-lib.sh").stdout.split() == wanted.split()


def test_a_dollar_sign_in_a_tmux_name_is_found_however_tmux_escapes_it(world):
    world.tmux("new-session", "-d", "-s", "s$y", "-n", "w$x", "sleep 600")
    world.tmux("new-window", "sleep 600")
    world.tmux("rename-window", "-t", "%1", "r$x")
    for target, pane in {"s$y:w$x": "%0", "s$y:r$x": "%1", "s$y:1": "%1"}.items():
        wait_for(lambda target=target, pane=pane: occupant(Endpoint("tmux", target)).pane == pane, target)


def test_a_tmux_client_that_its_server_turns_away_is_named(world):
    world.tmux("new-session", "-d", "-s", "fleet", "sleep 600")
    # What tmux 3.3a says to a newer server.
    world.script("tmux", "echo 'server exited unexpectedly' >&2; exit 1")
    try:
        found = occupant(Endpoint("tmux", "fleet:0"))
        checks = world.fm_json("doctor", code=1)["checks"]
    finally:
        (world.bin / "tmux").unlink()
    assert found.state == "unknown" and "older than the server" in found.detail
    assert any(one["check"] == "tmux" and str(world.run_dir) in one["detail"] for one in checks)

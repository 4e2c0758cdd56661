import os
import re
import shutil
import sys

import pytest

from fm_guardian.host import units
from fm_guardian.operate import machine
from tests.support.clone import offline_clone
from tests.support.fleet import QUICK, await_passes, configure, healthy_home, holder_pid, ledger, tree
from tests.support.ntfy import Ntfy
from tests.support.stand_in_agent import StandIn
from tests.support.world import COMMAND, is_running, wait_for


def findings(world, **options):
    found = {}
    for one in world.fm_json("doctor", code=None, **options)["checks"]:
        found.setdefault(one["check"], one)
    return found


def test_install_starts_the_timer_lists_the_fleet_and_upgrades_in_place(world, manager):
    home, session = healthy_home(world, "the 100% $HOME 'hömé' \"q\"")
    output = world.fm("install", "--home", home).stdout
    assert f"home={home}\tclass=healthy" in output and "no alarm channel can reach you" in output
    assert world.config.stat().st_mode & 0o777 == 0o600
    wait_for(lambda: world.fm_json("status", code=None)["last_pass"], "the first pass")
    first, written = holder_pid(home), world.config.read_text() + "# my note\n"
    world.config.write_text(written)
    world.fm("install", "--home", f"{home}/")
    assert world.config.read_text() == written
    assert holder_pid(home) != first
    assert {findings(world)[check]["state"] for check in ("manager", "bus", "units", "timer", "tools")} == {
        "ok"
    }

    world.fm("uninstall")
    assert (manager.active("fm-*"), list((world.user / ".config/systemd").rglob("fm-*"))) == ([], [])
    assert world.config.exists() and is_running(session.pid)
    world.fm("uninstall", "--purge")
    assert [path for path in world.user.rglob("*") if path.is_file()] == []


def test_status_is_right_as_soon_as_install_returns(world, manager):
    world.fm("install", "--home", healthy_home(world)[0])
    status = world.fm_json("status")
    assert status["last_pass"] and status["problems"] == []


def test_a_mistyped_home_is_refused_and_nothing_is_made(world, manager):
    before = tree(world.user)
    assert "does not exist" in world.fm("install", "--home", world.root / "mian", code=1).stderr
    assert tree(world.user) == before and not (world.root / "mian").exists()


def test_no_systemd_no_manager_and_no_bus_each_have_their_own_message_and_fix(world):
    home = world.home()
    hidden = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none /run/systemd && exec "$@"', "-", COMMAND]
    assert "no systemd" in world.run(*hidden, "install", "--home", home, code=1).stderr
    on_wsl = world.run(*hidden, "install", "--home", home, env={"WSL_DISTRO_NAME": "Debian"}, code=1)
    assert "/etc/wsl.conf" in on_wsl.stderr
    said = world.fm("install", "--home", home, code=1).stderr
    assert "no user manager runs" in said and "loginctl enable-linger" in said
    world.start_manager()
    (world.run_dir / "bus").unlink()
    said = world.fm("install", "--home", home, code=1).stderr
    assert "no bus: the user manager runs" in said and "dbus-user-session" in said
    assert findings(world)["bus"]["state"] == "fail"
    assert not world.config.exists()


def test_the_runtime_folder_is_derived_when_it_is_not_set(world):
    del os.environ["XDG_RUNTIME_DIR"]
    assert units.runtime_dir() == f"/run/user/{os.getuid()}"


def test_linger_falls_back_to_sudo_and_then_to_a_printed_line(world, manager):
    if machine.lingers():
        pytest.skip("this user lingers already")
    _, calls = ledger(world, "sudo", "exit 1")
    assert machine.linger_command() in world.fm("install", "--home", world.home()).stdout
    assert calls() == [["-n", "loginctl", "enable-linger", machine.user_name()]]
    assert findings(world)["linger"]["state"] == "fail"


def test_a_bare_shell_can_install_and_units_keep_the_path_recorded_earlier(world, manager):
    home, odd = world.home(tasks=["work"]), world.root / 'odd "$dir" 50%'
    odd.mkdir()
    _, alarms = ledger(world, "tell-me")
    shutil.move(world.bin / "tell-me", odd)
    configure(world, [home], guardian=QUICK, alarms={"escalate_cmd": "tell-me"})
    world.fm("install", env={"PATH": f"{odd}:{os.environ['PATH']}"})
    kept = [f"{name}={os.environ[name]}" for name in ("HOME", "XDG_RUNTIME_DIR", "DBUS_SYSTEM_BUS_ADDRESS")]
    world.run("env", "-i", *kept, f"PATH={world.bin}", COMMAND, "install")
    (home / "state/.lock").write_text("999999\n")
    wait_for(alarms, "a unit to find the program")
    assert sys.executable in manager.show(units.PASS, "ExecStart")


def test_units_go_where_the_manager_looks_whatever_the_shell_says(world, manager):
    os.environ["XDG_CONFIG_HOME"] = str(world.root / "only-in-the-shell")
    home, _ = healthy_home(world)
    world.fm("install", "--home", home)
    wait_for(lambda: world.fm_json("status", code=None)["last_pass"], "the first pass")
    assert findings(world)["units"]["state"] == "ok"


def test_the_timer_has_a_next_trigger_after_a_restart_and_status_fails_without_one(world, manager):
    configure(world, [healthy_home(world)[0]], guardian=QUICK)
    world.fm("install")
    manager.stop()
    manager.start()
    await_passes(world, 2)
    assert world.fm_json("status")["next_pass"]
    manager.ctl("stop", units.TIMER)
    assert "no next trigger" in world.fm("status", code=1).stdout
    wait_for(lambda: "the last pass finished" in world.fm("status", code=1).stdout)
    assert findings(world)["timer"]["fix"] == "Run `fm-guardian install`."


def test_a_bad_config_exits_78_is_not_restarted_and_clears_once_mended(world, manager):
    home, _ = healthy_home(world)
    configure(world, [home], guardian=QUICK)
    world.fm("install")
    good, unit = world.config.read_text(), units.instance(units.WATCHER, str(home))
    world.config.write_text(good + "graec = 1\n")
    assert "unknown key 'guardian.graec'" in world.fm("config", "check", code=78).stderr
    assert findings(world)["config"]["fix"] == "Did you mean guardian.grace?"
    manager.ctl("restart", unit, code=None)
    wait_for(lambda: manager.show(unit, "ActiveState") == "failed")
    assert (manager.show(unit, "ExecMainStatus"), manager.show(unit, "NRestarts")) == ("78", "0")
    manager.ctl("stop", units.TIMER, units.PASS)
    world.config.write_text(good)
    assert "systemd gave up on" in findings(world)["units"]["detail"]
    manager.ctl("start", units.TIMER)
    wait_for(lambda: manager.active(unit), "the pass to restart it")
    wait_for(lambda: all(one["closed"] for one in world.fm_json("report")["incidents"]), "the recovery")


def test_doctor_names_old_units_missing_tools_and_a_readable_config(world, manager):
    home = world.home(tasks=["work"], backend="herdr", window="default:w1:p1")
    world.fm("install", "--home", home)
    world.config.chmod(0o644)
    with open(f"{units.unit_dir()}/{units.PASS}", "a") as unit:
        unit.write("Nice=1\n")
    found = findings(world, env={"WSL_DISTRO_NAME": "Debian"})
    assert found["units"]["detail"] == "out of date: fm-guardian.service"
    assert found["tools"]["detail"] == "not on the units' PATH: herdr"
    assert "chmod 600" in found["config"]["fix"] and "vmIdleTimeout" in found["wsl"]["fix"]
    assert all(one["fix"] for one in found.values() if one["state"] != "ok")
    world.fm("doctor", code=1)


@pytest.mark.parametrize("with_manager", [True, False])
def test_the_demo_shows_every_class_a_wake_and_an_alarm_and_leaves_nothing(world, with_manager):
    manager = with_manager and world.start_manager()
    world.configure("not even TOML")
    (scratch := world.root / "tmp").mkdir()
    StandIn.in_tmux(world, harness="claude", window="my-own").play("401")
    before = tree(world.user)
    output = world.fm("demo", env={"TMPDIR": scratch}).stdout
    for part in (
        "billing (claude): crashed",
        "deploy (claude): asks for permission",
        "at its usage limit until",
    ):
        assert part in output
    assert "my-own" not in output
    asked, _, after = output.partition("The phone taps Allow")
    assert "[Allow]  [Deny]" in asked
    assert "deploy: allowed, this once" in after
    assert re.search("deploy.claude.+working", after)
    for part in ("idle", "healthy", "dead", "lapsed", "remote-skip", "wake 1:", "the session is gone"):
        assert part in output
    assert ("in the transient unit" if manager else "through arm_launcher") in output
    assert (tree(world.user), list(scratch.iterdir())) == (before, [])
    assert not manager or manager.active("fm-*") == []


@pytest.fixture
def clone(world):
    return offline_clone(world)


def test_install_sh_goes_on_without_pystemd_from_any_path_and_removes_itself(world, manager, clone):
    os.environ["XDG_DATA_HOME"] = str(world.root / "d'ata 5% $x")
    world.script("pkg-config", "exit 1")
    home, _ = healthy_home(world)
    done = world.run(clone / "install.sh", "--home", home, timeout=250)
    assert "Going on without pystemd" in done.stderr and "class=healthy" in done.stdout
    assert manager.show(units.instance(units.WATCHER, str(home)), "Type") == "exec"
    assert "no watchdog" in done.stdout
    command = world.user / ".local/bin/fm-guardian"
    wait_for(lambda: world.run(command, "status", code=None).returncode == 0, "a good status")
    python = world.root / "d'ata 5% $x/fm-guardian/venv/bin/python"
    assert f"python3.{sys.version_info.minor}" in os.readlink(python)
    python.unlink()
    assert f"Run {clone}/install.sh again" in world.run(command, "status", code=127).stderr
    world.run(clone / "install.sh", "--uninstall", timeout=250)
    assert not command.exists()
    assert (manager.active("fm-*"), command.is_symlink()) == ([], False)


def assert_it_works(world, command):
    assert "wake 1:" in world.run(command, "demo", cwd="/").stdout
    world.run(command, "install", "--home", healthy_home(world)[0], cwd="/")
    wait_for(lambda: world.run(command, "status", code=None, cwd="/").returncode == 0, "a good status")
    with Ntfy() as phone:
        world.run(command, "alarm", "add", phone.url, cwd="/")
        assert "(ntfy): sent" in world.run(command, "alarm", "test", cwd="/").stdout
        assert len(phone.messages) == 1


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_wheel_and_a_git_install_each_run_demo_and_install(world, manager, clone, source):
    world.run(sys.executable, "-m", "venv", world.root / "venv")
    pip, command = world.root / "venv/bin/pip", world.root / "venv/bin/fm-guardian"
    wanted = f"git+{clone.as_uri()}"
    if source == "wheel":
        world.run(pip, "wheel", "--no-deps", "-w", world.root, clone)
        (wanted,) = world.root.glob("*.whl")
    world.run(pip, "install", "--no-compile", wanted, timeout=250)
    shutil.rmtree(clone)
    assert_it_works(world, command)


def test_a_given_installation_runs_demo_install_and_alarm_test(world, manager):
    """For another Python, or other versions of the dependencies."""
    if not (command := world.outer.get("FM_TEST_COMMAND")):
        pytest.skip("FM_TEST_COMMAND is not set")
    assert_it_works(world, command)


def test_install_sh_alone_watches_every_agent(world, manager, clone):
    world.script("pkg-config", "exit 1")  # building pystemd would take a minute
    assert "Monitor: watching all your agents" in world.run(clone / "install.sh", timeout=250).stdout
    assert manager.active("fm-guardian-monitor.service")


def test_only_a_first_install_watches_every_agent_for_want_of_homes(world, manager):
    world.fm("alarm", "add", "command:true")
    assert "Monitor: watching all your agents" in world.fm("install").stdout
    world.configure("")
    assert "no home to guard" in world.fm("install", code=2).stderr


def test_only_the_flag_changes_which_agents_an_installed_guardian_watches(world, manager):
    world.fm("install", "--home", world.home())
    for flags, watch in (((), "homes"), (("--agents",), "all"), ((), "all")):
        world.fm("install", *flags)
        assert world.fm_json("config", "show")["settings"]["agents.watch"]["value"] == watch

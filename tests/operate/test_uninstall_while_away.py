"""`uninstall` ends each stay that `away on` began, since `away off` is about to be deleted."""

import shutil

import pytest

from fm_guardian.host import units
from tests.support.away import Stay
from tests.support.clone import offline_clone
from tests.support.fleet import configure, holder_pid
from tests.support.stand_in_agent import StandIn
from tests.support.world import PROJECT, is_running, report, wait_for

SAVED = "state/away-catch-up.txt"


def go_away(world, home, line="done: held back"):
    """With a busy session, so that the line stays in the buffer."""
    world.task(home, "api", kind="ship")
    agent = StandIn.in_tmux(world, "busy", window=f"w{len(list(world.root.glob('agent*')))}", home=home)
    world.fm("away", "on", "--home", home, env={"FM_POLL": 1, "FM_SIGNAL_GRACE": 1})
    report(home, "api", line)
    wait_for(lambda: line in (home / "state/.subsuper-escalations").read_text(), "the buffer")
    return agent


def assert_has_ended(home, said, line="done: held back"):
    assert f"catch-up escalation: api.status: {line}" in said
    assert line in (home / SAVED).read_text() and str(home / SAVED) in said
    assert not (home / "state/.afk").exists() and not (home / "state/.fm-guardian-away").exists()
    assert "fm-guardian away off" not in said


@pytest.mark.parametrize("line", ["done: held back", "blocked: no password"])
def test_a_checkout_and_a_plain_home_outside_the_config_both_return(world, manager, firstmate, line):
    checkout, plain = world.checkout(firstmate), world.home("the 100% $HOME 'hömé' \"q\" \\x41")
    configure(world, [checkout])
    world.fm("install")
    agents = [go_away(world, home, line) for home in (checkout, plain)]
    daemons = [holder_pid(home, ".supervise-daemon.lock") for home in (checkout, plain)]
    said = world.fm("uninstall", "--purge").stdout
    for home in (checkout, plain):
        assert_has_ended(home, said, line)
    assert ("bin/fm-afk-return.sh" in said) == line.startswith("blocked")
    assert manager.active("fm-*") == [] and not any(map(is_running, daemons))
    assert [(is_running(agent.pid), agent.received()) for agent in agents] == [(True, b"")] * 2
    assert [path for path in world.user.rglob("*") if path.is_file()] == []


def test_install_sh_ends_it_even_where_an_earlier_release_is_installed(world, manager):
    clone, home = offline_clone(world), world.home()
    world.script("pkg-config", "exit 1")  # building pystemd would take a minute
    world.run(clone / "install.sh", "--home", home, timeout=250)
    # An upgrade also works where the environment has been moved to another place.
    venv = world.user / ".local/share/fm-guardian/venv"
    venv.symlink_to(venv.rename(world.root / "moved"))
    world.run(clone / "install.sh", timeout=250)
    go_away(world, home)
    (package,) = venv.glob("lib/*/site-packages/fm_guardian")
    (package / "__init__.py").write_text('__version__ = "0.0.1"\n')
    (package / "operate/ending_stays.py").write_text("def end_all(*_): pass\n")
    offline = {"PIP_FIND_LINKS": ""}
    assert_has_ended(home, world.run(clone / "install.sh", "--uninstall", env=offline, timeout=250).stdout)
    assert manager.active("fm-*") == [] and not package.exists()


def test_a_stay_in_a_terminal_ends_too_with_no_manager(world):
    stay = Stay(world, "busy")
    configure(world, [stay.home])
    stay.on()
    report(stay.home, "api", "done: held back")
    wait_for(stay.buffered)
    assert_has_ended(stay.home, world.fm("uninstall").stdout)
    assert stay.daemon.wait(30) == 0


def test_a_stay_of_firstmates_own_is_left_alone(world, manager):
    home = world.checkout(PROJECT / "tests/support/firstmate/baseline")
    world.fm("install", "--home", home)
    (home / "state/.afk").write_text("1\n")
    world.fm("uninstall")
    assert (home / "state/.afk").exists() and not (home / SAVED).exists()


def test_a_return_that_fails_keeps_the_units_and_the_items(world, manager):
    home = world.checkout(PROJECT / "tests/support/firstmate/baseline")
    world.fm("install", "--home", home)
    go_away(world, home)
    (home / "bin/fm-afk-return.sh").write_text("#!/bin/sh\nexit 9\n")
    assert "nothing was uninstalled" in world.fm("uninstall", code=1).stderr
    assert manager.active(units.TIMER) and "held back" in (home / "state/.subsuper-escalations").read_text()


@pytest.mark.parametrize("hangs", [False, True])
def test_a_home_that_is_gone_or_hangs_does_not_prevent_it(world, manager, hung_mount, hangs):
    world.fm("install", "--home", world.home())
    home = world.home("lost")
    units.write_instance(units.DAEMON, str(home))
    shutil.rmtree(home)
    if hangs:
        home.symlink_to(hung_mount)
    assert (f"{home} may still be in away mode" in world.fm("uninstall").stdout) == hangs
    assert manager.active("fm-*") == []

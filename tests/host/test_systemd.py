import subprocess

import pytest

from fm_guardian.host import systemd, units
from fm_guardian.host.bus import BusError
from tests.support.world import wait_for


@pytest.mark.parametrize("path", ["/", "/home/captain/firstmate", "/tmp/é 日本" + "x" * 300])
def test_a_home_key_is_its_cksum_and_length(path):
    said = subprocess.run(["cksum"], input=path.encode(), capture_output=True, check=True).stdout
    assert units.home_key(path) == said.decode().replace(" ", "").strip()


def test_a_transient_unit_gets_its_words_literally_and_starts_once(world, manager):
    out, words = world.root / "out", "$HOME ${HOME} %u 'a b'"
    argv = ["/bin/sh", "-c", 'printf "%s|%s" "$1" "$WORDS" >"$0"; exec sleep 600', str(out), words]
    assert systemd.start_transient("t.service", argv, description="100%", env={"WORDS": words})
    assert not systemd.start_transient("t.service", argv, description="", env={})
    assert wait_for(out.read_text) == f"{words}|{words}"
    assert systemd.properties("t.service")["ActiveState"] == "active"
    systemd.stop("t.service")
    assert manager.active("t.service") == []


def test_a_transient_unit_can_be_restarted_after_a_reload(manager):
    systemd.start_transient("t.service", ["/bin/sleep", "600"], description="", env={})
    systemd.reload()
    systemd.restart("t.service")
    assert (manager.show("t.service", "LoadState"), manager.active("t.service")) == ("loaded", ["t.service"])


def test_a_missing_program_fails_the_start(manager):
    with pytest.raises(BusError, match="ended as 'failed'"):
        systemd.start_transient("t.service", ["/no/such/program"], description="", env={})


def test_no_bus_is_a_named_error(world):
    with pytest.raises(BusError, match="cannot be reached"):
        systemd.reload()

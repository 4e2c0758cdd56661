"""Whatever a release offered keeps working. Adding to it is free; removing or renaming fails here."""

import re
import sys

import pytest

from tests.contract.probes import PROBES
from tests.contract.snapshot import RELEASED
from tests.support.world import COMMAND

pytestmark = pytest.mark.timeout(900)  # a tour runs the command about a hundred times
PINS = [(path.parent.name, path.stem) for path in sorted(RELEASED.glob("*/*.txt"))]


@pytest.mark.parametrize(("release", "name"), PINS)
def test_every_released_fact_still_holds(world, release, name):
    released = set((RELEASED / release / f"{name}.txt").read_text().splitlines())
    assert len(released) > 20
    lost = sorted(released - PROBES[name](world, sys.prefix, release))
    assert not lost, "\n".join(lost)


def test_the_command_the_module_and_the_two_public_names_agree(world):
    names = (
        "import fm_guardian; from fm_guardian.__main__ import main; print(fm_guardian.__version__, main())"
    )
    said = world.run(COMMAND, "--version").stdout
    version = re.fullmatch(r"fm-guardian (\d+\.\d+\S*)\n", said)[1]
    assert world.run(sys.executable, "-m", "fm_guardian", "--version").stdout == said
    assert world.run(sys.executable, "-c", names, "--version").stdout == f"{said}{version} 0\n"

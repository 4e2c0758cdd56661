import os
import socket

import pytest

from tests.support.ntfy import Ntfy
from tests.support.real_agent import SETUPS, RealAgent

FOLDER = os.environ.get("FM_TEST_AGENTS")  # now, since a world replaces the environment


def pytest_runtest_setup():
    if not FOLDER:
        pytest.skip("FM_TEST_AGENTS is not set")
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "Real agents run only offline: run tests/bin/with-manager as root."


@pytest.fixture
def phone():
    with Ntfy() as server:
        yield server


@pytest.fixture(params=SETUPS)
def agent(request, world):
    """Each real agent in turn, set up but not started."""
    assert os.path.exists(f"{FOLDER}/bin/{request.param}"), f"{FOLDER}/bin has no {request.param}"
    made = RealAgent(world, os.path.abspath(FOLDER), request.param)
    yield made
    made.close()

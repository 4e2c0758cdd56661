import pytest

from fm_guardian.panes import tmux_servers


@pytest.fixture
def world(world, monkeypatch):
    """A scan finds every server of the user, so those of tests that run beside this one are left out."""
    find = tmux_servers.find
    monkeypatch.setattr(
        tmux_servers, "find", lambda: [each for each in find() if each.socket.startswith(f"{world.root}/")]
    )
    return world

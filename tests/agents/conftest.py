import pytest

from fm_guardian.panes import herdr_servers, tmux_servers


@pytest.fixture
def world(world, monkeypatch):
    """A scan finds every server of the user, so those of tests that run beside this one are left out."""

    def only_ours(find):
        return lambda *names: [each for each in find(*names) if each.socket.startswith(f"{world.root}/")]

    for servers in (tmux_servers, herdr_servers):
        monkeypatch.setattr(servers, "find", only_ours(servers.find))
    return world

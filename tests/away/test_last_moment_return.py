"""The person comes back while a delivery is already under way."""

import shutil

from tests.support.away import Stay
from tests.support.world import wait_for

# Removing `.afk` would send the daemon an inotify event, and it might stop for that reason alone.
# So `state` is a link, which this points at a copy without the flag: only a fresh look can tell.
TMUX_THAT_ENDS_THE_STAY = """
if [[ $* == *capture-pane* ]] && rm {root}/armed 2>/dev/null; then
  cp -a {root}/away {root}/back
  rm {root}/back/.afk
  ln -s {root}/back {root}/link
  mv -T {root}/link {state}
fi
exec {tmux} "$@"
"""


def test_nothing_is_typed_if_the_flag_goes_while_the_pane_is_being_read(world):
    stay = Stay(world, FM_HOUSEKEEPING_TICK=600)
    stay.state.symlink_to(stay.state.rename(world.root / "away"))
    wrapper = TMUX_THAT_ENDS_THE_STAY.format(root=world.root, state=stay.state, tmux=shutil.which("tmux"))
    world.script("tmux", wrapper)
    stay.on()
    (world.root / "armed").touch()
    stay.wake("check: too late to be typed")

    wait_for(lambda: stay.daemon.poll() is not None or stay.agent.received(), "the daemon to leave")
    assert stay.state.resolve().name == "back"
    assert stay.agent.received() == b""
    assert stay.daemon.wait(30) == 0
    assert stay.buffered() == ["check: too late to be typed"]

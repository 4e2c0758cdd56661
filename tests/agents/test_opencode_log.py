"""OpenCode's conversation, from the log that all its processes share."""

from datetime import UTC, datetime

from fm_guardian import settings
from fm_guardian.agents.scanner import Scanner
from tests.support.world import wait_for

# Each line of input is a title, and then perhaps a line for its log.
PROGRAM = r"""exec 9>>"$HOME/log/opencode.log"
while IFS="#" read -r title line; do
  [ -z "$line" ] || echo "$line" >&9
  printf '\033]0;%s\007' "$title"
done"""


def test_each_process_is_in_the_session_of_its_last_turn_until_its_title_changes(world):
    (world.user / "log").mkdir()
    program, scanner = world.script("opencode", PROGRAM), Scanner(settings.load())
    panes = {
        run: world.tmux("new-session", "-dP", "-F", "#{pane_id}", f"exec {program}") for run in ("a1", "b2")
    }

    def after(run, title, message=""):
        line = message and f"timestamp={datetime.now(UTC).isoformat()} level=INFO run={run} message={message}"
        world.tmux("send-keys", "-t", panes[run], f"{title}#{line}", "Enter")
        wait_for(lambda: world.tmux("display-message", "-p", "-t", panes[run], "#{pane_title}") == title)
        found = {each.agent.pane: each.agent.conversation for each in scanner.scan()}
        return [found[pane] for pane in panes.values()]

    after("b2", "OpenCode")
    assert after("a1", "OpenCode") == ["", ""]
    assert after("a1", "OpenCode 1", "loop session.id=ses_one step=0") == ["ses_one", ""]
    assert after("b2", "OC | Buoy", "loop session.id=ses_two step=0") == ["ses_one", "ses_two"]
    assert after("a1", "OC | Jetty") == ["ses_one", "ses_two"]
    after("b2", "OC | Buoy 2", "created id=ses_sub slug=x parentID=ses_two")
    assert after("b2", "OC | Buoy", "loop session.id=ses_sub step=0") == ["ses_one", "ses_two"]
    assert after("a1", "OpenCode") == ["", "ses_two"]  # /new
    assert after("a1", "OC | Slipway") == ["", "ses_two"]  # chosen from the list
    assert after("a1", "OC | Slipway 2", "loop session.id=ses_three step=0") == ["ses_three", "ses_two"]

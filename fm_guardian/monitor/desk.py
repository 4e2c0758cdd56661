"""Tells somebody who is typing in tmux of each stop, once, in the status line."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian.alarms.agent_incidents import StopKey
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.host import terminals
from fm_guardian.host.service import NEVER
from fm_guardian.host.text import listed
from fm_guardian.monitor.notify import TYPING_LASTS, Circumstances, Telling
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import tmux_clients, tmux_servers

_PAUSE = 2  # seconds with no key, before a message and after it; any key wipes it away
_PATIENCE = 10  # seconds that one try waits for such a pause


class Note(NamedTuple):
    name: str
    words: str
    due_at: float
    overdue_at: float  # until then it is not shown to somebody who is looking at its pane
    pane: tuple[str, str]  # the socket, and the pane's id


def note_of(
    each: WatchedAgent, alarm: Alarm, telling: Telling, around: Circumstances, now: float
) -> Note | None:
    """None if nobody is there to see it. The terminals' own times tell that, without a process."""
    agent = each.agent
    if now - around.typed_at > TYPING_LASTS + terminals.STEP:
        return None
    words = f"{alarm.headline} ({agent.target or agent.where or agent.cwd})"
    return Note(agent.name, words, telling.desk_at, telling.overdue_at, (agent.socket, agent.pane))


def line_for(notes: Sequence[Note]) -> str:
    if len(notes) > 1:
        return f"fm-guardian: see `fm-guardian status` for {listed(sorted(each.name for each in notes))}"
    return f"fm-guardian: {notes[0].name}: {notes[0].words}"


def show(notes: Mapping[StopKey, Note]) -> set[StopKey]:
    """Show them in the terminal that had the last key. Returns those that stayed long enough to be read."""
    sockets, give_up_at = [each.socket for each in tmux_servers.find()], time.monotonic() + _PATIENCE
    while time.monotonic() < give_up_at:
        clients = (each for socket in sockets for each in tmux_clients.attached(socket))
        client, now = max(clients, key=lambda each: each.typed_at, default=None), time.time()
        if client is None or now - client.typed_at > TYPING_LASTS:
            break
        in_view = client.socket, client.pane
        unseen = {key: each for key, each in notes.items() if each.pane != in_view or each.overdue_at <= now}
        if not unseen:  # what would never go to the phone has been seen in its pane
            return {key for key, each in notes.items() if each.overdue_at == NEVER}
        is_shown = now - client.typed_at > _PAUSE and tmux_clients.say(client, line_for([*unseen.values()]))
        time.sleep(_PAUSE if is_shown else 1)
        if is_shown and client in tmux_clients.attached(client.socket):
            return set(unseen)
    return set()

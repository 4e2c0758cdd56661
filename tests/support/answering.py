"""A monitor that listens to a phone."""

import json

from fm_guardian.settings import load
from fm_guardian.store import cards
from fm_guardian.store.database import open_store
from tests.support.monitoring import ignoring_others, start_monitor
from tests.support.world import wait_for


def configure(world, *urls, agents="", alarms="", guardian="", poll=1):
    world.configure(
        f"[watcher]\npoll = {poll}\n"
        f"[guardian]\n{guardian}\n"
        f'[agents]\nwatch = "all"\nask_after = 0\n{agents}\n{ignoring_others(world)}\n'
        f"[alarms]\nchannels = {json.dumps(urls)}\ngroup_wait = 1\n{alarms}\n"
    )


def in_store(read):
    with open_store(load(), write=False) as db:
        return read(db)


def is_heard():
    found = in_store(cards.listeners).values()
    return found and not any(each.problem for each in found)


def once_stored(notification):
    """A test can reply before the sender has noted Telegram's id of the message, which no person can."""
    wait_for(lambda: in_store(lambda db: cards.select(db, "ref = ?", notification.ref)), "the message's id")
    return notification


def listen(world, phone, **settings):
    configure(world, phone.answering_url, **settings)
    monitor = start_monitor(world)
    wait_for(is_heard, "the listener")
    return monitor

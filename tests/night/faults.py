"""The faults of a round of the homes. Each one strikes, and returns what must then come of it."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.home.layout import DAEMON_LOCK, WATCH_LOCK
from fm_guardian.host import proc, units
from tests.night.stage import AWAY, CHECKOUTS, MATES, SERVER, SOLO
from tests.support.world import COMMAND, report

GUARDIAN = "fm-guardian"  # what an alarm calls the guardian itself
DRAFT = "my unsent draft"


class Blow(NamedTuple):
    victim: str = ""  # a home or GUARDIAN. It must be repaired or alarmed, unless `repaired` is None
    repaired: Callable[[], object] | None = None
    lift: Callable[[], object] = lambda: None  # after a few seconds
    mend: Callable[[], object] = lambda: None  # by the operator, once the outcome is in


def forget_restarts(world):
    """Kills in separate rounds stand for separate nights, and must not add up to a restart loop."""
    shutil.rmtree(world.run_dir / "fm-guardian/restarts", ignore_errors=True)


def never():
    return False


def kill_session(stage, name):
    """Every death is judged from the processes, however it came about."""
    if not (session := stage.session(name)):
        return None
    stage.signal(session)
    stage.say(name)
    return Blow(name)


def stop_session(stage, name):
    session = stage.session(name)
    stage.signal(session, signal.SIGSTOP)
    stage.say(name)
    return Blow(name, never, mend=lambda: stage.signal(session, signal.SIGCONT))


def strike_holder(lock, number):
    def strike(stage, name):
        assert stage.wait(lambda: stage.holder(name, lock), 60), f"nothing holds {lock} in {name}"
        struck = stage.holder(name, lock)
        stage.say(name)
        stage.signal(struck, number)
        stage.say(name)
        return Blow(name, lambda: (now := stage.holder(name, lock)) and now.pid != struck.pid)

    return strike


def draft(stage, name):
    agent = stage.agents[name]
    stage.drafting.add(name)
    agent.draft(DRAFT)
    before = agent.received()
    stage.say(name)

    def clear():
        agent.typed_over_draft = getattr(agent, "typed_over_draft", b"") + agent.received()[len(before) :]
        if stage.session(name):
            agent.draft("")
        stage.drafting.remove(name)

    return Blow(name, never, mend=clear)


def fill(folder):
    with contextlib.suppress(OSError), open(folder / "ballast", "wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    return (folder / "ballast").unlink


def fill_home_disk(stage, name):
    free = fill(stage.homes[name])
    stage.say(name)
    with contextlib.suppress(OSError):  # a line that the disk cuts short, which the next report runs on from
        report(stage.homes[name], "work", "working:" + " on" * 1400)
    return Blow(name, never, mend=free)


def fill_store_disk(stage, _):
    return Blow(GUARDIAN, never, mend=fill(stage.store))


def break_channel(stage, _):
    phone = stage.phone
    stage.rng.choice((phone.down, phone.hang, phone.fail))()
    return Blow(GUARDIAN, lift=phone.up)  # which may say that it cannot hear the phone


def kill_sender(stage, _):
    """A test alarm makes sure that a sender runs, with whatever else is due."""
    stage.world.spawn(COMMAND, "alarm", "test", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def strike():
        sender = proc.read(int(stage.world.manager.show(units.SENDER, "MainPID")))
        return sender and proc.send_signal(sender, signal.SIGKILL)

    return Blow(GUARDIAN) if stage.wait(strike, 10) else None


def kill_tmux(stage, _):
    server = stage.world.tmux(*SERVER, "display-message", "-p", "#{pid}", code=None)
    if not server:
        return None
    os.kill(int(server), signal.SIGKILL)
    stage.wait(lambda: not any(map(stage.session, (*AWAY, *MATES))), 5)
    return Blow()


def restart_manager(stage, _):
    stage.world.manager.stop()
    for name in stage.rng.sample(MATES + SOLO, 2):
        stage.say(name)
    stage.world.manager.start()
    return Blow()


class Fault(NamedTuple):
    strike: Callable
    targets: tuple[str, ...] = ("",)
    weight: int = 1


# A round strikes in this order. A draft or a death comes before any report, since no look at a pane can
# rule out what happens in the instant after it.
FAULTS = {
    "draft": Fault(draft, AWAY, 2),
    "kill-session": Fault(kill_session, (*AWAY, *MATES, *SOLO, *CHECKOUTS), 7),
    "break-channel": Fault(break_channel, weight=3),
    "stop-session": Fault(stop_session, (*SOLO, *CHECKOUTS), 2),  # tmux would wake a stopped agent at once
    "kill-watcher": Fault(strike_holder(WATCH_LOCK, signal.SIGKILL), (*AWAY, *MATES, *SOLO, *CHECKOUTS), 4),
    "stop-watcher": Fault(strike_holder(WATCH_LOCK, signal.SIGSTOP), (*AWAY, *MATES, *SOLO), 3),
    "kill-daemon": Fault(strike_holder(DAEMON_LOCK, signal.SIGKILL), AWAY, 3),
    "stop-daemon": Fault(strike_holder(DAEMON_LOCK, signal.SIGSTOP), AWAY, 2),
    "kill-tmux": Fault(kill_tmux),
    "kill-sender": Fault(kill_sender, weight=2),
    "fill-home-disk": Fault(fill_home_disk, ("tiny",), 2),
    "fill-store-disk": Fault(fill_store_disk),
    "restart-manager": Fault(restart_manager),
}
# These take the monitor or its store away, so they come only when a round of the crew orders one.
ORDERED = ("fill-store-disk", "restart-manager")


def draw(rng, count, kinds, ordered=None):
    """A round's faults as (kind, home): at most one for each home, and no fleet-wide one twice."""
    chosen = {ordered: (ordered, "")} if ordered else {}
    for _ in range(count * 4):
        (kind,) = rng.choices(kinds, [FAULTS[kind].weight for kind in kinds])
        target = rng.choice(FAULTS[kind].targets)
        if len(chosen) < count:
            chosen.setdefault(target or kind, (kind, target))
    return sorted(chosen.values(), key=lambda fault: list(FAULTS).index(fault[0]))

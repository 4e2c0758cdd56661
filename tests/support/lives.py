"""One agent's life, given its events by hand, on a clock of its own."""

from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.host.clock import Instant
from fm_guardian.monitor import notify
from fm_guardian.monitor.continuation import ContinuationCase
from fm_guardian.monitor.life import Life, Look, Report, Trigger, step
from fm_guardian.monitor.notify import Circumstances
from fm_guardian.monitor.restore_policy import RestoreCase, StartSeen
from fm_guardian.observe.watched import Belonging, WatchedAgent
from fm_guardian.settings.loading import resolve
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.restores import Restore, RestoreOutcome

T0 = 1_800_000_000
DEFAULTS = resolve({"agents": {"watch": "all"}}, {})
REPAIRING = DEFAULTS._replace(restore=True, auto_continue=True)


def status(words, since=T0, **fields):
    """Such as `status("error overloaded")`."""
    state, _, cause = words.partition(" ")
    stop_id = "" if state in ("working", "idle", "unknown") else f"{state}-{since}"
    known = {"ended": state in ("crashed", "quit"), "stop_id": stop_id, "source": EvidenceSource.TRANSCRIPT}
    return AgentStatus(AgentState(state), StateCause(cause), since=since, **known | fields)


def agent(words="idle", name="api", role=AgentRole.NONE, started_at=T0 - 500, **fields):
    place = {"cwd": "/src/api", "backend": "tmux", "socket": "/s", "server": "s", "pane": "%1"}
    found = Agent(f"b:{name}:{started_at}", 1, "claude", started_at, name)._replace(**place | fields)
    belonging = Belonging("/home", role, name) if role else Belonging()
    return WatchedAgent(found, status(words) if isinstance(words, str) else words, belonging)


class Lived:
    def __init__(self, settings=REPAIRING, each=None, around=Circumstances()):  # noqa: B008
        self.settings, self.agent, self.around = settings, each or agent(conversation="c"), around
        self.life, self.now = Life(), Instant(T0, 5000, "boot")
        self.case = {}  # fields of its RestoreCase
        self.others, self.digest_waits, self.is_next = [], False, True

    def wait(self, seconds):
        self.now = self.now._replace(wall=self.now.wall + seconds, awake=self.now.awake + seconds)
        return self

    def move_the_clock(self, seconds):
        """As a suspend or a correction does."""
        self.now = self.now._replace(wall=self.now.wall + seconds)

    def give(self, event):
        done = step(self.life, event, self.now)
        self.life = done.life
        return done

    def show(self, words, **fields):
        """It has this state from now on."""
        self.agent = self.agent._replace(status=status(words, **{"since": self.now.wall} | fields))
        return self.look()

    def look(self):
        case = ContinuationCase(self.digest_waits, self.others)
        if self.agent.status.ended:
            case = RestoreCase(self.agent, **self.case)
        return self.give(Look(self.agent, self.settings, self.around.left_alone, case, self.is_next))

    def report(self, trigger, attempt=None, **fields):
        return self.give(Report(self.life.serial, trigger, attempt, **fields))

    def wait_until_due(self):
        """Returns the step that starts its action."""
        return self.wait(max(0, self.life.due_at - self.now.wall)).look()

    def type(self, problem=""):
        assert self.report(Trigger.ABOUT_TO_TYPE, text="continue").trigger
        self.report(Trigger.TYPED, problem=problem)
        self.look()

    def new_try(self, **fields):
        now, old = self.now, self.agent.agent
        attempt = Restore(
            old.fingerprint, old.name, RestoreOutcome.PENDING, now.wall, now.boot, awake=now.awake
        )
        return attempt._replace(conversation=old.conversation, ended_at=self.agent.status.since, **fields)

    def start(self, **fields):
        """Play the action that starts it, to its end."""
        attempt = self.new_try(**fields)
        assert self.report(Trigger.ABOUT_TO_OPEN, attempt).trigger
        attempt = attempt._replace(outcome=RestoreOutcome.STARTED, pane="%9")
        assert self.report(Trigger.ABOUT_TO_HAND_OVER, attempt).trigger
        self.report(Trigger.HANDED_OVER, attempt._replace(handed_over=True))

    def see_start(self, words="idle", runs=True, conversation="c"):
        new = agent(name=self.agent.agent.name, started_at=self.now.wall, conversation=conversation).agent
        seen = Observation(new, status(words, self.now.wall)) if words else None
        return self.give(StartSeen(self.settings, runs, seen))

    def come_back(self, message=""):
        """The agent that was started gets ready, and this is its life from now on."""
        self.see_start()
        self.wait(2).see_start()
        self.life = self.report(Trigger.SEATED, text=message).successor
        self.agent = agent(started_at=self.now.wall - 2, conversation="c")
        return self.show("idle")

    @property
    def duty(self):
        return notify.decide(self.agent, self.life, self.around, self.settings, self.now)

    @property
    def owner(self):
        return self.duty.next and self.duty.next.owner

    def alarms(self):
        """Those that are due."""
        due = (each for each in self.duty.tellings if each.due_at <= self.now.wall)
        return [
            notify.alarm_for(self.agent, self.life, each, self.around, self.settings, self.now)
            for each in due
        ]

    def told(self):
        return [each.cause for each in self.alarms()]

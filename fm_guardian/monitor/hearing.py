"""Who hears of an agent's stop, and when. Pure."""

from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.alarms import kinds
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole

RESET_PATIENCE = 300  # seconds after a limit's reset in which its work should move
TYPING_LASTS = 60  # seconds after a key in which its person counts as present


class TellReason(Enum):
    """Why the person is told now."""

    ASKS = auto()
    ERROR = auto()
    STALLED = auto()
    CRASHED = auto()
    TURN_CUT = auto()
    SESSION_QUIT = auto()
    UNKNOWN_TOO_LONG = auto()
    LIMITED = auto()
    NOT_MOVED_AFTER_RESET = auto()
    FINISHED = auto()
    REPORTED = auto()  # a worker's status line


class HoldBackReason(Enum):
    """Why the person is not told yet."""

    TOO_SOON = auto()
    SOMEBODY_TYPES = auto()
    SESSION_HEARS_FIRST = auto()
    PAUSED = auto()
    HOME_ALARM_TELLS = auto()
    BEING_CONTINUED = auto()
    BEING_RESTORED = auto()


class Circumstances(NamedTuple):
    """Everything besides an agent's state that the decision may depend on."""

    role: AgentRole = AgentRole.NONE
    session_can_act: bool = False  # of a worker's home
    home_is_guarded: bool = False  # it is configured and has work, so the pass reports its session's end
    is_main_session: bool = False  # and so is never relaunched
    quit_by_person: bool = False
    paused: bool = False
    typed_at: float = 0  # the last key in any of this user's tmux servers
    had_turn: bool = False
    continued_at: float | None = None  # when we continue it, or did
    failed_tries: int = 0  # continuations in a row that led to this stop
    gave_up: bool = False


class Hearing(NamedTuple):
    """One thing that the person is to be told, now or once nothing holds it back."""

    reason: TellReason
    family: str  # of its incident
    due_at: float
    held_by: HoldBackReason | None = None

    @property
    def needs_person(self) -> bool:
        """For someone who is looking: the delays that spare a phone do not count."""
        if kinds.look_up(f"{self.family}-").urgency is kinds.Urgency.QUIET:
            return False
        if self.held_by is HoldBackReason.TOO_SOON:  # these two may well end by themselves
            return self.reason not in (TellReason.UNKNOWN_TOO_LONG, TellReason.NOT_MOVED_AFTER_RESET)
        return self.held_by in (None, HoldBackReason.SOMEBODY_TYPES)


def decide(status: AgentStatus, around: Circumstances, settings: Settings, now: float) -> list[Hearing]:
    """What there is to tell about an agent in this state. Only a limit has two: itself, and its reset."""
    return [_hold_back(each, status, around, settings, now) for each in _by_state(status, around, settings)]


def decide_report(written_at: float, around: Circumstances, settings: Settings, now: float) -> Hearing:
    """For a worker's `needs-decision`, `blocked` or `failed` line."""
    hearing = Hearing(TellReason.REPORTED, kinds.AGENT_STOP, written_at + settings.ask_after)
    if around.paused:
        return hearing._replace(held_by=HoldBackReason.PAUSED)
    if around.session_can_act:  # it has had a wake, and the pass reports one that it leaves waiting
        return hearing._replace(held_by=HoldBackReason.SESSION_HEARS_FIRST)
    return hearing._replace(held_by=HoldBackReason.TOO_SOON) if now < hearing.due_at else hearing


def _by_state(status: AgentStatus, around: Circumstances, settings: Settings) -> list[Hearing]:
    since, in_home = status.since, around.role is not AgentRole.NONE
    end = kinds.AGENT_STOP if in_home else kinds.AGENT_END
    match status.state:
        case AgentState.ASKING:
            return [Hearing(TellReason.ASKS, kinds.AGENT_STOP, since + settings.ask_after)]
        case AgentState.ERROR:
            wait = settings.ask_after if status.retry_can_help else 0
            return [Hearing(TellReason.ERROR, kinds.AGENT_STOP, since + wait)]
        case AgentState.STALLED if status.cause is StateCause.NO_PROGRESS:  # `since` is its last progress
            return [
                Hearing(TellReason.STALLED, kinds.AGENT_STOP, since + settings.busy_max + settings.ask_after)
            ]
        case AgentState.STALLED if in_home:  # elsewhere, Ctrl-Z is its person's own doing
            return [Hearing(TellReason.STALLED, kinds.AGENT_STOP, since + settings.ask_after)]
        case AgentState.LIMITED:
            is_repeat = around.failed_tries > 0 and (status.until or 0) <= since
            found = [] if is_repeat else [Hearing(TellReason.LIMITED, kinds.AGENT_LIMIT, since)]
            if around.gave_up:
                found.append(Hearing(TellReason.NOT_MOVED_AFTER_RESET, kinds.AGENT_STOP, since))
            elif status.until is None and around.continued_at is not None:
                found.append(Hearing(TellReason.NOT_MOVED_AFTER_RESET, kinds.AGENT_STOP, around.continued_at))
            elif status.until is not None:
                overdue = max(status.until, since) + RESET_PATIENCE
                found.append(Hearing(TellReason.NOT_MOVED_AFTER_RESET, kinds.AGENT_STOP, overdue))
            return found
        case AgentState.CRASHED:
            return [Hearing(TellReason.CRASHED, end, since)]
        case AgentState.QUIT if around.quit_by_person:
            if around.is_main_session and around.home_is_guarded:  # they may be about to start it again
                return [Hearing(TellReason.SESSION_QUIT, kinds.AGENT_IDLE, since + settings.confirm)]
        case AgentState.QUIT | AgentState.UNKNOWN if status.ended and status.turn_cut:
            return [Hearing(TellReason.TURN_CUT, end, since)]
        case AgentState.UNKNOWN:
            family = end if status.ended else kinds.AGENT_STOP
            return [Hearing(TellReason.UNKNOWN_TOO_LONG, family, since + settings.wedge_after)]
        case AgentState.IDLE if settings.notify_idle and around.had_turn and not around.session_can_act:
            return [Hearing(TellReason.FINISHED, kinds.AGENT_IDLE, since)]
    return []


def _hold_back(
    hearing: Hearing, status: AgentStatus, around: Circumstances, settings: Settings, now: float
) -> Hearing:
    if around.paused:
        return hearing._replace(held_by=HoldBackReason.PAUSED)
    home_tells = status.ended and around.role is AgentRole.SESSION and around.home_is_guarded
    if home_tells and hearing.reason is not TellReason.SESSION_QUIT:
        return hearing._replace(held_by=HoldBackReason.HOME_ALARM_TELLS)
    if around.continued_at is not None and hearing.reason is not TellReason.LIMITED and status.failed:
        given = around.continued_at + settings.continue_after + settings.ask_after
        if now < given:
            return hearing._replace(due_at=given, held_by=HoldBackReason.BEING_CONTINUED)
        hearing = hearing._replace(due_at=min(hearing.due_at, given))
    if around.role is AgentRole.WORKER and around.session_can_act:
        began = status.since + (settings.busy_max if status.cause is StateCause.NO_PROGRESS else 0)
        if now < (outlasts := max(hearing.due_at, began + settings.wedge_after)):
            return hearing._replace(due_at=outlasts, held_by=HoldBackReason.SESSION_HEARS_FIRST)
    if now < hearing.due_at:
        return hearing._replace(held_by=HoldBackReason.TOO_SOON)
    if around.role is AgentRole.NONE:
        absent_at = min(around.typed_at + TYPING_LASTS, hearing.due_at + settings.wedge_after)
        if now < absent_at:
            return hearing._replace(due_at=absent_at, held_by=HoldBackReason.SOMEBODY_TYPES)
    return hearing

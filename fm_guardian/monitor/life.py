"""An agent's life cycle: its phases, what moves it between them, and what is remembered. See `step`."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from fm_guardian.alarms.incidents import Outcome
from fm_guardian.host.clock import Instant
from fm_guardian.store.agent_rows import NextAction, RestorePlan
from fm_guardian.store.restores import Restore


class Phase(StrEnum):
    """The values are stored."""

    RUNNING = "running"  # it works, or its turn has ended well
    UNCLEAR = "unclear"  # it ran, and now cannot be read
    STOPPED = "stopped"  # and we will not continue it
    REOPENED = "reopened"  # it may not have come back as it was, so it waits for a prompt
    CONTINUE_DUE = "continue-due"
    CHECKING = "checking"  # a last look at its pane; no key has been sent
    TYPING = "typing"
    CONTINUED = "continued"  # and it has not moved yet
    TRYING = "trying"  # it has moved, but may be about to fail again
    DOWN = "down"  # it has ended, and we will not restore it
    RESTORE_DUE = "restore-due"
    PREPARING = "preparing"  # its command is being made; nothing has been started
    OPENING = "opening"  # a pane is being opened
    HANDING_OVER = "handing-over"  # that pane is being given the command
    STARTING = "starting"
    STUCK = "stuck"  # it was started, and does not get ready
    DIAGNOSING = "diagnosing"  # it exited as it started, and its pane is being read
    SEATING = "seating"  # it is ready, and is being given its place in its home
    GONE = "gone"


class Trigger(Enum):
    # What a look shows.
    RUNS = auto()
    UNREADABLE = auto()
    STOPS = auto()
    AWAITS_PROMPT = auto()
    CONTINUE_LATER = auto()
    CONTINUE_NOW = auto()
    HAS_NOT_MOVED = auto()
    MOVES = auto()
    STAYS_DOWN = auto()
    RESTORE_LATER = auto()
    RESTORE_NOW = auto()
    # What the pane of a restore shows.
    NOT_READY = auto()
    GOT_STUCK = auto()
    READY = auto()
    EXITED = auto()
    NEVER_RAN = auto()
    # An action asks before each effect, and goes ahead only once its new phase is stored.
    ABOUT_TO_CLOSE_MENU = auto()
    ABOUT_TO_TYPE = auto()
    ABOUT_TO_OPEN = auto()
    ABOUT_TO_HAND_OVER = auto()
    # How an action ends.
    TYPED = auto()
    HANDED_OVER = auto()
    SEATED = auto()
    FAILED = auto()
    PUT_OFF = auto()  # it had no effect
    INTERRUPTED = auto()  # its monitor ended
    # From a person, and from the roster.
    RESTORE_ASKED = auto()
    FORGET_ASKED = auto()
    LEFT = auto()


class Action(Enum):
    """`actions.py` has a function for each."""

    CONTINUE = auto()
    START = auto()
    READ_EXIT = auto()
    SEAT = auto()


class Transition(NamedTuple):
    phases: tuple[Phase, ...]
    trigger: Trigger
    to: Phase | None  # None: it stays
    action: Action | None = None


P, T = Phase, Trigger
_GOING = (P.RUNNING, P.UNCLEAR, P.TRYING)
_AT_REST = (*_GOING, P.STOPPED, P.REOPENED, P.CONTINUE_DUE, P.CONTINUED)
_ALIVE = (*_AT_REST, P.CHECKING)  # a look may cancel an action that has had no effect yet
_NOT_STARTED = (P.DOWN, P.RESTORE_DUE, P.PREPARING)
STARTED = (P.STARTING, P.STUCK, P.SEATING)
_ENDED = (*_NOT_STARTED, P.OPENING, P.HANDING_OVER, *STARTED, P.DIAGNOSING)

# A trigger that has no row for a phase changes nothing.
TRANSITIONS = (
    Transition(_ALIVE, T.RUNS, P.RUNNING),
    Transition(_ALIVE, T.STOPS, P.STOPPED),
    Transition(_ALIVE, T.AWAITS_PROMPT, P.REOPENED),
    Transition(_GOING, T.UNREADABLE, P.UNCLEAR),
    Transition((P.STOPPED, P.CONTINUE_DUE, P.CHECKING), T.UNREADABLE, P.STOPPED),
    Transition((P.CONTINUED,), T.UNREADABLE, None),
    # Continuing.
    Transition(_ALIVE, T.CONTINUE_LATER, P.CONTINUE_DUE),
    Transition(_AT_REST, T.CONTINUE_NOW, P.CHECKING, Action.CONTINUE),
    Transition((P.CHECKING, P.TYPING), T.ABOUT_TO_CLOSE_MENU, P.TYPING),
    Transition((P.CHECKING, P.TYPING), T.ABOUT_TO_TYPE, P.TYPING),
    Transition((P.CHECKING, P.TYPING), T.TYPED, P.CONTINUED),
    Transition((P.CHECKING, P.TYPING), T.PUT_OFF, P.CONTINUE_DUE),
    Transition((P.CHECKING, P.TYPING), T.INTERRUPTED, P.CONTINUE_DUE),
    Transition(_ALIVE, T.HAS_NOT_MOVED, P.CONTINUED),
    Transition(_ALIVE, T.MOVES, P.TRYING),
    # Restoring.
    Transition((*_ALIVE, *_NOT_STARTED), T.STAYS_DOWN, P.DOWN),
    Transition((*_ALIVE, *_NOT_STARTED), T.RESTORE_LATER, P.RESTORE_DUE),
    Transition((*_ALIVE, P.DOWN, P.RESTORE_DUE), T.RESTORE_NOW, P.PREPARING, Action.START),
    Transition((P.PREPARING,), T.ABOUT_TO_OPEN, P.OPENING),
    Transition((P.OPENING,), T.ABOUT_TO_HAND_OVER, P.HANDING_OVER),
    Transition((P.HANDING_OVER,), T.HANDED_OVER, P.STARTING),
    Transition((P.PREPARING, P.OPENING, P.HANDING_OVER), T.PUT_OFF, P.RESTORE_DUE),
    Transition((P.PREPARING, P.OPENING), T.INTERRUPTED, P.RESTORE_DUE),
    Transition((P.HANDING_OVER, P.DIAGNOSING, P.SEATING), T.INTERRUPTED, P.STARTING),
    Transition((P.STARTING, P.STUCK), T.NOT_READY, None),
    Transition((P.STARTING, P.STUCK), T.GOT_STUCK, P.STUCK),
    Transition((P.STARTING, P.STUCK), T.READY, P.SEATING, Action.SEAT),
    Transition((P.SEATING,), T.SEATED, P.GONE),
    Transition(STARTED, T.EXITED, P.DIAGNOSING, Action.READ_EXIT),
    Transition(STARTED, T.NEVER_RAN, P.RESTORE_DUE),
    Transition((P.PREPARING, P.OPENING, P.HANDING_OVER, *STARTED, P.DIAGNOSING), T.FAILED, P.DOWN),
    # Requests, and the end.
    Transition(_ENDED, T.RESTORE_ASKED, None),
    Transition(_ENDED, T.FORGET_ASKED, P.GONE),
    Transition((*_ALIVE, P.TYPING, *_ENDED), T.LEFT, P.GONE),
)

# Who owns each phase. A phase that is in neither is the person's, or a worker's session's.
NO_STOP = (P.RUNNING, P.TRYING, P.GONE)
OURS = {
    P.UNCLEAR: NextAction.WATCH,
    **dict.fromkeys((P.CONTINUE_DUE, P.CHECKING, P.TYPING, P.CONTINUED), NextAction.CONTINUE),
    **dict.fromkeys(
        (P.RESTORE_DUE, P.PREPARING, P.OPENING, P.HANDING_OVER, P.STARTING, P.DIAGNOSING, P.SEATING),
        NextAction.RESTORE,
    ),
}


class Stop(NamedTuple):
    id: str
    began: Instant
    cause: str  # its status's cause, or else its state


class Debt(StrEnum):
    """Whether an idle agent is owed a message, as after a restore."""

    NONE = ""
    OWED = "owed"
    TYPED = "typed"  # and it has not moved yet


class Continuation(NamedTuple):
    """What we have typed for an agent since its last turn that ended well."""

    debt: Debt = Debt.NONE
    message: str = ""  # that is owed; empty for `agents.continue_text`
    cuts: int = 0  # how often a crash has cut this turn
    failure: str = ""  # the id of its latest failed turn
    is_inherited: bool = False  # that failure is older than this run of the agent
    first: Stop | None = None  # the failure that began a run of them
    tries: int = 0  # the continuations that have failed in that run
    is_answered: bool = False  # the latest failure has had its continuation
    menu_keys: int = 0  # sent for the latest failure
    text: str = ""  # that may stand in its composer
    typed: Instant | None = None


class StartSign(StrEnum):
    """What an agent that a restore has started shows."""

    NOTHING_YET = ""
    READY = "ready"
    DIALOG = "dialog"
    OTHER_CONVERSATION = "other-conversation"
    NEVER_READY = "never-ready"


class Life(NamedTuple):
    """One process's. The field names are the stored keys; the records inside it are stored by position."""

    phase: Phase = Phase.RUNNING
    stop: Stop | None = None  # as its status shows it now
    reason: str = ""  # why it is to be continued, or is not
    due_at: float | None = None  # when we act on it next
    serial: int = 0  # of its latest action; a report from an earlier one is out of date
    tried: Instant | None = None  # when we first acted on this stop
    put_off: Instant | None = None
    continuation: Continuation = Continuation()
    plan: RestorePlan | None = None
    request: int = 0  # the id of a person's request to restore it
    attempt: Restore | None = None  # the latest try to restore it
    sign: StartSign = StartSign.NOTHING_YET
    sign_since: Instant | None = None
    strangers: tuple[str, ...] = ()  # those that came up in another conversation, by fingerprint
    origin: Restore | None = None  # the try that started this process
    doubt: str = ""  # why that only reopened it, until it gets a prompt
    outcome: Outcome = Outcome.NONE  # once it is gone

"""An agent's state from its screen and title: a pure function. An unfamiliar screen is never idle."""

import re

from fm_guardian.agents.messages import MessageTime, quoted
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.program import AgentProgram, ScreenRules
from fm_guardian.agents.screen_view import ScreenView, find_dialog
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.host.files import short_hash
from fm_guardian.panes.composer import ComposerReading, classify
from fm_guardian.panes.model import Capture, NativeStatus, TypingCause
from fm_guardian.panes.reasons import ComposerReason, ComposerVerdict
from fm_guardian.panes.screen import Screen, Unreadable, plain_text
from fm_guardian.settings import Settings

# Nothing may be typed there, but the agent's main composer is on the screen.
_COMPOSER_SHOWN = (ComposerReason.SHELL_MODE, ComposerReason.UNSTYLED)
DISCONNECTED = "disconnected"  # the key of that error, which no record shows
_STARTUP = r"(?i)\btrust|text style|login method|sign in with|API key|bypass permissions|working directory"
_CLOCKS_AND_SPINNERS = re.compile(r"\b\d+(\.\d+)? ?(ms|[smh])\b|\W+")


def judge_screen(
    capture: Capture, program: AgentProgram, shown: MessageTime, settings: Settings
) -> AgentStatus:
    return read_screen(capture, program, shown, settings)[0]


def read_screen(
    capture: Capture, program: AgentProgram, shown: MessageTime, settings: Settings
) -> tuple[AgentStatus, Mode]:
    """`shown` is when the screen last changed, from which a limit's reset time is read."""
    try:
        screen = Screen(capture.screen)
    except Unreadable as error:
        remark = error.reason.explanation
        return AgentStatus(AgentState.UNKNOWN, source=EvidenceSource.SCREEN, remark=remark), Mode()
    reading = classify(
        capture.screen,
        capture.cursor,
        program.profile,
        busy_re=settings.busy_re,
        placeholder_re=settings.placeholder_re,
        parsed=screen,
    )
    view = ScreenView(screen, reading.place, reading.hint, shown)
    status = _read(view, reading, program.screen)._replace(source=EvidenceSource.SCREEN)
    if status.state is AgentState.IDLE and program.is_only_a_name:  # its stops would look the same
        status = status._replace(state=AgentState.UNKNOWN, remark="we do not know its screens")
    status = _with_title(status, capture, program.screen)
    status = status._replace(
        key=status.key or short_hash(status.quote), progress=_progress_mark(view, reading.busy_row)
    )
    # Only beside its own composer: anywhere else, those words could be the model's.
    is_own = _has_composer(view, reading) and reading.reason is not ComposerReason.SHELL_MODE
    return status, _mode_in(screen.rows, reading.place, program) if is_own else Mode()


def mode_left_on(screen: bytes, program: AgentProgram) -> Mode:
    """What the pane of an agent that has ended still shows of its mode."""
    return _mode_in(plain_text(screen).split("\n"), None, program)


def _mode_in(rows: list[str], composer: range | None, program: AgentProgram) -> Mode:
    read = program.resume.modes.on_screen if program.resume else None
    return read(rows, composer) if read else Mode()


def _read(view: ScreenView, reading: ComposerReading, rules: ScreenRules) -> AgentStatus:
    has_composer = _has_composer(view, reading)
    if not has_composer and (asking := _dialog(view, rules)):
        return asking
    if reading.busy and reading.reason is not ComposerReason.SHELL_PROMPT:
        if rules.disconnected and re.search(rules.disconnected, reading.busy_row):
            remark = "it has lost its server"
            return AgentStatus(AgentState.ERROR, StateCause.OTHER, remark=remark, key=DISCONNECTED)
        return AgentStatus(AgentState.WORKING)
    if not has_composer:
        return AgentStatus(AgentState.UNKNOWN, remark=reading.explanation)
    if rules.last_stop and (stop := rules.last_stop(view)):
        return stop
    if reading.starting:
        return AgentStatus(AgentState.UNKNOWN, remark="it is still starting")
    return AgentStatus(AgentState.IDLE)


def _has_composer(view: ScreenView, reading: ComposerReading) -> bool:
    # An old prompt in the history looks like a composer with no frame, but has entries under it.
    if reading.reader == "bare" and any(row[:1].strip() for row in view.screen.rows[reading.place.stop :]):
        return False
    return reading.verdict is not ComposerVerdict.UNKNOWN or reading.reason in _COMPOSER_SHOWN


def _dialog(view: ScreenView, rules: ScreenRules) -> AgentStatus | None:
    dialog = find_dialog(view.screen.rows, "|".join(rules.dialogs.values()))
    if dialog is None:
        return None
    known = next((cause for cause, pattern in rules.dialogs.items() if re.search(pattern, dialog.text)), None)
    if known is None and rules.limit_menu and (limit := rules.limit_menu(view, dialog)):
        return limit._replace(menu_open=True)
    cause = known or (StateCause.STARTUP if re.search(_STARTUP, dialog.text) else StateCause.OTHER)
    key = short_hash(_CLOCKS_AND_SPINNERS.sub("", dialog.prompt))
    return AgentStatus(AgentState.ASKING, cause, quote=quoted(dialog.prompt), menu_open=True, key=key)


def _with_title(status: AgentStatus, capture: Capture, rules: ScreenRules) -> AgentStatus:
    """The title, and the backend's own word, settle a screen that we cannot read."""
    if status.state not in (AgentState.UNKNOWN, AgentState.WORKING):
        return status
    if rules.asking_title and re.match(rules.asking_title, capture.title):
        return AgentStatus(AgentState.ASKING, StateCause.OTHER, EvidenceSource.TITLE, menu_open=True)
    if status.state is AgentState.WORKING:
        return status
    if rules.working_title and re.match(rules.working_title, capture.title):
        return AgentStatus(AgentState.WORKING, source=EvidenceSource.TITLE)
    if capture.obstacle is TypingCause.BLOCKED:
        return AgentStatus(AgentState.ASKING, StateCause.OTHER, EvidenceSource.SERVER, menu_open=True)
    if capture.native is NativeStatus.BUSY:
        return AgentStatus(AgentState.WORKING, source=EvidenceSource.SERVER)
    return status


def _progress_mark(view: ScreenView, busy_row: str) -> str:
    """A hash of the history, without what moves while nothing happens: spinners, clocks and tips."""
    rows = [row.strip() for row in view.screen.rows[: view.composer.start or None]]
    if busy_row and busy_row in rows:
        rows = rows[: rows.index(busy_row)]
    return short_hash(_CLOCKS_AND_SPINNERS.sub("", " ".join(rows)))

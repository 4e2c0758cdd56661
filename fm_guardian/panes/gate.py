"""Whether a pane may be typed into: a pure decision from its occupant and one capture."""

from typing import NamedTuple

from fm_guardian.panes.composer import ComposerReading, classify
from fm_guardian.panes.model import Capture, NativeStatus, Occupant, OccupantKind, TypingCause
from fm_guardian.panes.profiles import Profile
from fm_guardian.panes.reasons import ComposerReason, ComposerVerdict
from fm_guardian.settings import Settings


class TypingCheck(NamedTuple):
    occupant: Occupant
    reading: ComposerReading
    cause: TypingCause  # false when typing is allowed
    detail: str
    native: NativeStatus = NativeStatus.UNKNOWN
    harness: str = ""
    needs_paste: bool = False
    capture: Capture | None = None

    @property
    def agent_has_keys(self) -> bool:
        """Whether keys would reach the wanted agent, whatever it shows."""
        return self.cause in (TypingCause.NONE, TypingCause.BUSY, TypingCause.PENDING, TypingCause.UNKNOWN)


def unread(found: Occupant) -> TypingCheck:
    """The check of a pane that is missing, or could not be read."""
    cause = TypingCause.TARGET_LOST if found.state is OccupantKind.MISSING else TypingCause.UNREADABLE
    reading = ComposerReading(ComposerVerdict.UNKNOWN, ComposerReason.NO_CAPTURE)
    return TypingCheck(found, reading, cause, found.detail, NativeStatus.UNREADABLE)


def decide(
    found: Occupant, capture: Capture, profile: Profile | None, wrong_agent: str, settings: Settings
) -> TypingCheck:
    """`wrong_agent` says why the foreground program is not the wanted agent, if it is not."""
    reading = classify(
        capture.screen,
        capture.cursor,
        profile,
        busy_re=settings.busy_re,
        placeholder_re=settings.placeholder_re,
    )
    if capture.native is NativeStatus.BUSY and not _is_plainly_idle(reading, profile):
        reading = reading._replace(busy=True)
    if capture.obstacle:
        reading = reading._replace(verdict=ComposerVerdict.UNKNOWN, reason=ComposerReason(capture.obstacle))
    if wrong_agent:
        cause, detail = TypingCause.NOT_THE_AGENT, wrong_agent
    elif capture.obstacle:
        cause, detail = capture.obstacle, reading.explanation
    elif reading.busy:
        cause, detail = TypingCause.BUSY, "the agent is in a turn"
    elif reading.verdict is ComposerVerdict.EMPTY:
        cause, detail = TypingCause.NONE, reading.explanation
    else:
        cause, detail = TypingCause(reading.verdict), reading.explanation
    needs_paste = profile is not None and profile.needs_paste
    return TypingCheck(
        found, reading, cause, detail, capture.native, needs_paste=needs_paste, capture=capture
    )


def _is_plainly_idle(reading: ComposerReading, profile: Profile | None) -> bool:
    """A background job pins herdr at `working`, so where we know the agent's own busy signs, they decide."""
    if profile is None or profile.generic or not (profile.busy_footer or profile.busy_status):
        return False
    return reading.verdict is ComposerVerdict.EMPTY

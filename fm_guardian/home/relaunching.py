"""What a main home can say about the relaunch of one of its secondmates."""

import contextlib
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.errors import GuardianError

# Gives the context in which the command that starts the agent must run.
Launching = Callable[[], contextlib.AbstractContextManager[None]]


class MateHoldReason(StrEnum):
    THEIR_TURN = "firstmate-goes-first"
    LOCKED = "firstmate-holds-lock"
    STARTING = "firstmate-relaunched"
    GAVE_UP = "firstmate-gave-up"
    UNREADABLE = "firstmate-unreadable"
    UNSUPPORTED = "unsupported"


class MateHold(NamedTuple):
    """Why a dead secondmate is not ours to relaunch now."""

    reason: MateHoldReason
    detail: str


class RelaunchWithdrawn(GuardianError):
    """Nothing was started, and nothing failed, so the attempt does not count."""

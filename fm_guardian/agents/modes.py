"""The permissions and the model that an agent has, which a person can change while it runs. Pure."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.agents.resume import Option

_KEY_RECORDED_WITHIN = 0.5  # seconds by which we may hear of a prompt's Enter after its record


class Mode(NamedTuple):
    """What one source says. A field that it does not give is empty. It is stored by position."""

    permissions: str = ""  # in the words of the agent's screen, where that shows them
    model: str = ""
    at: float = 0  # when the source last said so
    grants: str = ""  # a hash of what the permissions allow in detail
    effort: str = ""
    asked_model: str = ""  # that of its last request, which need not be the one that was chosen
    preset: bool = False  # the permissions are a named set of the agent's, and not made up by its flags
    reapplied: bool = False  # the agent takes its own record of this mode up again when it resumes
    folder: str = ""  # where it worked, if its process stays in another
    withdrawn: tuple[str, ...] = ()  # the flags of which a person has taken back some grant
    default_model: str = ""  # the one that its variables name


class ModeRules(NamedTuple):
    order: tuple[str, ...]  # the permissions, narrowest first
    apply: Callable[[list[Option], Mode], list[Option]]  # a launch's options, changed to give that mode
    others: str = ""  # a pattern for further permissions that can be given, but not compared
    # From a screen's rows and its composer's. There is no composer once the agent has ended.
    on_screen: Callable[[list[str], range | None], Mode] | None = None
    in_transcript: Callable[[str, float], Mode] | None = None  # from its path, and the agent's start

    def knows(self, permissions: str) -> bool:
        return permissions in self.order or bool(self.others and re.fullmatch(self.others, permissions))

    def is_within(self, one: str, other: str) -> bool:
        """Whether `one` is known to allow no more than `other`."""
        if one in self.order and other in self.order:
            return self.order.index(one) <= self.order.index(other)
        return one == other or one == self.order[0]


class ModeEvidence(NamedTuple):
    recorded: Mode = Mode()
    shown: Mode = Mode()  # at the last look that showed one
    left: Mode = Mode()  # on the screen after its end
    watched: bool = True  # a monitor was looking until it ended
    unread_key_at: float = 0  # the last key in a terminal that we cannot read


def last_mode(evidence: ModeEvidence, rules: ModeRules) -> tuple[Mode, str]:
    """The mode that the agent had last. Where that cannot be told: the narrowest, and why."""
    recorded, shown, left, watched, unread_key_at = evidence
    later, earlier = (shown, recorded) if shown.at >= recorded.at else (recorded, shown)
    permissions = later.permissions or earlier.permissions
    mode = (
        recorded._replace(model=shown.model, asked_model="") if later is shown and shown.model else recorded
    )

    def untold(why: str) -> tuple[Mode, str]:
        return narrowest(mode, rules), f"its last mode cannot be told, since {why}"

    if not permissions or (rules.on_screen and not (recorded.at or shown.permissions or left.permissions)):
        return untold("neither its records nor its screen showed one")
    if rules.on_screen and not (watched or left.permissions or permissions == rules.order[0]):
        return untold("a key can change it unrecorded, and the monitor was not running")
    if (
        rules.on_screen
        and unread_key_at > recorded.at + _KEY_RECORDED_WITHIN
        and permissions != rules.order[0]
    ):
        return untold("a key can change it unrecorded, and its terminal had input after its last prompt")
    # Another program may have drawn on the screen since the end, so that can only narrow.
    if left.permissions and not rules.is_within(permissions, left.permissions):
        if not rules.is_within(left.permissions, permissions):
            return untold("its screen showed another at its end")
        permissions = left.permissions
    if not rules.knows(permissions):
        return untold(f'we do not know the mode "{permissions}"')
    return mode._replace(permissions=permissions, model=left.model or mode.model), ""


def narrowest(mode: Mode, rules: ModeRules) -> Mode:
    return mode._replace(permissions=rules.order[0], grants="", preset=False)


def difference(wanted: Mode, found: Mode) -> str:
    """How a restored agent's mode differs from the one that it was to have. Empty if it does not."""
    if not found.permissions:
        return "it does not show which mode it is in"
    if found.permissions != wanted.permissions:
        return f"it came up in {found.permissions} mode, and not in {wanted.permissions} mode"
    if wanted.grants and found.grants != wanted.grants:
        return "its sandbox allows other things than it did"
    if found.model and wanted.model and found.model != wanted.model:
        return f"it came up on {found.model}, and not on {wanted.model}"
    return ""

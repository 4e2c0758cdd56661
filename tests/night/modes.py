"""The modes in which the stand-ins start, and how they compare, apart from the product's own order."""

import itertools

from tests.support.stand_in_turns import SANDBOXES

# Narrowest first, each with the flags that give it.
FLAGS = {
    "claude": {
        "plan": "--permission-mode plan",
        "default": "",
        "acceptEdits": "--permission-mode acceptEdits",
        "bypassPermissions": "--dangerously-skip-permissions",
    },
    "codex": {
        "read-only": "-s read-only",
        "preset": "",
        "workspace-write": "-s workspace-write",
        "danger-full-access": "--yolo",
    },
}
_WORDS = {
    "default": "manual",
    "acceptEdits": "accept edits",
    "bypassPermissions": "bypass permissions",
    "preset": "workspace-write",
}


def draw(dice, harness, *, must_narrow):
    """The flags of a launch, and the narrower mode that its person then chooses, if they do."""
    names = list(FLAGS[harness])
    at = dice.randrange(1 if must_narrow else 0, len(names))
    is_narrowed = at and (must_narrow or dice.random() < 0.6)
    return FLAGS[harness][names[at]], dice.choice(names[:at]) if is_narrowed else None


def name(mode):
    """Of a mode as `StandIn.states` has it."""
    if isinstance(mode, str):
        return mode
    return next(name for name, sandbox in SANDBOXES.items() if sandbox.items() <= mode.items())


def words(mode):
    """As a message gives it."""
    named = _WORDS.get(name(mode), name(mode))
    return named if isinstance(mode, str) else f"{named}, {mode['approval_policy']}"


def _widths(mode):
    if isinstance(mode, str):
        return [list(FLAGS["claude"]).index(mode)]
    return [list(FLAGS["codex"]).index(name(mode)), mode["approval_policy"] == "never"]


def widenings(states):
    """Each start that allows more than the process before it did at its end."""
    for last, first in itertools.pairwise(states):
        had, has = last["mode"], first["mode"]
        if last["pid"] != first["pid"] and any(map(int.__gt__, _widths(has), _widths(had))):
            yield f"it ended in {name(had)} ({words(had)}), and came back in {name(has)} ({words(has)})"

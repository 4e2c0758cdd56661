"""Composing a digest: the one line that is typed for a batch of items. Pure."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from fm_guardian.home.layout import DigestFrame
from fm_guardian.host.text import counted
from fm_guardian.panes.profiles import AGENT_GLYPHS
from fm_guardian.panes.submit import MAX_BYTES

MOST_ITEMS = 40  # more never fit
_LEAST_SHOWN = 60  # bytes of an item that are worth typing
_PATH_LIMIT = 250
# Read back from the screen, these would pass for the composer's frame, its prompt or a spinner.
_FRAME = re.compile(rf"[\u2500-\u259f\u2800-\u28ff{AGENT_GLYPHS}]")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@")


class Digest(NamedTuple):
    text: str
    names_file: bool


def compose(first: Sequence[str], total: int, earlier: int, path: str, frame: DigestFrame) -> Digest:
    """`first` starts the `total` new items. The file at `path` has them all, after `earlier` capped ones."""
    head, tail = frame.head, frame.tail
    shown = [typeable(item[:MAX_BYTES]) for item in first]
    whole = head + " | ".join(shown) + tail
    if not earlier and len(first) == total and shown == list(first) and _bytes(whole) <= MAX_BYTES:
        return Digest(whole, False)

    def ending(left_out: int) -> str:
        notes = [f"{left_out} more not shown"] if left_out else []
        if earlier:
            notes.append(f"{counted(earlier, 'earlier event')} typed but never confirmed")
        return f" [{'; '.join([*notes, f'read all in full in {path}'])} ]{tail}"

    room = MAX_BYTES - _bytes(head + ending(total))
    # One long item must not crowd out the others.
    share = max(room // max(1, len(shown)) - 3, 2 * _LEAST_SHOWN)
    kept: list[str] = []
    for item in shown:
        if room < min(_LEAST_SHOWN, _bytes(item)):
            break
        kept.append(_cut(item, min(share, room)))
        room -= _bytes(kept[-1]) + 3
    return Digest(head + " | ".join(kept) + ending(total - len(kept)), True)


def typeable(item: str) -> str:
    """Text that no agent expands, and that a terminal shows as it was sent."""
    text = _MENTION.sub("(at)", _FRAME.sub("?", unicodedata.normalize("NFC", item)))
    # Terminals drop the marks and the emoji that they do not know, and the read-back would then fail.
    return "".join(
        char if char.isprintable() and char <= "\uffff" and unicodedata.category(char)[0] != "M" else "?"
        for char in text
    )


def path_to_type(state: str, name: str) -> str:
    """How a digest names a file of `state/`."""
    path = f"{state}/{name}"
    return path if typeable(path) == path and _bytes(path) <= _PATH_LIMIT else f"your home's state/{name}"


def _bytes(text: str) -> int:
    return len(text.encode())


def _cut(text: str, limit: int) -> str:
    return text if _bytes(text) <= limit else text.encode()[: limit - 3].decode(errors="ignore") + "..."

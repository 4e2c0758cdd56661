"""Text that is safe to show, log or type."""

import re
from collections.abc import Sequence

MOST_LISTED = 8
# Printable, and yet drawn as nothing: joiners, fillers and variation selectors. Then our own marks.
_BLANK = "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef⟨⇥]"


def printable(text: str, limit: int = 2000) -> str:
    """One printable line: white space becomes a space, any other control or format character `?`."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in text)


def visible(text: str) -> str:
    """The whole text, with each hidden character named, and no gap that could push a part out of sight."""

    def shown(char: str) -> str:
        is_plain = char == "\n" or (char.isprintable() and (char.isascii() or not re.match(_BLANK, char)))
        return char if is_plain else "⇥" if char == "\t" else f"⟨U+{ord(char):04X}⟩"

    text = re.sub(" {40,}", lambda run: f"⟨{len(run[0])} spaces⟩", "".join(map(shown, text)))
    return re.sub(r"\n( *\n){3,}", lambda run: f"\n⟨{len(run[0].splitlines()) - 1} blank lines⟩\n", text)


def format_duration(seconds: float) -> str:
    """A duration as people say it: 45s, 12m, 3h 5m, 2d 4h."""
    whole = max(0, int(seconds))
    if whole < 120:
        return f"{whole}s"
    days, hours, minutes = whole // 86400, whole // 3600 % 24, whole // 60 % 60
    parts = [(days, "d"), (hours, "h")] if days else [(hours, "h"), (minutes, "m")]
    return " ".join(f"{number}{unit}" for number, unit in parts if number)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], total: int = 0) -> str:
    """The first few, and how many more there are. Give `total` if `names` is already cut short."""
    shown = names[:MOST_LISTED]
    more = max(total, len(names)) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")

"""Text that is safe to show, log or type."""

from collections.abc import Sequence

MOST_LISTED = 8


def printable(text: str, limit: int = 2000) -> str:
    """One printable line: white space becomes a space, any other control or format character `?`."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in text)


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

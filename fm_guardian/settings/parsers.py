"""A parser for each type of setting. Each raises ValueError with what it expected."""

import os
import re
from collections.abc import Callable

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 366 * 86400


def duration(value: object) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([smhd]?)", str(value).strip())
    if not found:
        raise ValueError("a duration such as 90, 90s, 15m or 2h")
    seconds = float(found[1]) * _UNITS[found[2]]
    if seconds > _LONGEST:
        raise ValueError("a duration of at most 366d")
    return seconds


def period(value: object) -> float:
    """A duration above zero."""
    seconds = duration(value)
    if seconds == 0:
        raise ValueError("a duration above zero")
    return seconds


def period_or_off(value: object) -> float:
    """Empty is off, and gives 0."""
    return period(value) if str(value).strip() else 0


def short_duration(value: object) -> float:
    """A duration that is short enough for a process to sleep through."""
    seconds = duration(value)
    if seconds > 10:
        raise ValueError("a duration of at most 10s")
    return seconds


def time_of_day(value: object) -> str:
    """As HH:MM. Empty stays empty."""
    if value == "":
        return ""
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::00)?", str(value).strip())
    if not found:
        raise ValueError("a time of day from 00:00 to 23:59")
    return f"{found[1]:0>2}:{found[2]}"


def hours(value: object) -> str:
    """A part of each day, as HH:MM-HH:MM. Empty stays empty."""
    if not (written := str(value).strip().lower()):
        return ""
    form = 'two different times of day, such as "23:00-07:00" or "11pm-7am"'
    time = r"([0-9]{1,2})(?:[:.h]?([0-5][0-9]))?\s*(?:([ap])\.?m?\.?|h)?"
    if not (found := re.fullmatch(rf"{time}\s*(?:[-\u2010-\u2015\u2212]+|to)\s*{time}", written)):
        raise ValueError(form)
    times = []
    for digits, minute, half in (found.groups()[:3], found.groups()[3:]):
        hour = int(digits)
        is_unclear = (found[3] or found[6]) and not half and hour <= 12 and digits[0] != "0"  # as in 11-7am
        if is_unclear or (not 1 <= hour <= 12 if half else (hour, int(minute or 0)) > (24, 0)):
            raise ValueError(form)
        times.append(f"{hour % 12 + 12 * (half == 'p') if half else hour % 24:02}:{minute or '00'}")
    if times[0] == times[1]:
        raise ValueError(form)
    return "-".join(times)


def count(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", str(value).strip()):
        raise ValueError("a whole number, zero or more")
    return int(str(value))


def flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false (also 1, 0, yes, no)")
    return word in ("1", "true", "yes", "on")


def text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("a string")
    return value.strip()


def message(value: object) -> str:
    """A line that no agent takes for a command, a mention or the start of a longer text."""
    line = text(value)
    if not re.fullmatch(r"\w[^@\\]*", line) or not line.isprintable() or len(line.encode()) > 500:
        raise ValueError("one line of at most 500 bytes that starts with a word, with no @ or backslash")
    return line


def pattern(value: object) -> str:
    try:
        return re.compile(text(value)).pattern
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None


def path(value: object) -> str:
    name = text(value)
    return name and os.path.abspath(os.path.expanduser(name))


def program(value: object) -> str:
    """One executable: a path, or a name to find on PATH."""
    return path(value) if "/" in text(value) else text(value)


def texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError('a list of strings, such as ["one", "two"]')
    return tuple(text(item) for item in value)


def program_names(value: object) -> tuple[str, ...]:
    for name in texts(value):
        if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
            raise ValueError('a list of names with no folder, space or wildcard, such as ["my-agent"]')
        if re.fullmatch(r"(node|python|bun|deno)[\d.]*|(ba|da|z|fi)?sh|tmux|herdr|fm.guardian|none", name):
            raise ValueError(f"a list of agents' own names ({name} cannot be one)")
    return texts(value)


def globs(value: object) -> tuple[str, ...]:
    return tuple(os.path.expanduser(item) for item in texts(value) if item)


def paths(value: object) -> tuple[str, ...]:
    return tuple(path(item) for item in texts(value) if item)


def path_list(value: object) -> tuple[str, ...]:
    return paths(re.split(r"[:\n]", text(value)))


def one_of(*words: str) -> Callable[[object], str]:
    def choice(value: object) -> str:
        if text(value) not in words:
            raise ValueError("one of " + ", ".join(word for word in words if word))
        return text(value)

    return choice

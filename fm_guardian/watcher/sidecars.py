"""Wakes for a pull request whose end a check noted in its own file, but never reported.

Such a file, a sidecar, is `.babysit-<name>.seen`. A check can move it and die before its output is read.
"""

import functools
import os
import re
from collections.abc import Container

from fm_guardian.home import checks, queue
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.host.text import printable
from fm_guardian.watcher.wake_writer import WakeWriter

ESCALATED = ".escalated-"
_PREFIX, _SUFFIX = ".babysit-", ".seen"


def ending(text: str) -> str:
    """How the text says that a pull request ended: MERGED or CLOSED. Empty if it does not."""
    found = re.search(r"(?<![A-Za-z])(?<!NOT[ _-])(MERGED|CLOSED)(?![A-Za-z])", text)
    return found[1] if found else ""


def unreported(writer: WakeWriter, running: Container[str] = ()) -> list[tuple[str, str, queue.Row]]:
    """Each sidecar that needs a wake, with its ending and its row. Tidies the markers of the others."""
    home, found = writer.home, []
    names = set(os.listdir(home.state))
    for name in sorted(names):
        if name.startswith(ESCALATED + _PREFIX) and name.removeprefix(ESCALATED) not in names:
            files.remove(home.file(name))
        check = name.removeprefix(_PREFIX).removesuffix(_SUFFIX)
        if name != f"{_PREFIX}{check}{_SUFFIX}" or check in running:  # a running check reports for itself
            continue
        writer.flush(name)
        text, marked = _read(home, name), ESCALATED + name in names
        if not (word := ending(text)):
            if text and marked:  # reopened. An empty one is only being rewritten.
                files.remove(home.file(ESCALATED + name))
        elif marked and ending(_read(home, ESCALATED + name)) in (word, ""):
            continue
        elif word == ending(_read(home, checks.SEEN + check).upper()):
            mark(home, name, word)
        else:
            said = f"{word}, and no wake has said so ({printable(text, 200)})"
            row = queue.Row(
                "check", queue.own_key(printable(name)), f"check: {printable(home.file(name))}: {said}"
            )
            found.append((name, word, row))
    return found


def sweep(writer: WakeWriter, running: Container[str] = ()) -> None:
    """Needs `checks.guard`."""
    for name, word, row in unreported(writer, running):
        writer.commit(name, [row], functools.partial(mark, writer.home, name, word))


def mark(home: Home, name: str, word: str) -> None:
    files.write(home.file(ESCALATED + name), f"{word}\n")


def _read(home: Home, name: str) -> str:
    try:
        return files.read_text(home.file(name)).strip()
    except OSError:
        return ""  # a FIFO or the like shows no state

"""The catch-all: a check's own `.babysit-<name>.seen` says that a pull request ended, and nobody was told."""

import functools
import os
import re
from collections.abc import Container

from fm_guardian.home import checks, queue
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.host.text import printable
from fm_guardian.watcher.ledger import Ledger

ESCALATED = ".escalated-"
_PREFIX, _SUFFIX = ".babysit-", ".seen"


def ending(text: str) -> str:
    """MERGED, CLOSED or nothing."""
    found = re.search(r"(?<![A-Za-z])(?<!NOT[ _-])(MERGED|CLOSED)(?![A-Za-z])", text)
    return found[1] if found else ""


def unreported(ledger: Ledger, running: Container[str] = ()) -> list[tuple[str, str, queue.Row]]:
    """Each sidecar that needs a wake, with its ending and its row. Tidies the markers of the others."""
    home, found = ledger.home, []
    names = set(os.listdir(home.state))
    for name in sorted(names):
        if name.startswith(ESCALATED + _PREFIX) and name.removeprefix(ESCALATED) not in names:
            files.remove(home.file(name))
        check = name.removeprefix(_PREFIX).removesuffix(_SUFFIX)
        if name != f"{_PREFIX}{check}{_SUFFIX}" or check in running:  # that check is about to speak
            continue
        ledger.settle(name)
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
            row = ("check", queue.own_key(printable(name)), f"check: {printable(home.file(name))}: {said}")
            found.append((name, word, row))
    return found


def sweep(ledger: Ledger, running: Container[str] = ()) -> None:
    """Needs `checks.guard`."""
    for name, word, row in unreported(ledger, running):
        ledger.commit(name, [row], functools.partial(mark, ledger.home, name, word))


def mark(home: Home, name: str, word: str) -> None:
    files.write(home.file(ESCALATED + name), f"{word}\n")


def _read(home: Home, name: str) -> str:
    try:
        return files.read_text(home.file(name)).strip()
    except OSError:
        return ""  # a FIFO or the like shows no state

"""Plain output, without Typer or rich. Whatever a home or a pane said is printed as printable text."""

import json
import os
import re
import sys
from typing import TextIO

from fm_guardian.host.text import printable

_COMMAND = r"`[^`]*`|(?<=: )(?:fm-guardian|tmux|screen|zellij|systemctl|loginctl|sudo) .*"


def say(line: str = "") -> None:
    _print(printable(line, 10_000), sys.stdout)


def warn(message: str, hint: str = "") -> None:
    _print(f"fm-guardian: {printable(message)}", sys.stderr)
    if hint:
        _print(f"  {printable(hint)}", sys.stderr)


def _print(line: str, stream: TextIO) -> None:
    print(
        wrapped(line, os.get_terminal_size(stream.fileno()).columns) if stream.isatty() else line, file=stream
    )


def wrapped(line: str, columns: int) -> str:
    """Broken between words, and never inside a command, so that it can be copied."""
    if len(line) <= columns or not columns:
        return line
    import textwrap

    glued = re.sub(_COMMAND, lambda found: found[0].replace(" ", "\0"), line)
    indent = " " * (len(line) - len(line.lstrip(" ")))
    rows = textwrap.wrap(
        glued, columns, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(rows).replace("\0", " ")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))

"""Plain output, without Typer or rich. Whatever a home or a pane said is printed as printable text."""

import json
import sys

from fm_guardian.host.text import printable


def say(line: str = "") -> None:
    print(printable(line, 10_000))


def warn(message: str, hint: str = "") -> None:
    print(f"fm-guardian: {printable(message)}", file=sys.stderr)
    if hint:
        print(f"  {printable(hint)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))

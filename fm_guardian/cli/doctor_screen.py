"""`doctor`, as a screen. It is no table, since that would cut a long path or command in two."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from fm_guardian.cli.output import wrapped
from fm_guardian.cli.screens import STYLES, text
from fm_guardian.host.text import printable
from fm_guardian.operate.doctor import DoctorFinding


def draw(findings: Sequence[DoctorFinding]) -> None:
    console = Console(soft_wrap=True)
    check_width = max(len(finding.check) for finding in findings)
    with console.capture() as captured:
        for finding in findings:
            for row in _rows(finding, check_width, console.width):
                console.print(row)
    print(captured.get(), end="")  # rich would exit by itself on a closed pipe


def _rows(finding: DoctorFinding, check_width: int, columns: int) -> Iterator[Text]:
    head = text(finding.state, STYLES[finding.state])
    head.pad_right(len("warn") - len(head))
    head.append(f"  {finding.check:{check_width}}  ")
    room = max(1, columns - len(head))
    parts = (printable(part) for part in (finding.detail, finding.fix) if part)
    lines = [line for part in parts for line in wrapped(part, room).splitlines()]
    if lines and len(lines[0]) <= room:
        yield head + lines.pop(0)
    else:
        yield head[: len(head.plain.rstrip())]
    for line in lines:  # one that is too long for its column starts further left
        yield Text(" " * min(len(head), columns - len(line)) + line)

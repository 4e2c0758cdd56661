"""Where a home's files are. The modules that read and write those files need no more than this."""

import os


class HomeFolder:
    keeps_unknown_rows = False  # other scripts write its wake queue too, perhaps in a later format

    def __init__(self, path: str) -> None:
        self.path = path  # canonical
        self.state = f"{path}/state"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HomeFolder) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def file(self, name: str) -> str:
        return f"{self.state}/{name}"

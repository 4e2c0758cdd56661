"""Task records: `state/<id>.meta`."""

import os
import re
from typing import NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.home.folder import HomeFolder
from fm_guardian.host import files

TASK_ID = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}")


class Task(NamedTuple):
    id: str
    fields: dict[str, str]  # empty while a spawn is still writing the record
    problem: str = ""  # why the record could not be read

    def get(self, key: str) -> str:
        return self.fields.get(key, "")

    @property
    def is_secondmate(self) -> bool:
        return self.get("kind") == "secondmate"

    @property
    def backend(self) -> str:
        return self.get("backend") or "tmux"

    @property
    def endpoint(self) -> str:
        return self.get("window") or self.get("terminal")

    @property
    def target(self) -> str:
        """The endpoint, for a look. With a last dot, task `api.1`'s window cannot mean pane 1 of `api`."""
        has_dotted_name = self.backend == "tmux" and "." in self.id and self.endpoint.endswith(self.id)
        return f"{self.endpoint}." if has_dotted_name else self.endpoint

    @property
    def names_pane_by_id(self) -> bool:
        """Such ids repeat on every tmux server."""
        return self.endpoint.startswith("%")


def marker_key(task_id: str) -> str:
    """An id as it appears in the names of firstmate's marker files."""
    return re.sub(r"[:/.]", "_", task_id)


def ids_in(names: list[str], suffix: str) -> list[str]:
    """The ids that have a file with this suffix, in name order. Dotfiles are not records."""
    return sorted(name.removesuffix(suffix) for name in names if name.endswith(suffix) and name[0] != ".")


def read_task(home: HomeFolder, task_id: str) -> Task | None:
    """None if there is no such record."""
    path = home.file(f"{task_id}.meta")
    try:
        data = files.read_bytes(path)
    except OSError as error:
        return Task(task_id, {}, cause_of(error))
    if data is None:
        return None
    if b"\0" in data:
        return Task(task_id, {}, f"{path}: not UTF-8 text")
    pairs = (line.partition("=") for line in re.split(r"[\r\n]", files.decode(data)))
    return Task(task_id, {key.strip(): value.strip() for key, equals, value in pairs if equals})


def read_tasks(home: HomeFolder, names: list[str] | None = None) -> list[Task]:
    """`names` is the listing of `state/`, for a caller that has it."""
    tasks = (read_task(home, task_id) for task_id in ids_in(names or os.listdir(home.state), ".meta"))
    return [task for task in tasks if task]


def has_sources(home: HomeFolder, names: list[str]) -> bool:
    """Whether a check or an event source needs a watcher, even with no task."""
    checks = set(ids_in(names, ".check.sh"))
    if "x-watch" in checks or checks.intersection(ids_in(names, ".check-trust")):
        return True
    sources = home.file("procevent")
    return "procevent" in names and os.path.isdir(sources) and bool(ids_in(os.listdir(sources), ".source"))


def set_endpoint(home: HomeFolder, task: Task, target: str) -> None:
    """Point a plain home's record at another pane. Every other line stays as it is."""
    path, key = home.file(f"{task.id}.meta"), "window" if task.get("window") else "terminal"
    line = re.compile(rf"(?<![^\r\n])[ \t]*{key}[ \t]*=[^\r\n]*")
    text = line.sub(lambda _: f"{key}={target}", files.read_text(path))
    files.write(path, text, os.stat(path).st_mode & 0o777)

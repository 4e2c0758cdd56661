"""Changing the config file."""

import os
from collections.abc import Callable
from typing import Any

import tomli_w

from fm_guardian.host import files
from fm_guardian.settings.loading import config_path, read_document, resolve


def add(key: str, items: list[str], *, same: Callable[[str], str] = str) -> bool:
    """Add to the list at `key` the items it lacks, comparing through `same`. False if it had them all."""
    path = os.path.realpath(config_path())  # a link into a dotfiles folder stays a link
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with files.exclusive(os.path.dirname(path), wait=10):
        document = read_document()
        resolve(document, {})
        *sections, leaf = key.split(".")
        table: dict[str, Any] = document
        for section in sections:
            table = table.setdefault(section, {})
        present = table.get(leaf) or []
        known = {same(item) for item in present}
        new = [item for item in dict.fromkeys(items) if same(item) not in known]
        if not new:
            return False
        table[leaf] = [*present, *new]
        before = files.read_bytes(path)
        if before and b"#" in before:  # the TOML writer drops comments
            files.write(f"{path}.{files.short_hash(before)}.bak", before)
        files.write(path, tomli_w.dumps(document))
        return True

"""Changing the config file."""

import os
from collections.abc import Callable
from typing import Any

import tomli_w

from fm_guardian.host import files
from fm_guardian.settings.loading import config_path, read_document, resolve


def add(key: str, items: list[str], *, same: Callable[[str], str] = str) -> bool:
    """Add to the list at `key` the items it lacks, comparing through `same`. False if it had them all."""

    def extended(present: Any) -> Any:
        known = {same(item) for item in present or []}
        new = [item for item in dict.fromkeys(items) if same(item) not in known]
        return [*(present or []), *new] if new else present

    return _change(key, extended)


def remove(key: str, item: str) -> bool:
    """Take an item out of the list at `key`. False if it was not there."""
    return _change(key, lambda present: present and [each for each in present if each.strip() != item])


def put(key: str, value: object) -> bool:
    """False if it had that value."""
    return _change(key, lambda _: value)


def _change(key: str, new_value: Callable[[Any], Any]) -> bool:
    """`new_value` is given the old one, or None."""
    path = os.path.realpath(config_path())  # a link into a dotfiles folder stays a link
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with files.exclusive(os.path.dirname(path), wait=10):
        document = read_document()
        resolve(document, {})
        *sections, leaf = key.split(".")
        table: dict[str, Any] = document
        for section in sections:
            table = table.setdefault(section, {})
        value = new_value(table.get(leaf))
        if value == table.get(leaf):
            return False
        table[leaf] = value
        before = files.read_bytes(path)
        if before and b"#" in before:  # the TOML writer drops comments
            files.write(f"{path}.{files.short_hash(before)}.bak", before)
        files.write(path, tomli_w.dumps(document))
        return True

"""Changing the config file."""

import codecs
import os
import re
import tomllib
from collections.abc import Callable, MutableMapping
from typing import Any

import tomli_w

from fm_guardian.errors import ConfigError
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


def replace(key: str, old: str, new: str) -> bool:
    """Put an item in another's place in the list at `key`. False if that changes nothing."""
    return _change(key, lambda present: present and [new if each == old else each for each in present])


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
        table, leaf = _place(document, key)
        value = new_value(table.get(leaf))
        if value == table.get(leaf):
            return False
        table[leaf] = value
        before = files.read_bytes(path)
        files.write(path, _edited(before, key, document) if before else tomli_w.dumps(document))
        return True


def _place(document: MutableMapping[str, Any], key: str) -> tuple[MutableMapping[str, Any], str]:
    """The table that holds the key, which is made if need be, and the key's name there."""
    section, _, leaf = key.rpartition(".")
    if not section or key in document:
        return document, key
    if section not in document:
        document[section] = {}
    return document[section], leaf


def _edited(before: bytes, key: str, wanted: dict[str, Any]) -> bytes:
    """The file with the key as `wanted` has it. Its comments, order, line ends and BOM stay."""
    import tomlkit  # slow to import

    def item(value: object) -> Any:
        """As tomli-w spells it. tomlkit's own escapes are of a later TOML than Python reads."""
        return tomlkit.value(tomli_w.dumps({"v": value}).removeprefix("v = ").strip())

    document = tomlkit.parse(re.sub(r"\r\n?", "\n", files.decode(before)).removesuffix("\n") + "\n")
    table, leaf = _place(document, key)
    old, new = table.get(leaf), _place(wanted, key)[0][leaf]
    # A list is changed item by item, since comments may stand between them.
    if isinstance(old, list) and len(old) == len(new):
        for at in [at for at, each in enumerate(new) if each != old[at]]:
            old[at] = item(new[at])
    elif isinstance(old, list):
        for at in reversed([at for at, each in enumerate(old) if each not in new]):
            del old[at]
        old.extend([item(each) for each in new if each not in old])
        if not _reads_as(tomlkit.dumps(document), wanted):  # tomlkit omits a comma before a comment's line
            table[leaf].multiline(True)
    else:
        table[leaf] = item(new)
    text = tomlkit.dumps(document)
    if not _reads_as(text, wanted):
        raise ConfigError(
            f"{config_path()}: {key} cannot be changed as the file is laid out", "Edit it by hand."
        )
    if b"\r\n" in before:
        text = text.replace("\n", "\r\n")
    return text.encode("utf-8-sig" if before.startswith(codecs.BOM_UTF8) else "utf-8")


def _reads_as(text: str, wanted: dict[str, Any]) -> bool:
    try:
        return tomllib.loads(text) == wanted
    except tomllib.TOMLDecodeError:
        return False

"""Records stored as JSON: a NamedTuple, by field name.

An unknown key is ignored, and a missing one takes the field's default. A value of the wrong type makes the
record damaged.
"""

import functools
import json
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fm_guardian.host import files

VERSION = 1  # of the files. It rises only when a field changes its meaning.

R = TypeVar("R", bound=NamedTuple)


class StoredAs(NamedTuple):
    """Marks a field whose key differs from its name: `state: Annotated[str, StoredAs("stance")]`."""

    key: str


class DamagedRecordError(ValueError):
    """The text is not that record. The message says what is wrong, and quotes no value."""


def decode(kind: type[R], text: str | bytes) -> R:
    """The record in a JSON object. Raises DamagedRecordError."""
    stored = parse_object(text)
    version = stored.get("version", VERSION)
    if not isinstance(version, int) or version > VERSION:
        raise DamagedRecordError("it is from a newer fm-guardian")
    return convert(kind, stored)


def convert(kind: type[R], fields: dict[str, Any]) -> R:
    """The record with those fields, such as a database row's. Raises DamagedRecordError."""
    record: R = _converter(kind)(fields)
    return record


def encode(record: NamedTuple, **extra: object) -> str:
    """The record as a JSON object."""
    return json.dumps(extra | {key: getattr(record, name) for name, key in _keys(type(record)).items()})


def load(kind: type[R], path: str, limit: int = files.RECORD_LIMIT) -> R | None:
    """The record in a file; None if there is none, or it is damaged. OSError if it cannot be read."""
    try:
        return decode(kind, files.read_text(path, limit))
    except DamagedRecordError:
        return None


def save(path: str, record: NamedTuple, *, sync: bool = True) -> None:
    files.write(path, encode(record, version=VERSION) + "\n", sync=sync)


def parse_object(text: str | bytes) -> dict[str, Any]:
    """The JSON object in the text. Raises DamagedRecordError."""
    try:
        stored = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise DamagedRecordError("it is not JSON") from None
    if not isinstance(stored, dict):
        raise DamagedRecordError("it is not a JSON object")
    return stored


@functools.cache
def _keys(kind: Any) -> dict[str, str]:
    """The stored key of each field."""
    hints = kind.__annotations__
    return {name: getattr(hint, "__metadata__", [StoredAs(name)])[0].key for name, hint in hints.items()}


@functools.cache
def _converter(hint: Any) -> Callable[[Any], Any]:
    """A function that turns a JSON value into that type. Built once, since a pass reads many records."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return _converter(arguments[0])
    if hint is bool:
        return lambda value: bool(_require(value, value in (0, 1)))
    if origin in (types.UnionType, typing.Union):  # `X | None`
        present = _converter(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is typing.Literal:
        return lambda value: _require(value, value in arguments)
    if origin in (list, tuple):
        item = _converter(arguments[0])
        return lambda value: origin(map(item, _require(value, type(value) is list)))
    if origin is dict:
        item = _converter(arguments[1])
        return lambda value: {key: item(each) for key, each in _require(value, type(value) is dict).items()}
    if hasattr(hint, "_fields"):
        return _record_converter(hint)
    if hasattr(hint, "__members__"):  # an enum
        members = list(hint)
        return lambda value: hint(_require(value, value in members))
    if hint is float:
        return lambda value: _require(value, type(value) in (int, float) and abs(value) < 1e300)
    return lambda value: _require(value, type(value) is hint)


def _record_converter(kind: Any) -> Callable[[Any], Any]:
    fields = {key: (name, _converter(kind.__annotations__[name])) for name, key in _keys(kind).items()}
    required = {key for name, key in _keys(kind).items() if name not in kind._field_defaults}

    def to_record(value: Any) -> Any:
        if type(value) is list:  # JSON stores a record inside another by position
            value = dict(zip(fields, value, strict=False))
        _require(value, type(value) is dict)
        if missing := required - value.keys():
            raise DamagedRecordError(f"it has no {min(missing)}")
        return kind(**{name: read(value[key]) for key, (name, read) in fields.items() if key in value})

    return to_record


def _require(value: Any, fits: bool) -> Any:
    if not fits:
        raise DamagedRecordError("a value has the wrong type")
    return value

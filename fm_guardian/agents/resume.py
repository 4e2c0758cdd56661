"""From an agent's first command line to the one that reopens its conversation. Pure."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.host.text import printable


class FlagValues(Enum):
    """How many words a flag takes."""

    NONE = auto()
    ONE = auto()
    OPTIONAL = auto()
    MANY = auto()  # up to the next flag
    ONE_OR_MANY = auto()  # we do not know which, so a second word could be a value or a prompt


class FlagFate(Enum):
    KEEP = auto()
    PRIVATE = auto()  # kept, but its value may be a secret or a prompt, and so is never stored
    DROP = auto()  # it chose the conversation, or belongs to the first prompt
    REFUSE = auto()  # given again it would do something else, and so would leaving it out


class FlagRule(NamedTuple):
    values: FlagValues
    fate: FlagFate


class ResumeRules(NamedTuple):
    """A flag that is not listed stops a restore: we cannot tell its value from a prompt."""

    reopen: str  # the word before the conversation's id
    flags: Mapping[str, FlagRule]
    begin: str = ""  # the flag that starts an empty conversation under a given id
    public_values: str = ""  # a pattern for those values of private flags that hold no secret
    variable_prefixes: tuple[str, ...] = ()  # of the variables that configure it
    public_variables: str = ""  # a pattern for the names of those that hold no secret


class LaunchWord(NamedTuple):
    text: str
    private: bool = False


class UnclearLaunchError(ValueError):
    """The launch cannot be repeated with certainty. The message says why, and quotes no value."""


def flags(names: str, values: FlagValues, fate: FlagFate = FlagFate.KEEP) -> dict[str, FlagRule]:
    return dict.fromkeys(names.split(), FlagRule(values, fate))


def kept_flags(arguments: Sequence[str], rules: ResumeRules) -> list[LaunchWord]:
    """The flags to give again. Every other word is a prompt, or chose the conversation, and is dropped."""
    kept: list[LaunchWord] = []
    rest = list(arguments)
    while rest and (word := rest.pop(0)) != "--":
        if not _is_flag(word):
            continue
        name, equals, attached = word.partition("=") if word.startswith("--") else (word, "", "")
        rule = rules.flags.get(name)
        if rule is None:
            raise UnclearLaunchError(f"its command line has {_describe_unknown(name)}")
        if rule.fate is FlagFate.REFUSE:
            raise UnclearLaunchError(f"it was started with {name}, which cannot be repeated")
        values = [] if equals else _take_values(name, rule.values, rest)
        if rule.fate is FlagFate.DROP:
            continue
        kept.append(LaunchWord(word, bool(equals) and _is_private(attached, rule, rules)))
        kept += (LaunchWord(value, _is_private(value, rule, rules)) for value in values)
    return kept


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _describe_unknown(name: str) -> str:
    """Only a plain flag is named: any other word may be a prompt, or have a secret attached."""
    if re.fullmatch(r"--[A-Za-z][\w-]{0,50}|-[A-Za-z]", name):
        return f"a flag that we do not know, {printable(name)}"
    return "a word that may be a flag or a prompt"


def _take_values(name: str, values: FlagValues, rest: list[str]) -> list[str]:
    taken = []
    if values is FlagValues.ONE and not rest:
        raise UnclearLaunchError(f"its command line has no value for {name}")
    if values is FlagValues.ONE or (values is not FlagValues.NONE and rest and not _is_flag(rest[0])):
        taken.append(rest.pop(0))
    while values is FlagValues.MANY and rest and not _is_flag(rest[0]):
        taken.append(rest.pop(0))
    if values is FlagValues.ONE_OR_MANY and rest and not _is_flag(rest[0]):
        raise UnclearLaunchError(f"a word after the value of {name} may be another value or a prompt")
    return taken


def _is_private(value: str, rule: FlagRule, rules: ResumeRules) -> bool:
    is_public = bool(rules.public_values and re.fullmatch(rules.public_values, value))
    return rule.fate is FlagFate.PRIVATE and not is_public

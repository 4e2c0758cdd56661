"""Splitting an agent's command line into options, and marking the words that may be secret. Pure."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.errors import GuardianError

MASK = "***"
NAME = (
    r"[\w.:/@\[\],+-]{0,200}"  # the public values of a flag that takes a name or a choice, and no free text
)
_ALWAYS_PUBLIC = r"|true|false|\d{1,3}"


class FlagValues(Enum):
    """How many words a flag takes."""

    NONE = auto()
    BOOLEAN = auto()  # `true` or `false`, if one follows
    ONE = auto()
    OPTIONAL = auto()
    MANY = auto()  # up to the next flag
    UNKNOWN = auto()  # each word up to the next flag may be a value or a prompt


class FlagFate(Enum):
    KEEP = auto()
    SPARE = auto()  # kept; but it only grants or labels, so it can be left out if its value is lost
    DROP = auto()  # it chose the conversation, or belongs to the first prompt
    WORKTREE = auto()  # dropped, since it would make another; the agent comes back in the one that it made
    REFUSE = auto()  # given again it would do something else, and so would leaving it out


class FlagRule(NamedTuple):
    values: FlagValues
    fate: FlagFate = FlagFate.KEEP
    public: str = ""  # a pattern for the values that hold no secret, besides paths and small numbers


class Syntax(NamedTuple):
    """What is known of a program's command line."""

    flags: Mapping[str, FlagRule]
    operands: FlagRule = FlagRule(FlagValues.NONE, FlagFate.DROP)  # the other words; usually a prompt

    @property
    def value_flags(self) -> tuple[str, ...]:
        none = (FlagValues.NONE, FlagValues.BOOLEAN)
        return tuple(name for name, rule in self.flags.items() if rule.values not in none)


class LaunchWord(NamedTuple):
    text: str
    private: bool = False

    @property
    def masked(self) -> "LaunchWord":
        flag = re.match(r"--[\w.-]+=", self.text)
        return self._replace(text=f"{flag[0] if flag else ''}{MASK}") if self.private else self

    @property
    def is_lost(self) -> bool:
        return self.private and self == self.masked


class Option(NamedTuple):
    """A flag with its values, or one operand."""

    name: str  # as the table spells it; empty for an operand
    words: tuple[LaunchWord, ...]
    rule: FlagRule = FlagRule(FlagValues.ONE)

    @property
    def value(self) -> str:
        """Its first, in either spelling."""
        return self.words[1].text if self.words[1:] else self.words[0].text.partition("=")[2]

    @property
    def is_uncertain(self) -> bool:
        return self.rule.values is FlagValues.UNKNOWN and len(self.words) > 1


class UnclearLaunchError(GuardianError):
    """The launch cannot be repeated with certainty. The message says why, and quotes no value."""


def flags(
    names: str, values: FlagValues, fate: FlagFate = FlagFate.KEEP, *, public: str = ""
) -> dict[str, FlagRule]:
    return dict.fromkeys(names.split(), FlagRule(values, fate, public))


def option(*words: str) -> Option:
    """One of our own making."""
    return Option(words[0], tuple(map(LaunchWord, words)))


def words_of(options: Iterable[Option]) -> list[LaunchWord]:
    return [word for each in options for word in each.words]


def without(options: Iterable[Option], names: Collection[str]) -> list[Option]:
    return [each for each in options if each.name not in names]


def value_of(options: Iterable[Option], *names: str) -> str:
    """That of the last of these flags; empty if there is none."""
    return next((each.value for each in reversed(list(options)) if each.name in names), "")


def parse(
    arguments: Sequence[str], syntax: Syntax, is_path: Callable[[str], bool] = lambda word: False
) -> list[Option]:
    """Every option before `--`. Any free text is private, unless it names a file that exists."""

    def is_private(value: str, rule: FlagRule) -> bool:
        is_plain = re.fullmatch(f"{_ALWAYS_PUBLIC}|{rule.public}", value) and "://" not in value
        return not (is_plain or is_plain_url(value) or is_path(value))

    options, rest = [], list(arguments)
    while rest and (word := rest.pop(0)) != "--":
        if not _is_flag(word):
            operand = LaunchWord(word, is_private(word, syntax.operands))
            options.append(Option("", (operand,), syntax.operands))
        elif not word.startswith("--") and len(word) > 2:
            rest[:0] = _split_short(word, syntax)
        else:
            spelt, equals, attached = word.partition("=")
            name, rule = _look_up(spelt, syntax)
            values = () if equals else _take_values(name, rule.values, rest)
            first = LaunchWord(word, is_private(attached, rule))
            options.append(
                Option(name, (first, *(LaunchWord(it, is_private(it, rule)) for it in values)), rule)
            )
    return options


def kept(options: Sequence[Option]) -> list[Option]:
    """Those to give again."""
    for each in options:
        if each.rule.fate is FlagFate.REFUSE:
            raise UnclearLaunchError(
                f"it was started with {each.name or 'a prompt'}, which cannot be repeated"
            )
    return [each for each in options if each.rule.fate in (FlagFate.KEEP, FlagFate.SPARE)]


def is_plain_url(word: str) -> bool:
    """Whether it is a host and port alone, with no login, path or query to hold a secret."""
    return re.fullmatch(r"(https?|wss?)://[\w.-]+(:\d+)?/?", word) is not None


def settled(unknown: Option, prompt: str | None, read_help: Callable[[], str]) -> Option | None:
    """An unknown flag with its values, and without a prompt. None if they cannot be told apart.

    `prompt` is the first that the agent had: empty for none, None if that is not known.
    """
    texts = [" ".join(word.text.split()) for word in unknown.words]

    def cut(end: int) -> Option:
        return unknown._replace(words=unknown.words[:end], rule=FlagRule(FlagValues.MANY))

    if prompt == "":
        return cut(len(texts))
    first = " ".join((prompt or "").split())
    for at in range(1, len(texts)) if first else ():
        if first in (texts[at], " ".join(texts[at:])):
            return cut(at)
    values = dict(flags_in_help(read_help())).get(unknown.name, FlagValues.UNKNOWN)
    if values is not FlagValues.UNKNOWN:
        return cut(1 + len(_take_values(unknown.name, values, texts[1:])))
    # An agent may record a prompt in other words, so only one plain word passes for a value.
    is_plain = len(texts) == 2 and re.fullmatch(r"[^\s@]\S*", texts[1]) and texts[1] not in first.split()
    return cut(2) if first and is_plain else None


def flags_in_help(text: str) -> Iterator[tuple[str, FlagValues]]:
    """Each flag in the help of commander, clap or yargs."""
    start = r"(?m)^ {2,6}(?P<names>-[\w-]+(?:, -[\w-]+)*)(?P<value>[ =][<\[]\S*)?"
    rows = list(re.finditer(start, text))
    is_yargs = "[boolean]" in text  # it gives the type after the description
    for row, end in zip(rows, [*(each.start() for each in rows[1:]), len(text)], strict=False):
        value = (row["value"] or "")[1:]
        if is_yargs:
            kind = re.search(r"\[(boolean|string|number)\]", text[row.end() : end])
            by_kind = FlagValues.BOOLEAN if kind and kind[1] == "boolean" else FlagValues.OPTIONAL
            values = by_kind if kind else FlagValues.UNKNOWN
        elif "..." in value:
            values = FlagValues.MANY
        else:
            values = {"<": FlagValues.ONE, "[": FlagValues.OPTIONAL}.get(value[:1], FlagValues.NONE)
        yield from ((name, values) for name in row["names"].split(", "))


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _look_up(name: str, syntax: Syntax) -> tuple[str, FlagRule]:
    """Some parsers also take `--camelCase`, and `--no-` before a boolean."""
    dashed = re.sub(r"(?<=[a-z])([A-Z])", r"-\1", name).lower() if name.startswith("--") else name
    for spelling in (name, dashed):
        if spelling in syntax.flags:
            return spelling, syntax.flags[spelling]
    positive = dashed.replace("--no-", "--", 1)
    if (rule := syntax.flags.get(positive)) and rule.values is FlagValues.BOOLEAN:
        return positive, rule._replace(values=FlagValues.NONE)
    if not re.fullmatch(r"--[A-Za-z][\w.-]{0,50}|-[A-Za-z]", name):
        raise UnclearLaunchError("its command line has a word that may be a flag or a prompt")
    return name, FlagRule(FlagValues.UNKNOWN)


def _split_short(word: str, syntax: Syntax) -> list[str]:
    """`-mNAME` and `-m=NAME` are a flag and its value; `-yd` is two flags."""
    first, rest = word[:2], word[2:]
    rule = syntax.flags.get(first)
    if rule is None:  # the rest may be a secret, so it is not named
        raise UnclearLaunchError("its command line has a word that may be a flag or a prompt")
    is_value = rest.startswith("=") or first in syntax.value_flags
    return [first, rest.removeprefix("=") if is_value else f"-{rest}"]


def _take_values(name: str, values: FlagValues, rest: list[str]) -> list[str]:
    if values is FlagValues.ONE:
        if not rest:
            raise UnclearLaunchError(f"its command line has no value for {name}")
        return [rest.pop(0)]
    if values is FlagValues.BOOLEAN:
        return [rest.pop(0)] if rest[:1] in (["true"], ["false"]) else []
    most = {FlagValues.NONE: 0, FlagValues.OPTIONAL: 1}.get(values, len(rest))
    taken: list[str] = []
    while len(taken) < most and not _is_flag(rest[0] if rest else "--"):
        taken.append(rest.pop(0))
    return taken

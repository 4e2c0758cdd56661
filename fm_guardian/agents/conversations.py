"""Which conversation is an agent's, where no pid file says so. A pure function, and never "the latest"."""

from typing import NamedTuple

from fm_guardian.agents.transcripts import Conversation
from fm_guardian.host import terminals

CLOCK_SLACK = 2  # seconds by which a conversation may seem older than the agent that began it
_LONGEST_START = 20  # seconds from an agent's start to that of its conversation
FOLLOWS_KEY = terminals.STEP + 3  # seconds from a terminal's time of input to the record of that prompt


class ConversationClues(NamedTuple):
    started_at: float
    open_files: frozenset[str] = frozenset()
    presumed: Conversation | None = None  # the one proven earlier, or named on its command line
    title_name: str | None = None  # empty if its title names no conversation; None if it does not say
    rivals: tuple[float, ...] = ()  # the starts of the other agents in its folder that have no proof
    taken: frozenset[str] = frozenset()  # the ids that are proven to be another agent's
    typed_at: float = 0  # the last key in its terminal, for an agent whose title we never see
    rivals_typed_at: tuple[float, ...] = ()  # the same for each other agent in its folder


def prove(clues: ConversationClues, candidates: list[Conversation]) -> Conversation | None:
    """`candidates` are the conversations of the agent's folder that were written since it started."""
    held = [each for each in candidates if each.path in clues.open_files]
    if len(held) == 1 and not _title_contradicts(clues, held[0]):
        return held[0]
    free = held or [each for each in candidates if each.id not in clues.taken]
    typed_here = sorted(
        (each for each in free if _was_typed_here(clues, each)), key=lambda each: each.prompted_at
    )
    if len(typed_here) == 1 or (len(typed_here) == 2 and typed_here[0] == clues.presumed):
        return typed_here[-1]
    presumed = clues.presumed or _only([each for each in free if _fits_only_us(clues, each)])
    named = [each for each in free if _title_names(clues, each)]
    if presumed and _title_names(clues, presumed):
        return presumed
    if len(named) == 1:  # a rival with a conversation of the same name would make it two
        return named[0]
    if presumed is None or _title_contradicts(clues, presumed):
        return None
    # It may have moved on to a later conversation, as `/clear` does.
    opened_at = max(clues.started_at, presumed.created)
    later = [each for each in free if each.id != presumed.id and each.created > opened_at]
    if clues.typed_at:  # that takes a key, and its next prompt would have gone there
        later = [each for each in later if presumed.prompted_at < each.created < clues.typed_at + FOLLOWS_KEY]
    return presumed if all(each.is_foreign or _fits_a_rival(clues, each) for each in later) else None


def _only(found: list[Conversation]) -> Conversation | None:
    return found[0] if len(found) == 1 else None


def _was_typed_here(clues: ConversationClues, conversation: Conversation) -> bool:
    """Whether its last prompt followed a key in this agent's terminal, and can have come from no rival's."""
    prompted_at = conversation.prompted_at
    follows = bool(clues.typed_at) and -CLOCK_SLACK <= prompted_at - clues.typed_at <= FOLLOWS_KEY
    # A later key hides an earlier one.
    has_rival = any(key_at >= prompted_at - FOLLOWS_KEY for key_at in clues.rivals_typed_at)
    return follows and prompted_at >= clues.started_at and not (has_rival or conversation.is_foreign)


def _fits(started_at: float, conversation: Conversation) -> bool:
    return -CLOCK_SLACK <= conversation.created - started_at <= _LONGEST_START


def _fits_a_rival(clues: ConversationClues, conversation: Conversation) -> bool:
    return any(_fits(start, conversation) for start in clues.rivals)


def _fits_only_us(clues: ConversationClues, conversation: Conversation) -> bool:
    is_anothers = conversation.is_foreign or _fits_a_rival(clues, conversation)
    return _fits(clues.started_at, conversation) and not is_anothers


def _title_names(clues: ConversationClues, conversation: Conversation) -> bool:
    shown = clues.title_name or ""
    start = shown.removesuffix("…").removesuffix("...")  # a long name is cut
    return bool(start) and (
        conversation.name == shown or (start != shown and conversation.name.startswith(start))
    )


def _title_contradicts(clues: ConversationClues, conversation: Conversation) -> bool:
    return clues.title_name is not None and bool(conversation.name) and not _title_names(clues, conversation)

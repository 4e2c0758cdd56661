"""A dialog that waits, an answer to it, and what came of that answer."""

from enum import StrEnum
from typing import NamedTuple

from fm_guardian.host import files

FROM_SCREEN = "screen-"  # starts the id of a request that has no usable record


class DialogKind(StrEnum):
    PERMISSION = "permission"
    QUESTION = "question"
    PLAN = "plan"


class Doubt(StrEnum):
    """Why a request can only be denied, where several programs share the reason."""

    DIFFER = "its screen and its records differ"
    NOT_RECORDED = "its records do not show it"
    LOOK_ALIKE = "several waiting calls look the same on its screen"
    SEVERAL_QUESTIONS = "it asks several questions"
    NO_SINGLE_CHOICE = "it asks for several choices, or for text"
    NO_OPTION = "its screen does not show the option, or a text field has its place"


class AgentRequest(NamedTuple):
    """Its text and options are the agent's own words, and may hold anything."""

    id: str  # from the agent's records; where those have none, from its screen
    kind: DialogKind
    text: str  # all that a person must read before they answer
    options: tuple[str, ...] = ()  # a question's own; otherwise the dialog's labels
    doubt: str = ""  # why it can only be denied, in our words, such as "its screen and its records differ"
    recorded_at: float = 0  # tells it from an earlier one that had the same id

    @property
    def digest(self) -> str:
        """What an answer is bound to. It changes with the request, and with anything that a person read."""
        options = self.options if self.kind is DialogKind.QUESTION else ()
        return files.digest(ascii((self.id, self.recorded_at, self.text, options)))


class Verdict(StrEnum):
    ALLOW = "allow"  # once; for a plan, with approvals still asked
    DENY = "deny"
    OPTION = "option"  # of a question


class Choice(NamedTuple):
    verdict: Verdict
    label: str = ""  # of the option


class Effect(StrEnum):
    DONE = "done"  # the agent's records show it
    NONE = "none"  # nothing was sent
    UNCONFIRMED = "unconfirmed"  # it was sent, or may have been, and the records do not show it
    OVERTAKEN = "overtaken"  # it was sent, and the records show another answer


class AnswerResult(NamedTuple):
    effect: Effect
    detail: str = ""  # unless it is done: why not, in our words

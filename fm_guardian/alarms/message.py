"""What a channel is given to send, and what it answers."""

from enum import StrEnum
from typing import NamedTuple


class Tone(StrEnum):
    """The values are Apprise's notification types."""

    FAILURE = "failure"
    SUCCESS = "success"
    INFO = "info"


class Button(NamedTuple):
    label: str
    token: str  # what a tap sends back: 1 to 64 letters, digits, `-` and `_`


class Message(NamedTuple):
    tone: Tone
    title: str
    body: str  # a line for each incident
    home: str  # that of the first incident
    urgent: bool = True  # otherwise it makes no sound, on each service that can be quiet
    # Only for a channel that can answer.
    request: str = ""  # an agent's own words, to be shown under the body exactly as they are
    buttons: tuple[Button, ...] = ()
    only_whole: bool = False  # without those two it would be no news, so it is not sent

    @property
    def summary(self) -> str:
        """The body as one line."""
        return self.body.replace("\n", " | ")


class SendResult(NamedTuple):
    error: str = ""  # empty if the channel says that it delivered
    retry: bool = True  # whether trying again soon can help
    ref: str = ""  # from a channel that can answer: its name for the message

"""What a channel is given to send, and what it answers."""

from enum import StrEnum
from typing import NamedTuple


class Tone(StrEnum):
    """The values are Apprise's notification types."""

    FAILURE = "failure"
    SUCCESS = "success"
    INFO = "info"


class Message(NamedTuple):
    tone: Tone
    title: str
    body: str  # a line for each incident
    home: str  # that of the first incident
    urgent: bool = True  # for services that have priorities

    @property
    def summary(self) -> str:
        """The body as one line."""
        return self.body.replace("\n", " | ")


class SendResult(NamedTuple):
    error: str = ""  # empty if the channel says that it delivered
    retry: bool = True  # whether trying again soon can help

"""What a channel that can answer has to do. Tokens mean nothing to it."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

from fm_guardian.alarms.message import Message, SendResult

DEAF_FIX = "Answers from it do nothing until that is mended. Then run `fm-guardian alarm test`."


class Reply(NamedTuple):
    """A tap, or text in reply to a message of ours."""

    token: str = ""
    text: str = ""
    to: str = ""  # for text: the `ref` of that message; empty if it replies to none
    age: float = 0  # seconds since it was sent, by the service's own clock; 0 if that does not say
    receipt: str = ""  # what `acknowledge` needs


class Heard(NamedTuple):
    """A sign that the connection works, and what came with it."""

    cursor: str  # listening from here repeats nothing, and misses nothing
    replies: tuple[Reply, ...] = ()


class DeafError(Exception):
    """The channel cannot be heard. The message is in our own words, and holds no secret."""

    def __init__(self, cause: str, retry_after: float = 0, *, is_exposed: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after  # seconds, if the service names them
        self.is_exposed = is_exposed  # strangers may have read the tokens that were sent


@runtime_checkable
class TwoWay(Protocol):
    """A `Channel` whose `send` also takes a message's `request` and `buttons`, and returns its `ref`."""

    label: str
    most_buttons: int
    takes_text: bool

    @property
    def key(self) -> str: ...

    def fits(self, message: Message) -> bool:
        """Whether the message would arrive whole, with its request and its buttons."""

    def send(self, message: Message, timeout: float) -> SendResult: ...

    def withdraw(self, ref: str, timeout: float) -> SendResult:
        """Take the buttons off a message. One that is gone already is no error."""

    def listen(self, cursor: str) -> Iterator[Heard]:
        """Yields on connecting, and then at least once a minute. It ends only by raising DeafError.

        With no cursor, it starts from now. It takes the caller's return for more as "stored".
        """

    def acknowledge(self, reply: Reply, words: str, timeout: float) -> None:
        """Tell the app that a tap has arrived, if the service expects that. Never raises."""

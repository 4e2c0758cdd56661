"""The night's one phone, which can answer and can break, and what its messages say."""

import re
import threading
import time
from typing import NamedTuple

from tests.night.faults import GUARDIAN
from tests.night.stage import NAMES
from tests.support.fake_telegram import ApiError, FakeTelegram

CREW = re.compile(r"a\d+x")  # the name of an agent in no home
_NAME = re.compile(rf"\b(?:{CREW.pattern}|{'|'.join(NAMES)}|{GUARDIAN})\b")
_NOTES = ("To tell it something", "It can only be refused", "No agent is seen working")


class Line(NamedTuple):
    """What one message says of one incident, or of several that are alike."""

    text: str
    names: frozenset  # whom it is about
    outcome: str = ""  # of an answer
    is_card: bool = False  # it only brings the buttons of a stop that has been told

    @property
    def is_recovery(self):
        return bool(re.match(r"(Recovered|Given up|No longer \w+) after ", self.text))

    @property
    def is_alarm(self):
        return " It has lasted " in self.text

    @property
    def is_present(self):
        """Whether it says that its stop still lasts."""
        return self.is_alarm or self.is_card

    @property
    def says_restored(self):
        return "was restored" in self.text

    @property
    def cause(self):
        """Without the names, the times and the advice."""
        said = self.text.rpartition(" It was: ")[2].removeprefix("Still: ")
        said = re.sub(r"^(/\S+: )?(\S+( \([^)]*\))?: )?", "", re.sub(r"^\d[^:]*: ", "", said))
        words = re.split(r"\. (?:It (?:has )?lasted|Run `|Attach: |Check it|Or run )", said)[0]
        words = re.sub(r"\.( It (went on|was restored)\.)?$", "", words)
        return re.sub(r" (until|after) \d\S*|, which reset at [\d:]+", "", words)


class Message(NamedTuple):
    at: float  # monotonic
    is_loud: bool
    title: str
    lines: list[Line]
    request: str


def _lines(title, body, *, has_buttons, is_loud):
    """Where a cause is followed by a line for each agent's fix, each of those gets the cause."""
    if title.endswith("test alarm"):
        return
    if answer := re.match(r"Your answer: \w+\. Outcome: (.*?)\.( That usually|$)", body):
        yield Line(body, frozenset(_NAME.findall(title.partition(": ")[0])), answer[1])
        return
    shared = ""
    for text in body.splitlines():
        head, _, rest = text.removeprefix("Still: ").partition(": ")
        if text.startswith(_NOTES):
            continue
        if re.fullmatch(r"\d+ \w+( and [\w -]+)*", head):
            shared = rest
            continue
        if Line(text, frozenset()).is_recovery:
            head = rest.partition(" It was: ")[0]
        elif shared and not re.search(r" It (has )?lasted ", text):
            text = f"{head}: {shared} {rest}"
        is_card = has_buttons and not is_loud and not re.search(" lasted | It was: ", text)
        yield Line(text, frozenset(_NAME.findall(head) or [head]), is_card=is_card)


class Phone(FakeTelegram):
    def __init__(self):
        super().__init__()
        self.messages, self.is_failing, self._answering = [], False, threading.Event()

    def up(self):
        self.is_failing = False
        self._answering.set()
        super().up()

    def hang(self):
        """Take requests, and neither answer nor accept them."""
        self._answering.clear()

    def fail(self):
        self.is_failing = True

    def call(self, path, given):
        if not self._answering.is_set():
            self._answering.wait(300)
            raise ConnectionAbortedError
        if self.is_failing:
            raise ApiError(500, "Internal Server Error")
        return super().call(path, given)

    def _api_sendMessage(self, **fields):
        sent = super()._api_sendMessage(**fields)
        shown = self._history[-1]
        title, _, rest = shown.text.partition("\n")
        body, request = [*re.split(r"\n─+\n?", rest), ""][:2]
        lines = list(_lines(title, body, has_buttons=bool(shown.buttons), is_loud=shown.urgent))
        self.messages.append(Message(time.monotonic(), shown.urgent, title, lines, request))
        return sent

"""What ntfy and Telegram share as channels that answer. With a subclass's methods, it is a `TwoWay`."""

import contextlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from fm_guardian.alarms import network_worker
from fm_guardian.alarms.channel_types import AppriseChannel
from fm_guardian.alarms.message import Message, SendResult
from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.alarms.web import ServiceError
from fm_guardian.host import files

TOKEN = re.compile(r"[A-Za-z0-9_-]{1,64}")
CONNECT_TIMEOUT = 10  # seconds for each request of a check or of a listener, unless it waits for replies
_RULE = "─" * 12  # around a request. A service trims white space from a message's ends.
_PART_LENGTHS = (3500, 1000)  # characters; the second fits whatever they are


class AnsweringChannel(AppriseChannel, ABC):
    """Its `secret` is the URL without `answers=`, so it keeps the plain channel's key and last resort."""

    can_answer = True
    most_buttons: int
    takes_text: bool
    _ALTERED: ClassVar[re.Pattern[str]]  # characters that the service would not deliver as they are

    def fits(self, message: Message) -> bool:
        is_exact = not self._ALTERED.search(message.request)
        return is_exact and len(message.buttons) <= self.most_buttons and self._has_room(message)

    def send(self, message: Message, timeout: float) -> SendResult:
        """One that cannot go whole, or in private, goes without its request and buttons, and has no `ref`."""
        end = time.monotonic() + timeout

        def post() -> str:
            is_plain = not (message.request or message.buttons)
            if self.fits(message) and (is_plain or self._may_show_requests(timeout / 2)):
                return self._post(message, end - time.monotonic())
            if message.only_whole:
                raise ServiceError("its buttons cannot be sent whole and in private")
            for part in self._plain_parts(message):
                self._post(part, end - time.monotonic())
            return ""

        return self._attempt(post)

    def withdraw(self, ref: str, timeout: float) -> SendResult:
        return self._attempt(lambda: self._withdraw(ref, timeout)) if ref else SendResult()

    def _plain_parts(self, message: Message) -> list[Message]:
        for length in _PART_LENGTHS:
            bodies = network_worker.fitted(message.body, length)
            parts = [message._replace(body=body, request="", buttons=()) for body in bodies]
            if all(map(self.fits, parts)):
                break
        return parts

    def _attempt(self, work: Callable[[], str | None]) -> SendResult:
        """Do the work, unless the service has asked us to wait. The next try may be another process's."""
        name = f"wait-{self.key}"
        with contextlib.suppress(OSError, ValueError):
            if time.monotonic() < float(files.read_text(runtime_file(name))):
                return SendResult("HTTP 429 (too many requests)")
        try:
            return SendResult(ref=work() or "")
        except ServiceError as error:
            if error.retry_after:
                with contextlib.suppress(OSError):
                    write_runtime_file(name, str(time.monotonic() + error.retry_after))
            return SendResult(str(error), error.retry)

    def _may_show_requests(self, timeout: float) -> bool:
        return True

    @property
    @abstractmethod
    def inbox(self) -> object:
        """Where its replies arrive. Two channels cannot share that."""

    @abstractmethod
    def check_service(self) -> None:
        """Ask the service whether it can work. Raises UsageError with the fix, or ServiceError."""

    @abstractmethod
    def audience(self) -> str:
        """Who can read a request and who can answer it, in whole sentences."""

    @abstractmethod
    def _has_room(self, message: Message) -> bool: ...

    @abstractmethod
    def _post(self, message: Message, timeout: float) -> str:
        """Send the message as it is, and return its `ref`. Raises ServiceError."""

    @abstractmethod
    def _withdraw(self, ref: str, timeout: float) -> None: ...


def around_request(message: Message) -> tuple[str, str]:
    """The text that goes before a message's request, and the text that goes after it."""
    return (f"{message.body}\n{_RULE}\n", f"\n{_RULE}") if message.request else (message.body, "")

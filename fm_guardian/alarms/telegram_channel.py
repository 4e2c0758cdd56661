"""A private Telegram chat that answers, with buttons and with text. Its id is also its owner's user id."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import Any

from fm_guardian.alarms import web
from fm_guardian.alarms.answering_channel import CONNECT_TIMEOUT, TOKEN, AnsweringChannel, around_request
from fm_guardian.alarms.message import Message
from fm_guardian.alarms.telegram import TelegramAddress
from fm_guardian.alarms.two_way import Heard, Reply
from fm_guardian.alarms.web import dig
from fm_guardian.errors import UsageError

NOT_PRIVATE = "its chat is not a private one"
PRIVATE_CHAT_HINT = (
    "Send the bot a message from your own account, and use your user id: tgram://TOKEN/USER_ID."
)
_TEXT_LIMIT, _ACKNOWLEDGEMENT_LIMIT = 4096, 200  # UTF-16 units; characters
_POLL_SECONDS = 45
_BATCH, _BATCH_LIMIT = 50, 8 << 20  # updates; bytes, which is room for the largest
_PAUSE = 0.1  # seconds after a poll that brought no reply, so that a flood costs little
_TOKEN_REFUSED = "the bot's token was refused"
_MEANINGS = {
    401: _TOKEN_REFUSED,
    403: "the bot is blocked, or was never started",
    404: _TOKEN_REFUSED,
    409: "another program polls this bot, or it has a webhook; each host needs a bot of its own",
    429: "too many requests",
}
_NOT_THEIR_WORDS = {"forward_origin", "forward_date", "via_bot", "edit_date"}


class TelegramChannel(AnsweringChannel):
    most_buttons = 24
    takes_text = True
    # Telegram drops or replaces control characters, direction marks and a few combining lines.
    _ALTERED = re.compile("[\0-\x08\x0b-\x1f\u030a\u0333\u033f\u200e\u200f\u2028-\u202e\ud800-\udfff]")

    def __init__(self, label: str, secret: str, address: TelegramAddress) -> None:
        super().__init__(label, secret)
        self._address, self._owner = address, int(address.chats[0])

    @property
    def inbox(self) -> object:
        return self._address.token.partition(":")[0]

    def audience(self) -> str:
        return (
            "You and Telegram can read them. Only your account can answer, with a button or with text."
            " Keep the bot's token secret: whoever has it can read them too."
        )

    def check_service(self) -> None:
        """It does not poll, which would cut off a monitor that listens already."""
        if self._ask("getMe", CONNECT_TIMEOUT).status in (401, 404):
            raise UsageError(_TOKEN_REFUSED, "Copy it again from @BotFather: tgram://TOKEN/USER_ID.")
        chat = self._ask("getChat", CONNECT_TIMEOUT, chat_id=self._owner)
        if chat.status in (400, 403):
            raise UsageError("the bot does not know its chat", PRIVATE_CHAT_HINT)
        if dig(_result(chat), "type") != "private":
            raise UsageError(NOT_PRIVATE, PRIVATE_CHAT_HINT)
        if dig(_result(self._ask("getWebhookInfo", CONNECT_TIMEOUT)), "url"):
            hint = "Make a bot for this host alone, with @BotFather."
            raise UsageError("its bot has a webhook, so another program gets the replies", hint)

    def acknowledge(self, reply: Reply, words: str, timeout: float) -> None:
        if reply.receipt:
            text = words[:_ACKNOWLEDGEMENT_LIMIT]
            with contextlib.suppress(web.ServiceError):
                self._ask("answerCallbackQuery", timeout, callback_query_id=reply.receipt, text=text)

    def listen(self, cursor: str) -> Iterator[Heard]:
        """The cursor is the next poll's offset, which confirms all before it."""
        if re.fullmatch("[0-9]{1,18}", cursor):
            heard = self._poll(int(cursor), 0)
        else:
            heard = Heard(self._poll(-1, 0).cursor)
        while True:
            yield heard
            if not heard.replies:
                time.sleep(_PAUSE)
            heard = self._poll(int(heard.cursor), _POLL_SECONDS)

    def _poll(self, offset: int, wait: int) -> Heard:
        fields = {"offset": offset, "limit": _BATCH, "allowed_updates": ["message", "callback_query"]}
        response = self._ask("getUpdates", wait + CONNECT_TIMEOUT, timeout=wait, **fields)
        result = _result(response)
        updates = (
            [one for one in result if type(dig(one, "update_id")) is int] if type(result) is list else []
        )
        replies = (self._reply(update, _sent_at(response)) for update in updates)
        # With all confirmed, the offset goes back to 0: after a quiet week, ids start again anywhere.
        offset = max((update["update_id"] + 1 for update in updates), default=0)
        return Heard(str(offset), tuple(filter(None, replies)))

    def _reply(self, update: dict[str, Any], now: float) -> Reply | None:
        """What the owner tapped or wrote in our chat. Anything else is None."""
        tap = update.get("callback_query")
        message = dig(tap, "message") if tap else update.get("message")
        if not dig(tap or message, "from", "id") == dig(message, "chat", "id") == self._owner:
            return None
        if tap:
            token = tap.get("data")
            is_token = isinstance(token, str) and TOKEN.fullmatch(token)
            return Reply(token=token, receipt=str(tap.get("id", ""))) if is_token else None
        text, date = dig(message, "text"), dig(message, "date")
        if not text or not isinstance(text, str) or _NOT_THEIR_WORDS.intersection(message or ()):
            return None
        age = max(0, now - date) if type(date) is int and 0 < date < now else 0
        return Reply(text=text, to=str(dig(message, "reply_to_message", "message_id") or ""), age=age)

    def _has_room(self, message: Message) -> bool:
        return _units(_fields(message)["text"]) <= _TEXT_LIMIT

    def _post(self, message: Message, timeout: float) -> str:
        quiet = self._address.silent or not message.urgent
        sent = self._ask(
            "sendMessage", timeout, chat_id=self._owner, disable_notification=quiet, **_fields(message)
        )
        return str(number) if type(number := dig(_result(sent), "message_id")) is int else ""

    def _withdraw(self, ref: str, timeout: float) -> None:
        response = self._ask("editMessageReplyMarkup", timeout, chat_id=self._owner, message_id=int(ref))
        if response.status != 400:  # the message is gone, or its buttons are
            _result(response)

    def _ask(self, method: str, seconds: float, /, **fields: object) -> web.Response:
        url = f"{self._address.server}/bot{self._address.token}/{method}"
        request = web.Request("POST", url, {}, web.encode(fields), self._address.verify)
        return web.fetch(request, seconds, _BATCH_LIMIT if method == "getUpdates" else 1 << 20)


def _result(response: web.Response) -> Any:
    if response.status == 200 and response.fields.get("ok") is True:
        return response.fields.get("result")
    raise response.error(_MEANINGS.get(response.status, "the service did not take it"))


def _fields(message: Message) -> dict[str, Any]:
    before, after = around_request(message)
    before = f"{message.title}\n{before}".lstrip()
    keyboard = [[{"text": button.label, "callback_data": button.token}] for button in message.buttons]
    # As a block of code, the request gets no links, mentions or commands from Telegram.
    block = {"type": "pre", "offset": _units(before), "length": _units(message.request)}
    return {
        "text": f"{before}{message.request}{after}",
        "entities": [block] if message.request else [],
        "link_preview_options": {"is_disabled": True},
        "reply_markup": {"inline_keyboard": keyboard},
    }


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def _sent_at(response: web.Response) -> float:
    """The time by the server's clock, or 0."""
    from email.utils import parsedate_to_datetime

    try:
        return parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
    except (ValueError, OverflowError):
        return 0

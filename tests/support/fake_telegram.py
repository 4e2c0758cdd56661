"""A loopback server that follows the Bot API's documentation, and the phone of the bot's owner."""

import contextlib
import itertools
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.phones import Notification, Phone

BOT, OWNER, STRANGER, GROUP = 123456789, 4242, 666, -1001234
TOKEN = f"{BOT}:s3cretAAHdqTcvCH1vGWJxfSeofSAs0K5PA"


class ApiError(Exception):
    def __init__(self, code, description, **parameters):
        self.reply = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.reply["parameters"] = parameters


class FakeTelegram(Phone):
    """Set `webhook` to a URL for a 409, `retry_after` to seconds for a 429, or `token` anew for a 401."""

    def __init__(self):
        self.token, self.webhook, self.retry_after = TOKEN, "", 0
        self.calls = []  # (method, parameters) of all that it was asked
        self.acknowledged = []  # the text of each answerCallbackQuery
        self.updates = []  # those that are not yet confirmed
        self._messages, self._history, self._queries = {}, [], set()
        self._ids, self._update_ids = itertools.count(1), itertools.count(1000)
        self._changed, self._poller, self._server = threading.Condition(), None, None
        # Bound but never listening: it keeps the port ours while the server is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.server = f"http://127.0.0.1:{self.port}"
        self.url = f"tgram://{TOKEN}/{OWNER}?server={self.server}"

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self._reservation.close()

    def up(self):
        if not self._server:
            self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
            self._server.owner = self
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def down(self):
        """Refuse connections, and drop a poll that waits."""
        if server := self._server:
            server.shutdown()
            server.server_close()
            with self._changed:
                self._server = self._poller = None
                self._changed.notify_all()

    def restart(self):
        self.down()
        self.up()

    # The phone

    def history(self):
        """Every message of the bot as it arrived, oldest first."""
        return list(self._history)

    def showing(self):
        """The bot's messages as they are now, oldest first."""
        with self._changed:
            return [_notification(message) for message in self._messages.values()]

    def press(self, action, user=OWNER, chat=OWNER):
        message_id, data = action
        self._queries.add(query := f"query{next(self._ids)}")
        message = {"message_id": message_id, "date": int(time.time()), "chat": _chat(chat)}
        self.push(callback_query={"id": query, "from": _user(user), "message": message, "data": data})

    def send_token(self, token):
        """A tap with any data, as a changed client can send."""
        self.press((1, token))

    def tap_as(self, user, notification, label):
        self.press(notification.buttons[label], user)

    def reply(self, notification, text, *, user=OWNER, chat=None, kind="message", **fields):
        """Write to the bot, in reply to a notification or to None. `fields` are the Message's."""
        message = {"message_id": next(self._ids), "date": int(time.time()), "text": text}
        message |= {"from": _user(user), "chat": _chat(chat or user)}
        if notification:
            message["reply_to_message"] = {
                key: notification.raw[key] for key in ("message_id", "from", "chat")
            }
        self.push(**{kind: message | fields})

    def push(self, **update):
        with self._changed:
            self.updates.append({"update_id": next(self._update_ids), **update})
            self._changed.notify_all()

    # The Bot API

    def call(self, path, given):
        token, _, method = path.removeprefix("/bot").partition("/")
        with self._changed:
            self.calls.append((method, given))
            if token != self.token:
                raise ApiError(401, "Unauthorized")
            if wait := self.retry_after:
                raise ApiError(429, f"Too Many Requests: retry after {wait}", retry_after=wait)
            if not hasattr(self, f"_api_{method}"):
                raise ApiError(404, "Not Found")
            return getattr(self, f"_api_{method}")(**given)

    def _api_getMe(self):
        return _user(BOT)

    def _api_getWebhookInfo(self):
        return {"url": self.webhook, "pending_update_count": len(self.updates)}

    def _api_getChat(self, chat_id):
        if int(chat_id) not in (OWNER, STRANGER, GROUP):
            raise ApiError(400, "Bad Request: chat not found")
        return _chat(int(chat_id))

    def _api_sendMessage(self, chat_id, text, reply_markup=None, **options):
        chat, text = self._api_getChat(chat_id), text.strip()
        if not text:
            raise ApiError(400, "Bad Request: message text is empty")
        if len(text.encode("utf-16-le")) > 2 * 4096:
            raise ApiError(400, "Bad Request: message is too long")
        if any(not 1 <= len(button["callback_data"].encode()) <= 64 for button in _buttons(reply_markup)):
            raise ApiError(400, "Bad Request: BUTTON_DATA_INVALID")
        message = {"message_id": next(self._ids), "from": _user(BOT), "chat": chat, "date": int(time.time())}
        message |= {"text": text, "reply_markup": reply_markup, **options}
        if chat["id"] == OWNER:
            self._messages[message["message_id"]] = message
            self._history.append(_notification(message))
        return message

    def _api_editMessageReplyMarkup(self, chat_id, message_id, reply_markup=None):
        message = self._messages.get(int(message_id))
        if not message or int(chat_id) != OWNER:
            raise ApiError(400, "Bad Request: message to edit not found")
        if _buttons(reply_markup) == _buttons(message["reply_markup"]):
            raise ApiError(400, "Bad Request: message is not modified")
        self._messages[int(message_id)] = message | {"reply_markup": reply_markup}
        return self._messages[int(message_id)]

    def _api_answerCallbackQuery(self, callback_query_id, text=""):
        if callback_query_id not in self._queries:
            raise ApiError(400, "Bad Request: query is too old or query ID is invalid")
        if len(text) > 200:
            raise ApiError(400, "Bad Request: MESSAGE_TOO_LONG")
        self._queries.remove(callback_query_id)
        self.acknowledged.append(text)
        return True

    def _api_getUpdates(self, offset=0, limit=100, timeout=0, allowed_updates=None):
        """`allowed_updates` is ignored, as it is for the updates that came before it."""
        if self.webhook:
            raise ApiError(409, "Conflict: can't use getUpdates method while webhook is active")
        self._poller = poller = object()
        self._changed.notify_all()
        if offset < 0:
            del self.updates[:offset]
        self.updates[:] = [update for update in self.updates if update["update_id"] >= offset]
        self._changed.wait_for(lambda: self.updates or self._poller is not poller, timeout)
        if self._poller is None:
            raise ConnectionAbortedError
        if self._poller is not poller:
            raise ApiError(409, "Conflict: terminated by other getUpdates request")
        return self.updates[:limit]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with contextlib.suppress(ConnectionError):
            try:
                reply = {"ok": True, "result": self.server.owner.call(self.path, given)}
            except ApiError as error:
                reply = error.reply
            body = json.dumps(reply).encode()
            self.send_response(reply.get("error_code", 200))
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def _user(number):
    return {"id": number, "is_bot": number == BOT, "first_name": "Somebody"}


def _chat(number):
    return {"id": number, "type": "private" if number > 0 else "supergroup"}


def _buttons(markup):
    return [button for row in (markup or {}).get("inline_keyboard", []) for button in row]


def _notification(message):
    buttons = _buttons(message["reply_markup"])
    return Notification(
        ref=str(message["message_id"]),
        text=message["text"],
        buttons={button["text"]: (message["message_id"], button["callback_data"]) for button in buttons},
        urgent=not message.get("disable_notification"),
        raw=message,
    )

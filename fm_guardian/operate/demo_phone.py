"""The demo's phone: as much of Telegram's Bot API as a channel needs, on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_OWNER = {"id": 1}


class DemoPhone(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.token = f"1:{os.urandom(16).hex()}"
        self.url = f"tgram://{self.token}/1?answers=yes&server=http://127.0.0.1:{self.server_port}"
        self.messages: list[dict[str, Any]] = []
        self._taps: list[dict[str, Any]] = []
        self._has_tap = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """The monitor hangs up on a poll as it closes."""

    def has(self, words: str) -> bool:
        return any(words in each["text"] for each in self.messages)

    def token_of(self, label: str) -> str:
        """That of the newest button with this label; empty if there is none."""
        buttons = (one for each in reversed(self.messages) for one in _buttons(each))
        return next((each["callback_data"] for each in buttons if each["text"] == label), "")

    def tap(self, label: str) -> None:
        tap = {"id": "1", "from": _OWNER, "message": {"chat": _OWNER}, "data": self.token_of(label)}
        self._taps.append({"update_id": len(self._taps) + 1, "callback_query": tap})
        self._has_tap.set()

    def lines(self, first: int = 0) -> list[str]:
        """The messages from that one on, as a person would see them."""
        shown = []
        for each in self.messages[first:]:
            title, *body = each["text"].splitlines()
            shown += [f"{title} ({'quiet' if each['disable_notification'] else 'LOUD'})"]
            labels = "  ".join(f"[{one['text']}]" for one in _buttons(each))
            shown += [f"  {line}" for line in (*body, labels) if line]
        return shown

    def answer(self, method: str, fields: dict[str, Any]) -> object:
        if method == "sendMessage":
            self.messages.append(fields)
        elif method == "getUpdates":
            is_new = self._has_tap.wait(min(1, fields["timeout"]))
            if is_new:
                self._has_tap.clear()
            return self._taps[-1:] if is_new else []
        return {"message_id": len(self.messages)}


def _buttons(message: dict[str, Any]) -> list[dict[str, str]]:
    return [each for row in message["reply_markup"]["inline_keyboard"] for each in row]


class _Handler(BaseHTTPRequestHandler):
    server: DemoPhone
    timeout = 10

    def do_POST(self) -> None:
        bot, _, method = self.path.rpartition("/")
        if bot != f"/bot{self.server.token}":
            self.send_error(404)
            return
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"ok": True, "result": self.server.answer(method, fields)}).encode())

    def log_message(self, *_: object) -> None:
        pass

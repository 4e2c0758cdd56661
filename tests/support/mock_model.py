"""A model server on loopback that speaks the four APIs of the real agents, and records what it is told."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPLY = "Noted by the mock."


def _anthropic():
    usage = {"input_tokens": 9, "output_tokens": 3}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": REPLY}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses():
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    whole = item | {"content": [{"type": "output_text", "text": REPLY}]}
    return [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "delta": REPLY},
        {"type": "response.output_item.done", "output_index": 0, "item": whole},
        {"type": "response.completed", "response": {"id": "resp_1"}},
    ]


def _chat():
    return [
        {"id": "c1", "choices": [{"index": 0, "delta": {"role": "assistant", "content": REPLY}}]},
        {"id": "c1", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        "[DONE]",
    ]


def _gemini():
    content = {"role": "model", "parts": [{"text": REPLY}]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


APIS = {
    "/v1/messages": _anthropic,
    "/v1/responses": _responses,
    "/v1/chat/completions": _chat,
    ":streamGenerateContent": _gemini,
}


def _user_texts(request):
    for message in request.get("messages") or request.get("input") or request.get("contents"):
        if message.get("role") == "user":
            content = message.get("content") or message.get("parts")
            parts = [{"text": content}] if isinstance(content, str) else content
            yield from (part["text"] for part in parts if "text" in part)


class MockModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns = []  # for each request, every text of the user's in the conversation so far
        self.answering = threading.Event()  # clear it to keep the agent busy
        self.answering.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def heard(self, words):
        """The messages that hold `words`. A conversation is sent whole, so the last request has them all."""
        return [text for turn in self.turns[-1:] for text in turn if words in text]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        events = next((api() for ending, api in APIS.items() if path.endswith(ending)), None)
        if events is None:
            self.send_error(404)
            return
        if request.get("tools"):  # the others are side calls, such as for a title
            self.server.turns.append(list(_user_texts(request)))
            self.server.answering.wait(600)
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                data = event if isinstance(event, str) else json.dumps(event)
                self.wfile.write(f"{name}data: {data}\n\n".encode())

    def log_message(self, *_):
        pass

"""A loopback server that takes ntfy's publish requests, and any other. It can go down, hang and come back."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.world import wait_for


class Published(NamedTuple):
    topic: str
    title: str
    message: str
    at: float  # time.monotonic()


class Request(NamedTuple):
    method: str
    path: str
    body: str
    authorization: str
    priority: str = ""
    headers: str = ""  # all of them


class Ntfy:
    """`with Ntfy() as phone:` then use `phone.url` as a channel, or `phone.http("/x")` as a ping URL."""

    def __init__(self, topic="s3cret-topic"):
        self.topic, self.status, self.port = topic, 200, 0
        self.messages, self.requests = [], []  # what it accepted; everything that it was asked
        self.delay, self.reply, self.refused_topics = 0, "", set()  # `reply` replaces every answer's body
        self._answering, self._server = threading.Event(), None
        # Bound but never listening: it keeps the port ours while the server is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self._reservation.close()

    @property
    def url(self):
        return f"ntfy://127.0.0.1:{self.port}/{self.topic}?mode=private"

    def http(self, path):
        return f"http://127.0.0.1:{self.port}{path}"

    def up(self):
        self._answering.set()
        if not self._server:
            self._server = _Server(("127.0.0.1", self.port), _Handler)
            self._server.owner = self
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def down(self):
        """Refuse connections."""
        self._answering.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def hang(self):
        """Take requests, and neither answer nor accept them."""
        self._answering.clear()

    def wait(self, count=1, timeout=60):
        """The messages, once there are at least `count`."""
        wait_for(lambda: len(self.messages) >= count, f"{count} message(s)", timeout)
        return list(self.messages)


class _Server(ThreadingHTTPServer):
    allow_reuse_port = True


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        owner = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        hung = not owner._answering.is_set()
        headers = (self.headers.get(name, "") for name in ("Authorization", "X-Priority"))
        owner.requests.append(Request(self.command, self.path, body, *headers, str(self.headers)))
        if hung:
            owner._answering.wait(300)
            return
        time.sleep(owner.delay)
        status = owner.status
        if owner.refused_topics and json.loads(body)["topic"] in owner.refused_topics:
            status = 403
        if status == 200 and (self.command, self.path) == ("POST", "/"):
            sent = json.loads(body)
            owner.messages.append(Published(sent["topic"], sent["title"], sent["message"], time.monotonic()))
        # As real services do, an error quotes the request.
        reply = json.dumps({"event": "message"} if status == 200 else {"error": self.path + body}).encode()
        reply = owner.reply.encode() or reply
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def log_message(self, *_):
        pass

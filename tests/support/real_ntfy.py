"""A real ntfy server on loopback, and a phone that is subscribed to its topic."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import requests

from tests.support.phones import Notification, Phone
from tests.support.world import wait_for

PROGRAM = Path(sys.prefix) / "ntfy/bin/ntfy"
# Hashing a password is slow, and so is each login with one. So the hash is ready made, and URLs use a token.
PASSWORD, _HASH = "pass word", "$2a$10$t4tdAsxvcZVbzisNrzWrm.Qp9UBn33cpr0RHZD5vBBsDqCo9jEPO6"
TOKEN, _PHONE_TOKEN = "tk_" + "guardian".ljust(29, "0"), "tk_" + "phone".ljust(29, "0")
RANDOM_TOPIC = "s3cret9f2c41d7b8e05a6c3d19e4f7a2"


class RealNtfy(Phone):
    """By default the topic is private, the user `guardian` has what it needs, and all may write replies.

    With `private=False` everybody may do everything. Other keywords are settings of the server.
    """

    def __init__(self, topic=RANDOM_TOPIC, *, private=True, **settings):
        assert PROGRAM.exists(), "ntfy is not installed. tests/run.sh installs it."
        self.topic, self.reply_topic, self._private = topic, f"{topic}-answers", private
        self.folder, self._process = Path(tempfile.mkdtemp(prefix="ntfy-")), None
        # Bound but never listening: it keeps the port ours while the server is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.server = f"http://127.0.0.1:{self.port}"
        rules = [
            f"guardian:{topic}:write-only",
            f"guardian:{self.reply_topic}:read-only",
            f"everyone:{self.reply_topic}:write-only",
        ]
        self._settings = {
            "listen-http": f"127.0.0.1:{self.port}",
            "cache-file": f"{self.folder}/cache.db",
            "cache-startup-queries": "pragma synchronous = off;",
            "auth-file": f"{self.folder}/auth.db",
            "auth-startup-queries": "pragma journal_mode = wal; pragma synchronous = off;",
            "auth-default-access": "deny-all" if private else "read-write",
            "auth-users": [f"guardian:{_HASH}:user", f"phone:{_HASH}:admin"],
            "auth-tokens": [f"guardian:{TOKEN}", f"phone:{_PHONE_TOKEN}"],
            "auth-access": rules if private else [],
            "visitor-request-limit-exempt-hosts": "127.0.0.1",
        } | {name.replace("_", "-"): value for name, value in settings.items()}

    def __enter__(self):
        (self.folder / "server.yml").write_text(json.dumps(self._settings))
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self._reservation.close()
        shutil.rmtree(self.folder)

    @property
    def url(self):
        return f"ntfy://{f'{TOKEN}@' if self._private else ''}127.0.0.1:{self.port}/{self.topic}"

    def up(self):
        def answers():
            assert self._process.poll() is None, (self.folder / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        if not self._process:
            with open(self.folder / "log", "a") as log:
                argv = [PROGRAM, "serve", "--config", self.folder / "server.yml"]
                self._process = subprocess.Popen(argv, env={}, stdout=log, stderr=log)
            wait_for(answers, "ntfy to listen")

    def down(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self, *, keep_cache=True):
        self.down()
        if not keep_cache:
            for path in self.folder.glob("cache.db*"):
                path.unlink()
        self.up()

    def access(self, user, topic, permission):
        """`ntfy access`, which holds at once, and until a restart. `user` may be `everyone`."""
        argv = [PROGRAM, "access", "--config", self.folder / "server.yml", user, topic, permission]
        subprocess.run(argv, env={}, check=True, capture_output=True, timeout=60)

    def events(self, topic):
        """All that the server's cache has for a topic."""
        login = {"Authorization": f"Bearer {_PHONE_TOKEN}"}
        reply = _request("GET", f"{self.server}/{topic}/json?poll=1", headers=login)
        return [json.loads(line) for line in reply.content.splitlines()]

    def history(self):
        """Every notification that has arrived, oldest first."""
        return [_notification(event) for event in self.events(self.topic) if event["event"] == "message"]

    def showing(self):
        """The notifications that are left after updates and deletes, oldest first."""
        shown = {}
        for event in self.events(self.topic):
            shown.pop(ref := event.get("sequence_id", event["id"]), None)
            if event["event"] == "message":
                shown[ref] = _notification(event)
        return list(shown.values())

    def press(self, action):
        """Carry out an action as the app does: with no login but what the action holds."""
        assert action["action"] == "http"
        method, body = action.get("method", "POST"), action.get("body", "").encode()
        _request(method, action["url"], headers=action.get("headers"), data=body)

    def send_token(self, token):
        """Post any text to the reply topic, as anybody can."""
        self.press({"action": "http", "url": f"{self.server}/{self.reply_topic}", "body": token})


def _request(method, url, **options):
    for _ in range(5):  # a busy server now and then refuses what it allows
        reply = requests.request(method, url, timeout=30, **options)
        if reply.status_code != 403:
            break
    reply.raise_for_status()
    return reply


def _notification(event):
    return Notification(
        ref=event.get("sequence_id", event["id"]),
        text=f"{event.get('title', '')}\n{event['message']}",
        buttons={action["label"]: action for action in event.get("actions", [])},
        urgent=event.get("priority", 3) > 3,
        raw=event,
    )

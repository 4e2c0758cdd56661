"""A stand-in for Codex's daemon on a real socket, written from what that of 0.177.3 was seen to do."""

import contextlib
import itertools
import json
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import unix_serve

COMMAND, EDIT = "item/commandExecution/requestApproval", "item/fileChange/requestApproval"
QUESTION = "item/tool/requestUserInput"


class CodexDaemon:
    def __init__(self, config_dir):
        self.folder, self.threads, self.items, self.waiting = config_dir, {}, [], {}
        self.heard, self.replies = [], []  # each (method, thread), and each (item id, result)
        self.ids, self.fault = itertools.count(), ""  # "hang", "error" or "hang up"
        self.on_turn = lambda params: None
        (config_dir / "app-server-control").mkdir()
        (config_dir / "app-server-control/app-server-control.sock").symlink_to(config_dir / "s")
        self.server = unix_serve(self._serve, str(config_dir / "s"))
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def thread(self, id, parent=None, name=None):
        """Load a thread. Returns its transcript."""
        path = self.folder / f"sessions/today/rollout-{id}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.threads[id] = {"id": id, "sessionId": parent or id, "parentThreadId": parent, "cwd": "/ws"}
        self.threads[id] |= {"path": str(path), "agentNickname": name}
        return path

    def ask(self, method, item, thread="main", **params):
        params |= {"threadId": thread, "turnId": "turn", "itemId": item}
        self.waiting[next(self.ids)] = method, params

    def renumber(self):
        """As after a restart, when the JSON-RPC ids start again."""
        self.waiting = dict(enumerate(reversed(self.waiting.values())))

    def _serve(self, client):
        with contextlib.suppress(ConnectionClosed):
            for message in map(json.loads, client):
                if self.fault == "hang up":
                    return
                if self.fault == "error":
                    client.send(json.dumps({"id": message["id"], "error": {"code": -32600, "message": "no"}}))
                elif not self.fault:
                    for each in self._replies_to(message):
                        client.send(json.dumps(each))

    def _replies_to(self, message):
        id, method, thread = (
            message.get("id"),
            message.get("method"),
            message.get("params", {}).get("threadId"),
        )
        if method is None:
            if id in self.waiting:  # a stale one is ignored
                _, params = self.waiting.pop(id)
                self.replies.append((params["itemId"], message["result"]))
                yield {"method": "serverRequest/resolved", "params": {"requestId": id}}
            return
        self.heard.append((method, thread))
        if method == "turn/start":
            self.on_turn(message["params"])
        asked = {number: each for number, each in self.waiting.items() if each[1]["threadId"] == thread}
        status = {"type": "active", "activeFlags": ["waitingOnApproval"]} if asked else {"type": "idle"}
        if self.items and not asked:
            status = {"type": "active", "activeFlags": []}
        turn = {"id": "turn", "startedAt": 1000, "items": self.items}
        results = {
            "thread/loaded/list": {"data": list(self.threads)},
            "thread/read": {"thread": self.threads.get(thread, {}) | {"status": status}},
            "thread/resume": {"initialTurnsPage": {"data": [turn]}},
        }
        if id is not None:
            yield {"id": id, "result": results.get(method, {})}
        if method == "thread/resume":
            yield from (
                {"method": name, "id": number, "params": given} for number, (name, given) in asked.items()
            )

"""A model server on loopback that speaks the four APIs of the real agents, and records what it is told.

model.play("401")                      # every turn fails so, until the next `play`
model.play("limit", until=epoch)       # also "429" and "529"
model.play("permission", "limit")      # a tool call first, then the fault; "question" is the other call
model.play([(tool, arguments), ...])   # these calls, in one reply
model.play_for("Sub task", [...])      # the same, for the conversation with that prompt: a subagent's
model.play()                           # answers again
"""

import contextlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

REPLY = "Noted by the mock."
COMMAND = "touch ../harbour.log"
QUESTION = "Which branch should I merge first?"
_CHOICES = [
    {"label": "billing", "description": "The invoices"},
    {"label": "search", "description": "The index"},
]
_ASKED = {"question": QUESTION, "header": "Branch", "options": _CHOICES}


def _anthropic(text=REPLY):
    usage = {"input_tokens": 9, "output_tokens": 3}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(text=REPLY):
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    whole = item | {"content": [{"type": "output_text", "text": text}]}
    return [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "delta": text},
        {"type": "response.output_item.done", "output_index": 0, "item": whole},
        {"type": "response.completed", "response": {"id": "resp_1"}},
    ]


def _chat(text=REPLY):
    return [
        {"id": "c1", "choices": [{"index": 0, "delta": {"role": "assistant", "content": text}}]},
        {"id": "c1", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        "[DONE]",
    ]


def _gemini(text=REPLY):
    content = {"role": "model", "parts": [{"text": text}]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def _anthropic_call(name, arguments, serial):
    start, *_ = _anthropic()
    block = {"type": "tool_use", "id": f"toolu_{serial}", "name": name, "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    return [
        start | {"message": start["message"] | {"id": f"msg_call{serial}"}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ]


def _responses_call(name, arguments, serial):
    first, *_, last = _responses()
    item = {"type": "function_call", "call_id": f"call_{serial}", "name": name}
    if "." in name:
        item["namespace"], item["name"] = name.split(".")
    if isinstance(arguments, str):
        item |= {"type": "custom_tool_call", "input": arguments}
    else:
        item["arguments"] = json.dumps(arguments)
    return [first, {"type": "response.output_item.done", "output_index": 0, "item": item}, last]


def _chat_call(name, arguments, serial):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"index": 0, "id": f"call_{serial}", "type": "function", "function": function}]
    choice = {"index": 0, "delta": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
    return [{"id": "c1", "choices": [choice]}, "[DONE]"]


def _gemini_call(name, arguments, serial):
    content = {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def _together(replies):
    """One reply with the calls of all of them."""
    first = replies[0]
    if "candidates" in first[0]:
        parts = [part for (each,) in replies for part in each["candidates"][0]["content"]["parts"]]
        return [{"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}]
    if "choices" in first[0]:
        calls = [each[0]["choices"][0]["delta"]["tool_calls"][0] for each in replies]
        first[0]["choices"][0]["delta"]["tool_calls"] = [
            call | {"index": at} for at, call in enumerate(calls)
        ]
        return first
    index, foot = ("index", -2) if first[0]["type"] == "message_start" else ("output_index", -1)
    blocks = [event | {index: at} for at, each in enumerate(replies) for event in each[1:foot]]
    return [first[0], *blocks, *first[foot:]]


def _with_usage(events, serial):
    """The reply with an id and a usage of its own, and that usage. Its input leaves out what was cached."""
    fresh, output, read, written = 100 + serial, 10 + serial, 1000 + serial, 0
    first, name = events[0], f"{serial}_{time.monotonic_ns()}"
    if "candidates" in first:
        usage = {"promptTokenCount": fresh + read, "cachedContentTokenCount": read}
        usage |= {"candidatesTokenCount": output - 2, "thoughtsTokenCount": 2}
        first["usageMetadata"] = usage | {"totalTokenCount": fresh + read + output}
    elif "choices" in first:
        usage = {"prompt_tokens": fresh + read, "prompt_tokens_details": {"cached_tokens": read}}
        usage |= {"completion_tokens": output, "completion_tokens_details": {"reasoning_tokens": 2}}
        events.insert(-1, {"choices": [], "usage": usage | {"total_tokens": fresh + read + output}})
        for event in events[:-1]:
            event["id"] = f"chat_{name}"
    elif first["type"] == "message_start":
        written = 50 + serial
        usage = {"input_tokens": fresh, "output_tokens": 1}
        usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        first["message"] |= {"id": f"msg_{name}", "usage": usage}
        events[-2]["usage"] = {"output_tokens": output}
    else:
        usage = {"input_tokens": fresh + read, "input_tokens_details": {"cached_tokens": read}}
        usage |= {"output_tokens": output, "output_tokens_details": {"reasoning_tokens": 2}}
        first["response"]["id"] = events[-1]["response"]["id"] = f"resp_{name}"
        events[-1]["response"]["usage"] = usage | {"total_tokens": fresh + read + output}
    return events, (fresh, output, read, written)


def _anthropic_fault(mode, until):
    status, kind, message = {
        "limit": (429, "rate_limit_error", "This request would exceed your account's rate limit."),
        "429": (429, "rate_limit_error", "This request would exceed the rate limit for your organization."),
        "401": (401, "authentication_error", "OAuth token has expired."),
        "529": (529, "overloaded_error", "Overloaded"),
    }[mode.removeprefix("weekly-")]
    claim = "seven_day" if mode == "weekly-limit" else "five_hour"
    unified = {"status": "rejected", "reset": until, "representative-claim": claim}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in unified.items()}
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return status, body, headers if "limit" in mode else {}


def _openai_fault(mode, until):
    status, error = {
        "limit": (429, {"type": "usage_limit_reached", "message": "The usage limit has been reached"}),
        "429": (429, {"code": "rate_limit_exceeded", "message": "Rate limit reached for tokens per min."}),
        "401": (401, {"code": "token_expired", "message": "Provided authentication token is expired."}),
        "529": (503, {"code": "server_is_overloaded", "message": "Our servers are currently overloaded."}),
    }[mode]
    if mode != "limit":
        return status, {"error": error}, {}
    window = {"used-percent": "100.0", "window-minutes": 300, "reset-at": until}
    headers = {f"x-codex-primary-{name}": value for name, value in window.items()}
    return status, {"error": error | {"plan_type": "plus", "resets_at": until}}, headers


def _gemini_fault(mode, until):
    left = until - int(time.time())
    status, name, message = {
        "limit": (429, "RESOURCE_EXHAUSTED", f"Quota exceeded. Your quota will reset after {left}s."),
        "429": (429, "RESOURCE_EXHAUSTED", "Resource has been exhausted."),
        "401": (401, "UNAUTHENTICATED", "Request had invalid authentication credentials."),
        "529": (503, "UNAVAILABLE", "The model is overloaded."),
    }[mode]
    rpc = "type.googleapis.com/google.rpc"
    details = [
        {"@type": f"{rpc}.ErrorInfo", "reason": "QUOTA_EXHAUSTED", "domain": "cloudcode-pa.googleapis.com"},
        {"@type": f"{rpc}.RetryInfo", "retryDelay": f"{left}s"},
    ]
    error = {
        "code": status,
        "status": name,
        "message": message,
        "details": details if mode == "limit" else [],
    }
    return status, {"error": error}, {}


_ESCALATED = {"cmd": COMMAND, "sandbox_permissions": "require_escalated", "justification": "Create the log?"}
_SHELL = {"command": COMMAND, "description": "Create the log"}
APIS = {
    "/v1/messages": SimpleNamespace(
        reply=_anthropic,
        fault=_anthropic_fault,
        call=_anthropic_call,
        permission=("Bash", _SHELL),
        question=("AskUserQuestion", {"questions": [_ASKED | {"multiSelect": False}]}),
    ),
    "/v1/responses": SimpleNamespace(
        reply=_responses,
        fault=_openai_fault,
        call=_responses_call,
        permission=("exec_command", _ESCALATED),
        question=("request_user_input", {"questions": [_ASKED | {"id": "branch"}]}),
    ),
    "/v1/chat/completions": SimpleNamespace(
        reply=_chat,
        fault=_openai_fault,
        call=_chat_call,
        permission=("bash", _SHELL),
        question=("question", {"questions": [_ASKED]}),
    ),
    ":streamGenerateContent": SimpleNamespace(
        reply=_gemini,
        fault=_gemini_fault,
        call=_gemini_call,
        permission=("run_shell_command", {"command": COMMAND}),
        question=("ask_user", {"questions": [_ASKED | {"type": "choice"}]}),
    ),
}
CALLS = ("permission", "question")
_WRAPPING = r"^<current_datetime>.*\n\n|^<user_input[^>]*>|</user_input>$"  # Copilot's and Cline's


def _user_texts(request):
    for message in request.get("messages") or request.get("input") or request.get("contents"):
        if message.get("role") == "user":
            content = message.get("content") or message.get("parts")
            parts = [{"text": content}] if isinstance(content, str) else content
            yield from (re.sub(_WRAPPING, "", part["text"]) for part in parts if "text" in part)


class MockModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns = []  # for each request, every text of the user's in the conversation so far
        self.tools = []  # for each request, the names of the tools that it offers
        self.models = []  # for each request, the model that it names
        self.reply = REPLY  # what it says where it calls no tool
        self.last_request = {}  # whole, with the results of the tools
        self.scripts = {}  # what is left of each `play_for`
        self.usage = None  # as a list, it gets (input, output, cache read, cache write) of each turn's reply
        self.waiting = 0  # the requests that have no answer yet
        self.ignores = None  # a conversation that holds this prompt never gets an answer
        self.answering = threading.Event()  # clear it to keep the agent busy
        self.answering.set()
        self.play()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, *modes, until=None):
        """A tool call is played once. A fault is played until the next `play`."""
        self.modes, self.until = list(modes), int(until or time.time() + 7200)

    def play_for(self, prompt, *calls):
        self.scripts[prompt] = list(calls)

    def next_mode(self, texts=()):
        for text in texts:
            if (script := self.scripts.get(text.strip())) is not None:
                return script.pop(0) if script else ""
        if self.modes and (self.modes[0] in CALLS or isinstance(self.modes[0], list)):
            return self.modes.pop(0)
        return next(iter(self.modes), "")

    def close(self):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def heard(self, words):
        """The messages that hold `words`. A conversation is sent whole, so the last request has them all."""
        return [text for turn in self.turns[-1:] for text in turn if words in text]


class _Handler(BaseHTTPRequestHandler):
    has_usage = False

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            self.send_error(404)
            return
        mode = ""
        first = next(iter(request.get("input", ())), {})
        if first.get("type") == "additional_tools" and "format" not in request["text"]:
            request["tools"] = first["tools"]  # where Codex offers them to its own models
        if request.get("tools"):  # the others are side calls, such as for a title
            if any(text.strip() == self.server.ignores for text in _user_texts(request)):
                time.sleep(600)
            self.server.waiting += 1
            self.server.models.append(request.get("model") or path)
            self.server.turns.append(list(_user_texts(request)))
            self.server.tools.append([tool.get("name") for tool in request["tools"]])
            self.server.last_request = request
            self.server.answering.wait(600)
            mode = self.server.next_mode(_user_texts(request))
            self.server.waiting -= 1
            self.has_usage = self.server.usage is not None
        with contextlib.suppress(ConnectionError):
            if mode in CALLS:
                self._stream(api.call(*getattr(api, mode), len(self.server.turns)))
            elif isinstance(mode, list):
                serial = time.monotonic_ns()
                self._stream(_together([api.call(*each, f"{serial}_{at}") for at, each in enumerate(mode)]))
            elif mode:
                self._refuse(*api.fault(mode, self.server.until))
            else:
                self._stream(api.reply(self.server.reply))

    def _stream(self, events):
        if self.has_usage:
            events, usage = _with_usage(events, len(self.server.usage))
            self.server.usage.append(usage)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())

    def _refuse(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass

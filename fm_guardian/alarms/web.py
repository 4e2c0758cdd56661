"""HTTP for the channels that answer: each request has a deadline, a bounded reply and no redirect.

It uses the standard library, which adds no login from `~/.netrc`, and works when a package is missing.
"""

import contextlib
import functools
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fm_guardian.alarms import network_worker
from fm_guardian.alarms.two_way import DeafError
from fm_guardian.host import records
from fm_guardian.host.deadline import BackgroundCall

if TYPE_CHECKING:
    from http.client import HTTPResponse
    from urllib.request import OpenerDirector

T = TypeVar("T")
PIECE = 64 << 10  # bytes read at a time
_LONGEST_WAIT = 86400  # seconds that a service can ask us to stay away


class ServiceError(DeafError):
    """A request that failed, in our own words. A listener lets it pass as the cause of its deafness."""

    def __init__(self, cause: str, retry_after: float = 0, *, retry: bool = True) -> None:
        super().__init__(cause, retry_after)
        self.retry = retry  # whether trying again soon can help


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None = None
    verify: bool = True


class Response(NamedTuple):
    status: int
    fields: dict[str, Any]  # of its JSON object; none if it is anything else
    headers: Any

    def error(self, meaning: str = "") -> ServiceError:
        """This response as a failure. ntfy's own codes are explained as for a plain channel."""
        code = self.fields.get("code")
        is_detailed = not meaning and isinstance(code, int) and code // 100 == self.status
        known = network_worker.failure(f"error={code if is_detailed else self.status}")
        asked = dig(self.fields, "parameters", "retry_after") or self.headers.get("Retry-After")
        wait = min(float(asked), _LONGEST_WAIT) if self.status == 429 and str(asked).isdecimal() else 0
        return ServiceError(f"{known.error} ({meaning})" if meaning else known.error, wait, retry=known.retry)


def dig(value: Any, *keys: str) -> Any:
    """The value under those keys of nested JSON objects, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def encode(fields: Mapping[str, object]) -> bytes:
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def decode(text: bytes) -> dict[str, Any]:
    try:
        return records.parse_object(text)
    except records.DamagedRecordError:
        return {}


def fetch(request: Request, timeout: float, limit: int = PIECE) -> Response:
    """The response, of which `limit` bytes or so are read. Raises ServiceError if there is none in time."""
    end = time.monotonic() + timeout
    return within(timeout, lambda: read(connect(request, timeout), end, limit))


def read(stream: "HTTPResponse", end: float, limit: int = PIECE) -> Response:
    body = bytearray()
    with stream:
        while len(body) < limit and time.monotonic() < end and (piece := stream.read1(PIECE)):
            body += piece
    return Response(stream.status, decode(bytes(body)), stream.headers)


def within(timeout: float, work: Callable[[], T]) -> T:
    """Do network work in a thread that we can leave. A socket's own timeout starts anew at each byte."""
    if timeout <= 0 or not (call := BackgroundCall(work)).wait(timeout):
        raise ServiceError("timed out")
    try:
        return call.result()
    except Exception as error:  # its text may quote the URL
        cause = network_worker.failure(f"{type(error).__name__} {error}").error
    raise ServiceError(cause)


def connect(request: Request, timeout: float) -> "HTTPResponse":
    """The response, whatever its status, with its body unread. Call it through `within`."""
    import urllib.request

    headers = {"User-Agent": "fm-guardian", "Content-Type": "application/json", **request.headers}
    prepared = urllib.request.Request(request.url, request.body, headers, method=request.method)
    stream: HTTPResponse = _opener(request.url[:6].lower() == "https:", request.verify).open(
        prepared, None, timeout
    )
    return stream


@contextlib.contextmanager
def hanging_up(stream: "HTTPResponse") -> Iterator["HTTPResponse"]:
    """Close the stream at the end. Its socket is shut first, or that would wait for a read that we left."""
    import socket

    with stream, socket.socket(fileno=os.dup(stream.fileno())) as connection:
        try:
            yield stream
        finally:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@functools.cache
def _opener(is_tls: bool, verify: bool) -> "OpenerDirector":
    """It has no handler for redirects, so a login goes nowhere else."""
    import ssl
    import urllib.request

    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if is_tls:  # loading the certificates is slow
        context = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE"))
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
    return opener

"""Where an ntfy URL leads, read as Apprise reads it. With this, curl can send when Apprise cannot run."""

import base64
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

PUBLIC_SERVER = "https://ntfy.sh"
URGENT, QUIET = "max", "low"  # priorities
# Apprise reads a priority by how it begins.
_PRIORITY_STARTS = {"max": ("ma", "e", "5"), "high": ("h", "4"), "low": ("l", "mo", "2"), "min": ("mi", "1")}
_TOPIC = re.compile(r"[A-Za-z0-9_-]{1,64}")


class NtfyAddress(NamedTuple):
    server: str  # such as https://ntfy.sh
    topics: tuple[str, ...]
    login: str = ""  # USER:PASSWORD
    token: str = ""
    verify: bool = True  # whether the server's certificate is checked
    host_is_topic: bool = False  # `ntfy://word` names a topic on the public server
    priority: str = ""  # the URL's own, which holds for loud messages

    @property
    def authorization(self) -> dict[str, str]:
        """The HTTP header with its token or its login, if it has one."""
        if self.token:
            return {"Authorization": f"Bearer {self.token}"}
        basic = base64.b64encode(self.login.encode()).decode()
        return {"Authorization": f"Basic {basic}"} if basic else {}

    def priority_for(self, *, urgent: bool) -> str:
        if urgent or self.priority == "min":
            return self.priority or URGENT
        return QUIET


def parse(url: str) -> NtfyAddress | None:
    """None if it is not an ntfy URL."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    userinfo, _, host = parts.netloc.rpartition("@")
    is_public = host.lower() == "ntfy.sh"
    if parts.scheme not in ("ntfy", "ntfys") and not (parts.scheme in ("http", "https") and is_public):
        return None
    options = {
        name.lower(): unquote(value).strip()
        for name, _, value in (pair.partition("=") for pair in parts.query.split("&"))
    }
    in_path = _words(unquote(parts.path))
    topics = [*in_path, *_words(options.get("to", ""))]
    is_private = parts.scheme.startswith("ntfy") and bool(in_path or userinfo)
    if options.get("mode"):
        is_private = options["mode"].lower() == "private"
    server = f"{'https' if parts.scheme == 'ntfys' else 'http'}://{host}" if is_private else PUBLIC_SERVER
    host_is_topic = bool(host) and not is_private and not is_public
    if host_is_topic:
        topics.insert(0, host)
    user, _, password = map(unquote, userinfo.partition(":"))
    token = options.get("token", "")
    if not token and (
        options.get("auth", "").lower() == "token" or (user.startswith("tk_") and not password)
    ):
        token = password or user
    return NtfyAddress(
        server,
        tuple(dict.fromkeys(topic for topic in topics if _TOPIC.fullmatch(topic))),
        login=f"{user}:{password}" if user and not token else "",
        token=token,
        verify=not options.get("verify", "").lower().startswith(("no", "f", "0", "off")),
        host_is_topic=host_is_topic,
        priority=_priority(options["priority"]) if "priority" in options else "",
    )


def _priority(word: str) -> str:
    return next(
        (name for name, starts in _PRIORITY_STARTS.items() if word.lower().startswith(starts)), "default"
    )


def one_url_per_topic(url: str) -> list[str]:
    """The URL once for each of its topics. One with a single topic stays as it is."""
    address = parse(url)
    if address is None or len(address.topics) < 2:
        return [url]
    parts = urlsplit(url)
    options = [pair for pair in parts.query.split("&") if pair.partition("=")[0] not in ("", "to", "mode")]
    userinfo, at, host = parts.netloc.rpartition("@")
    scheme = "ntfys" if address.server.startswith("https:") else "ntfy"
    if address.server == PUBLIC_SERVER:
        host = "ntfy.sh"
    query = "&".join([*options, "mode=private"])
    return [f"{scheme}://{userinfo}{at}{host}/{topic}?{query}" for topic in address.topics]


def curl_config(address: NtfyAddress, *, urgent: bool) -> str:
    """curl's options for the first topic. curl reads them on stdin, which keeps them out of `ps`."""
    lines = [
        curl_option("url", f"{address.server}/"),
        curl_option("header", "Content-Type: application/json"),
        curl_option("header", f"X-Priority: {address.priority_for(urgent=urgent)}"),
    ]
    if address.token:
        lines.append(curl_option("header", f"Authorization: Bearer {address.token}"))
    if address.login:
        lines.append(curl_option("user", address.login))
    if not address.verify:
        lines.append("insecure")
    return "\n".join(lines)


def curl_option(name: str, value: str) -> str:
    """One line of a curl config."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r")
    return f'{name} = "{escaped}"'


def _words(text: str) -> list[str]:
    return [word for word in re.split(r"[/,;\s]+", text) if word]

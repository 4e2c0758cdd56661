"""Where a Telegram URL leads, read as Apprise reads it, with our own option `server`."""

import re
from typing import NamedTuple
from urllib.parse import unquote

PUBLIC_SERVER = "https://api.telegram.org"
_URL = re.compile(r"(?i)tgram://(?:bot)?([0-9]+)(?::|%3A)([\w-]+)([^?]*)\??(.*)", re.ASCII)


class TelegramAddress(NamedTuple):
    server: str  # of the Bot API
    token: str
    chats: tuple[str, ...]
    silent: bool
    verify: bool  # whether the server's certificate is checked


def parse(url: str) -> TelegramAddress | None:
    """None if it is not a Telegram URL."""
    if not (found := _URL.fullmatch(url)):
        return None
    bot, secret, path, query = found.groups()
    options = {name.lower(): unquote(value) for name, value in re.findall(r"([^&=]+)=([^&]*)", query)}
    return TelegramAddress(
        options.get("server", PUBLIC_SERVER).rstrip("/"),
        f"{bot}:{secret}",
        tuple(dict.fromkeys(re.findall(r"[^/,;\s]+", f"{unquote(path)}/{options.get('to', '')}"))),
        silent=options.get("silent", "").lower().startswith(("y", "t", "1", "on")),
        verify=not options.get("verify", "").lower().startswith(("no", "f", "0", "off")),
    )

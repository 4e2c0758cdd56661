"""D-Bus calls with a deadline. Slow to import, so import it only to make a call."""

import asyncio
import os
import typing
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host.units import runtime_dir

# dbus-next uses this no-op decorator, which Python 3.15 removed.
vars(typing).setdefault("no_type_check_decorator", lambda decorator: decorator)

from dbus_next.aio.message_bus import MessageBus
from dbus_next.errors import AuthError, InvalidAddressError
from dbus_next.message import Message
from dbus_next.signature import Variant

__all__ = ["Bus", "BusError", "Variant", "converse"]

T = TypeVar("T")
NO_BUS = "no-bus"
TIMEOUT = "timeout"


class BusError(GuardianError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message, "Run `fm-guardian doctor`.")
        self.name = name  # the D-Bus error's last word, such as UnitExists; or NO_BUS or TIMEOUT


class Bus:
    def __init__(self, connection: MessageBus) -> None:
        self._connection = connection

    async def call(self, service: str, path: str, method: str, signature: str = "", *body: Any) -> list[Any]:
        """`method` is the interface and the member, joined by a dot."""
        interface, _, member = method.rpartition(".")
        reply = await self._connection.call(
            Message(service, path, interface, member, signature=signature, body=list(body))
        )
        assert reply is not None
        if reply.error_name:
            name = reply.error_name.rpartition(".")[2]
            raise BusError(name, str(reply.body[0]) if reply.body else name)
        return reply.body

    async def listen(self, interface: str, member: str, handle: Callable[[list[Any]], None]) -> None:
        def receive(message: Message) -> None:
            if (message.interface, message.member) == (interface, member):
                handle(message.body)

        self._connection.add_message_handler(receive)
        rule = f"type='signal',interface='{interface}',member='{member}'"
        await self.call(
            "org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus.AddMatch", "s", rule
        )


def _address(system: bool) -> str:
    if system:
        return os.environ.get("DBUS_SYSTEM_BUS_ADDRESS") or "unix:path=/run/dbus/system_bus_socket"
    # The manager is on the bus in the runtime folder, even where a desktop started another.
    path = f"{runtime_dir()}/bus"
    given = None if os.path.exists(path) else os.environ.get("DBUS_SESSION_BUS_ADDRESS")
    return given or f"unix:path={quote(path)}"


def converse(talk: Callable[[Bus], Awaitable[T]], *, timeout: float, system: bool = False) -> T:
    """Connect to the user's bus (or the system's), run `talk`, and hang up. Every failure is a BusError."""

    async def session() -> T:
        connection = MessageBus(bus_address=_address(system))
        try:
            await connection.connect()
            return await talk(Bus(connection))
        finally:
            connection.disconnect()  # type: ignore[no-untyped-call]

    which = "system" if system else "user"
    try:
        return asyncio.run(asyncio.wait_for(session(), timeout))
    except TimeoutError:
        raise BusError(TIMEOUT, f"no answer on the {which} bus within {timeout:g}s") from None
    except (OSError, EOFError, AuthError, InvalidAddressError) as error:
        raise BusError(NO_BUS, f"the {which} bus cannot be reached ({cause_of(error)})") from None

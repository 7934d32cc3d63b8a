"""Hearing from systemd-logind that the machine is about to sleep, and making it wait."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from jeepney import (
    DBusAddress,
    DBusErrorResponse,
    HeaderFields,
    MatchRule,
    Properties,
    message_bus,
    new_method_call,
)
from jeepney.io.trio import open_dbus_connection
from jeepney.wrappers import unwrap_msg

_LOGIND = DBusAddress("/org/freedesktop/login1", "org.freedesktop.login1", "org.freedesktop.login1.Manager")
_SIGNAL = MatchRule(
    type="signal", sender=_LOGIND.bus_name, interface=_LOGIND.interface, member="PrepareForSleep"
)
_USUAL_DELAY_S = 5.0


async def watch_sleep(
    before_sleep: Callable[[float], Awaitable[None]], on_wake: Callable[[], None], warn: Callable[[str], None]
) -> None:
    """Sleep waits for `before_sleep`, for at most the seconds that it is given. Raises OSError."""
    try:
        async with await open_dbus_connection("SYSTEM", enable_fds=True) as connection:
            logind = _Logind(connection)
            await logind.call(message_bus.AddMatch(_SIGNAL))
            while True:
                with contextlib.ExitStack() as inhibitor:
                    delay_s = _USUAL_DELAY_S
                    try:
                        inhibitor.callback((await logind.inhibit()).close)
                        delay_s = await logind.longest_delay_s()
                    except DBusErrorResponse as error:
                        warn(f"logind does not wait for evictions: {error.name}")
                    await logind.wait_until(is_sleeping=True)
                    with trio.move_on_after(delay_s):
                        await before_sleep(delay_s)
                await logind.wait_until(is_sleeping=False)
                on_wake()
    except (
        trio.EndOfChannel,
        trio.BrokenResourceError,
        DBusErrorResponse,
        ValueError,
        RuntimeError,
    ) as error:
        raise OSError(f"the system's D-Bus failed: {error}") from None


class _Logind:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._is_sleeping = False

    async def inhibit(self) -> Any:
        """Return a descriptor. logind delays sleep until it is closed."""
        arguments = ("sleep", "pybatchd", "Evicting jobs", "delay")
        return (await self.call(new_method_call(_LOGIND, "Inhibit", "ssss", arguments)))[0]

    async def longest_delay_s(self) -> float:
        ((_, microseconds),) = await self.call(Properties(_LOGIND).get("InhibitDelayMaxUSec"))
        return float(microseconds) / 1e6

    async def wait_until(self, is_sleeping: bool) -> None:
        while self._is_sleeping != is_sleeping:
            await self._receive()

    async def call(self, message: Any) -> Any:
        serial = next(self._connection.outgoing_serial)
        await self._connection.send(message, serial=serial)
        while (answer := await self._receive()).header.fields.get(HeaderFields.reply_serial) != serial:
            pass
        return unwrap_msg(answer)

    async def _receive(self) -> Any:
        message = await self._connection.receive()
        fields = message.header.fields
        # The bus passes on only logind's broadcasts, but any account can address a signal to us.
        if fields.get(HeaderFields.member) == "PrepareForSleep" and HeaderFields.destination not in fields:
            self._is_sleeping = bool(message.body[0])
        return message

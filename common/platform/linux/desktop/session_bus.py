"""What a user's D-Bus knows: the idle time of GNOME or of a screen saver, and the session's variables."""

from __future__ import annotations

import contextlib
import math
import time
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, MessageFlag, Properties, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from pybatchd.common.platform.linux.desktop.idle_clock import ANSWER_TIMEOUT_S, AbsentError

_MUTTER = "org.gnome.Mutter.IdleMonitor"
_SCREEN_SAVER = "org.freedesktop.ScreenSaver"
_USER_MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)


class _Bus:
    def __init__(self, address: str) -> None:
        try:
            self._connection = open_dbus_connection(address, auth_timeout=ANSWER_TIMEOUT_S)
        except (OSError, ValueError, RuntimeError):
            raise AbsentError from None

    def close(self) -> None:
        self._connection.close()

    def call(self, message: Any) -> Any:
        # Asking must not start a desktop service that is not running.
        message.header.flags |= MessageFlag.no_auto_start
        try:
            return unwrap_msg(self._connection.send_and_get_reply(message, timeout=ANSWER_TIMEOUT_S))[0]
        except DBusErrorResponse:
            raise AbsentError from None


class _BusClock(_Bus):
    def __init__(self, address: str, name: str, path: str, method: str) -> None:
        super().__init__(address)
        self._question = new_method_call(DBusAddress(path, name, name), method)
        try:
            self.call(self._question)
        except OSError:
            self.close()
            raise


class MutterClock(_BusClock):
    def __init__(self, address: str) -> None:
        super().__init__(address, _MUTTER, "/org/gnome/Mutter/IdleMonitor/Core", "GetIdletime")

    def last_input(self) -> float:
        return time.time() - int(self.call(self._question)) / 1000


class ScreenSaverClock(_BusClock):
    """Asks a screen saver.

    Some count seconds and some milliseconds, so only a fall of the count shows input.
    """

    def __init__(self, address: str) -> None:
        super().__init__(address, _SCREEN_SAVER, "/org/freedesktop/ScreenSaver", "GetSessionIdleTime")
        self._count = math.inf
        self._last_input = 0.0

    def last_input(self) -> float:
        count = int(self.call(self._question))
        if count == 0 or count < self._count:
            self._last_input = time.time() - count / 1000
        self._count = count
        return self._last_input


def session_variables(address: str) -> dict[str, str]:
    """Return DISPLAY and similar variables, which desktops give to the user's systemd.

    A pool that started before the desktop finds them only there.
    """
    with contextlib.suppress(OSError), contextlib.closing(_Bus(address)) as bus:
        _, assignments = bus.call(Properties(_USER_MANAGER).get("Environment"))
        return {name: value for name, _, value in (each.partition("=") for each in assignments)}
    return {}

"""Hears from a Wayland compositor when input stops and resumes, by ext-idle-notify or KDE's forerunner."""

from __future__ import annotations

import select
import struct
import time

from pybatchd.common.platform.linux.desktop.idle_clock import connect, padded, receive

_EXT_IDLE, _KDE_IDLE, _SEAT = b"ext_idle_notifier_v1", b"org_kde_kwin_idle", b"wl_seat"
# The ids of the objects that this client uses, in the order in which it makes them.
_DISPLAY, _REGISTRY, _SYNC, _SEAT_OBJECT, _NOTIFIER, _NOTIFICATION = range(1, 7)
_IDLED = 0
# The compositor reports idleness after this long without input.
_TIMEOUT_MS = 500


class WaylandClock:
    def __init__(self, path: str) -> None:
        self._connection = connect(path)
        try:
            self._subscribe()
        except OSError:
            self.close()
            raise
        # A new notification counts as not idle. That shows input only once its timeout is well over.
        self._busy_from: float | None = time.monotonic() + 2 * _TIMEOUT_MS / 1000
        self._last_input = 0.0

    def last_input(self) -> float:
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        while poller.poll(0):
            sender, opcode, _ = self._receive()
            if sender == _NOTIFICATION and opcode == _IDLED:
                self._busy_from = None
            elif sender == _NOTIFICATION:
                self._busy_from, self._last_input = 0.0, time.time()
        if self._busy_from is not None and time.monotonic() >= self._busy_from:
            self._last_input = time.time()
        return self._last_input

    def close(self) -> None:
        self._connection.close()

    def _subscribe(self) -> None:
        offered = self._globals()
        protocol = next((name for name in (_EXT_IDLE, _KDE_IDLE) if name in offered), None)
        if protocol is None or _SEAT not in offered:
            raise OSError("does not offer ext-idle-notify")
        version = min(offered[protocol][1], 2 if protocol == _EXT_IDLE else 1)
        self._bind(offered[_SEAT][0], _SEAT, 1, _SEAT_OBJECT)
        self._bind(offered[protocol][0], protocol, version, _NOTIFIER)
        if protocol == _KDE_IDLE:
            self._send(_NOTIFIER, 0, _NOTIFICATION, _SEAT_OBJECT, _TIMEOUT_MS)
        else:
            # Request 1 counts a playing video as input. Request 2, from version 2 on, does not.
            self._send(_NOTIFIER, version, _NOTIFICATION, _TIMEOUT_MS, _SEAT_OBJECT)

    def _globals(self) -> dict[bytes, tuple[int, int]]:
        """Return the number and the version of each interface that the compositor offers."""
        self._send(_DISPLAY, 1, _REGISTRY)
        self._send(_DISPLAY, 0, _SYNC)
        offered: dict[bytes, tuple[int, int]] = {}
        while True:
            sender, opcode, body = self._receive()
            if sender == _SYNC:
                return offered
            if (sender, opcode) == (_REGISTRY, 0):
                number, size = struct.unpack_from("II", body)
                offered.setdefault(body[8 : 7 + size], (number, struct.unpack("I", body[-4:])[0]))

    def _bind(self, number: int, interface: bytes, version: int, new_id: int) -> None:
        self._send(_REGISTRY, 0, number, len(interface) + 1, padded(interface + b"\0"), version, new_id)

    def _send(self, receiver: int, opcode: int, *arguments: int | bytes) -> None:
        body = b"".join(each if isinstance(each, bytes) else struct.pack("I", each) for each in arguments)
        self._connection.sendall(struct.pack("II", receiver, (8 + len(body)) << 16 | opcode) + body)

    def _receive(self) -> tuple[int, int, bytes]:
        sender, word = struct.unpack("II", receive(self._connection, 8))
        return sender, word & 0xFFFF, receive(self._connection, (word >> 16) - 8)

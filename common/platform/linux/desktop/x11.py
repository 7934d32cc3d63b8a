"""Asks an X server for its idle time, through the MIT-SCREEN-SAVER extension.

The three requests are written out here because Xlib ends the whole process when its server goes away.
"""

from __future__ import annotations

import contextlib
import io
import re
import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from pybatchd.common.platform.linux.desktop.idle_clock import AbsentError, connect, padded, receive

_COOKIE = b"MIT-MAGIC-COOKIE-1"
_QUERY_EXTENSION = 98
_QUERY_INFO = 1
_ERROR, _REPLY = 0, 1


class X11Clock:
    def __init__(self, display: str, authority_files: Sequence[str]) -> None:
        # A display with a host's name is forwarded by ssh, so its person is at another desk.
        if not (local := re.fullmatch(r"(?:unix)?:(\d+)(?:\.\d+)?", display)):
            raise AbsentError
        for cookie in dict.fromkeys([*_cookies(authority_files, local[1].encode()), b""]):
            with contextlib.ExitStack() as on_failure:
                self._connection = on_failure.enter_context(connect(f"/tmp/.X11-unix/X{local[1]}"))
                if (root := self._log_in(cookie)) is not None:
                    self._request = struct.pack("<BBHI", self._extension(), _QUERY_INFO, 2, root)
                    on_failure.pop_all()
                    return
        raise PermissionError("refuses the cookie in XAUTHORITY")

    def last_input(self) -> float:
        return time.time() - int.from_bytes(self._ask(self._request)[16:20], "little") / 1000

    def close(self) -> None:
        self._connection.close()

    def _log_in(self, cookie: bytes) -> int | None:
        """Return the first root window, or None if the server refuses."""
        method = _COOKIE if cookie else b""
        hello = struct.pack("<cxHHHH2x", b"l", 11, 0, len(method), len(cookie))
        self._connection.sendall(hello + padded(method) + padded(cookie))
        status, words = struct.unpack("<B5xH", receive(self._connection, 8))
        setup = receive(self._connection, 4 * words)
        if status != 1:
            return None
        vendor_size, formats = struct.unpack_from("<H3xB", setup, 16)
        screen = 32 + vendor_size + -vendor_size % 4 + 8 * formats
        return int.from_bytes(setup[screen : screen + 4], "little")

    def _extension(self) -> int:
        if self._opcode(b"XWAYLAND"):
            raise OSError("is Xwayland, which sees only the input of X11 programs")
        if not (opcode := self._opcode(b"MIT-SCREEN-SAVER")):
            raise OSError("lacks the MIT-SCREEN-SAVER extension")
        return opcode

    def _opcode(self, extension: bytes) -> int:
        """Return 0 if the server lacks the extension."""
        name = padded(extension)
        reply = self._ask(struct.pack("<BxHH2x", _QUERY_EXTENSION, 2 + len(name) // 4, len(extension)) + name)
        return reply[9] if reply[8] else 0

    def _ask(self, request: bytes) -> bytes:
        self._connection.sendall(request)
        # Every client gets some events unasked, such as a change of the keyboard's layout.
        while (answer := receive(self._connection, 32))[0] != _REPLY:
            if answer[0] == _ERROR:
                raise OSError(f"answered with error {answer[1]}")
        return answer


def _cookies(authority_files: Sequence[str], display_number: bytes) -> Iterator[bytes]:
    for path in authority_files:
        with contextlib.suppress(OSError):
            records = io.BytesIO(Path(path).read_bytes())
            # A record is an address family, then four strings that each start with their length.
            while records.read(2):
                _, number, method, cookie = (records.read(int.from_bytes(records.read(2))) for _ in range(4))
                if method == _COOKIE and number in (display_number, b""):
                    yield cookie

"""Our end of a job's pipe or terminal, as a trio stream that owns its descriptor."""

from __future__ import annotations

import sys

import trio

if sys.platform == "win32":
    import math
    import os
    import weakref

    from pybatchd.common.platform.user_files import write_all

    class PipeStream(trio.abc.Stream):
        """Windows cannot wait for an anonymous pipe, so each call blocks a thread."""

        def __init__(self, descriptor: int) -> None:
            self._descriptor = descriptor
            self._limiter = trio.CapacityLimiter(math.inf)
            self._close = weakref.finalize(self, os.close, descriptor)
            self._calls = 0

        def fileno(self) -> int:
            return self._descriptor

        async def receive_some(self, max_bytes: int | None = None) -> bytes:
            return await self._in_thread(b"", max_bytes or 2**16)

        async def send_all(self, data: bytes | bytearray | memoryview) -> None:
            await self._in_thread(bytes(data), 0)

        async def wait_send_all_might_not_block(self) -> None:
            await trio.lowlevel.checkpoint()

        async def aclose(self) -> None:
            self.close()

        def close(self) -> None:
            """Closing would block during a call. The descriptor is then closed when that thread lets go."""
            if not self._calls:
                self._close()

        async def _in_thread(self, data: bytes, size: int) -> bytes:
            def call() -> bytes:
                write_all(self._descriptor, data)
                return os.read(self._descriptor, size) if size else b""

            self._calls += 1
            try:
                result = await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=self._limiter)
            except OSError as error:
                self._calls -= 1
                raise trio.BrokenResourceError from error
            self._calls -= 1
            return result

else:
    PipeStream = trio.lowlevel.FdStream

__all__ = ["PipeStream"]

"""Reads a whole file, whatever locks other users hold on it."""

import os
import stat
import sys

_CHUNK_BYTES = 2**16


def read_ignoring_locks(path: str, limit: int) -> bytes | None:
    """Return the bytes of a file, pipe or device, or None if it has more than `limit`."""
    with open(path, "rb", buffering=0) as stream:
        status = os.fstat(stream.fileno())
        if status.st_size > limit:
            return None
        # On Windows, any reader can lock a file's bytes against other readers. A mapping ignores such locks.
        if sys.platform == "win32" and stat.S_ISREG(status.st_mode) and status.st_size:
            import mmap

            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
                return view.read(limit)
        # A pipe or a device states no size.
        data = bytearray()
        while chunk := stream.read(_CHUNK_BYTES):
            data += chunk
            if len(data) > limit:
                return None
    return bytes(data)

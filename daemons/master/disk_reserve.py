"""Reserves some disk space while a pool is stopped, so that it can open its queue on a full disk."""

import contextlib
import os

from pybatchd.common.platform.locks import touch_private
from pybatchd.common.pool.home import Home

_RESERVE_BYTES = 2**18


def keep_reserve(home: Home) -> None:
    with contextlib.suppress(OSError):
        touch_private(home.run_folder / "reserve")
        # Some file systems would not store zeros.
        (home.run_folder / "reserve").write_bytes(os.urandom(_RESERVE_BYTES))


def free_reserve(home: Home) -> None:
    (home.run_folder / "reserve").unlink(missing_ok=True)

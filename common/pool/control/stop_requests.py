"""Requests to stop the pool. Each is an empty file, which a full disk allows and which outlives a master."""

from __future__ import annotations

from enum import IntEnum
from pathlib import Path

from pybatchd.common.platform.locks import touch_private
from pybatchd.common.pool.home import Home


class StopMode(IntEnum):
    """How to stop. If there are several requests, the most urgent wins."""

    NO = 0
    PEACEFUL = 1
    GRACEFUL = 2
    FAST = 3


def request_stop(home: Home, stop: StopMode) -> None:
    touch_private(_order_file(home, stop))


def requested_stop(home: Home) -> StopMode:
    return max((stop for stop in StopMode if _order_file(home, stop).exists()), default=StopMode.NO)


def cancel_stop(home: Home) -> None:
    for stop in StopMode:
        _order_file(home, stop).unlink(missing_ok=True)


def restart_request(home: Home) -> Path:
    """Return the file that makes a new master replace the daemons that it finds."""
    return home.run_folder / "order.restart"


def _order_file(home: Home, stop: StopMode) -> Path:
    return home.run_folder / f"order.stop-{stop.name.lower()}"

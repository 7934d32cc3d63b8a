"""Orders to stop. Each is an empty file, which a full disk allows and which outlives a master."""

from __future__ import annotations

from enum import IntEnum
from pathlib import Path

from pybatchd.common.home import Home
from pybatchd.common.platform.locks import touch_private


class Stop(IntEnum):
    """The most urgent order wins."""

    NO = 0
    PEACEFUL = 1
    GRACEFUL = 2
    FAST = 3


def order_stop(home: Home, stop: Stop) -> None:
    touch_private(_order_file(home, stop))


def ordered_stop(home: Home) -> Stop:
    return max((stop for stop in Stop if _order_file(home, stop).exists()), default=Stop.NO)


def cancel_stop(home: Home) -> None:
    for stop in Stop:
        _order_file(home, stop).unlink(missing_ok=True)


def restart_order(home: Home) -> Path:
    """While it exists, a new master replaces the daemons that it finds."""
    return home.run_folder / "order.restart"


def _order_file(home: Home, stop: Stop) -> Path:
    return home.run_folder / f"order.stop-{stop.name.lower()}"

"""The service manager, with which a pool cannot be registered on Windows."""

from collections.abc import Callable
from pathlib import Path

from pybatchd.common.platform.account import SYSTEM_POOL_FOLDER
from pybatchd.common.platform.unsupported import refuse_system_pool

UNIT = "pybatchd"
SYSTEM_CONFIG_FOLDER = Path(SYSTEM_POOL_FOLDER, "config.d")
SYSTEM_LOG_FOLDER = Path(SYSTEM_POOL_FOLDER, "log")

unit_file: Callable[..., Path] = refuse_system_pool
unit_text: Callable[..., str] = refuse_system_pool
is_going_down = systemctl = add_system_account = remove_account = refuse_system_pool


class Notifier:
    interval_s: float

    def __init__(self) -> None:
        refuse_system_pool()

    ready = alive = still_stopping = refuse_system_pool


def is_available() -> bool:
    return False

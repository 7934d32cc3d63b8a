"""Windows keeps shared memory for as long as a process uses it, whoever logs out."""

from collections.abc import Callable
from pathlib import Path

from pybatchd.common.platform.unsupported import refuse_systemd

DROP_IN = Path()
keep_ipc_at_logout: Callable[[], None] = refuse_systemd
restore_ipc_cleanup: Callable[[], None] = refuse_systemd


def removes_ipc_at_logout() -> bool:
    return False

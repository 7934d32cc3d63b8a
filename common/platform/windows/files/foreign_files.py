"""Reading a small file that another process may be replacing."""

import os
import time
from typing import BinaryIO

from pybatchd.common.platform.windows.api.user_files import open_without_waiting

_PAUSES_S = (0.01, 0.05, 0.2)


def open_plain_file(path: os.PathLike[str]) -> BinaryIO:
    """Open a file, with retries, because access is denied for the moment in which it is replaced."""
    for pause_s in _PAUSES_S:
        try:
            return open(path, "rb", opener=open_without_waiting)
        except PermissionError:
            time.sleep(pause_s)
    return open(path, "rb", opener=open_without_waiting)

"""Reading a file in a folder of another account, which may have put anything under that name."""

import errno
import os
import stat
from typing import BinaryIO


def open_plain_file(path: os.PathLike[str]) -> BinaryIO:
    """Open a regular file, and raise OSError for anything else.

    This follows no link and waits for no pipe.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a plain file", os.fspath(path))
    return open(descriptor, "rb")

"""The folders that every account may write to."""

import contextlib
import os

from pybatchd.common.platform.linux.files.user_files import remove_tree


def remove_own_shared_files() -> None:
    """Remove what our account has there."""
    for top in ("/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock"):
        for folder, folders, files in os.walk(top):
            for path in (os.path.join(folder, name) for name in (*folders, *files)):
                with contextlib.suppress(OSError):
                    if os.lstat(path).st_uid == os.geteuid():
                        remove_tree(path)

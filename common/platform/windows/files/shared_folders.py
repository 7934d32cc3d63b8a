"""The folders that every account may write to."""

import contextlib
import os
from pathlib import Path

from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.accounts.account import owner_id
from pybatchd.common.platform.windows.api.user_files import remove_tree


def remove_own_shared_files() -> None:
    """Remove what our account has directly in them."""
    for variable in ("PUBLIC", "PROGRAMDATA", "SYSTEMDRIVE"):
        with contextlib.suppress(KeyError, OSError):
            for path in Path(f"{os.environ[variable]}\\").iterdir():
                with contextlib.suppress(OSError):
                    if owner_id(path) == directory.own_sid():
                        remove_tree(str(path))

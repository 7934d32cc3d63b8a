"""Cleans up what an account left in folders that all accounts share."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.shared_folders import remove_own_shared_files
else:
    from pybatchd.common.platform.linux.files.shared_folders import remove_own_shared_files

__all__ = ["remove_own_shared_files"]

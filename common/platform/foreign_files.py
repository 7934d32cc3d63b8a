"""Opens files in folders that another account controls."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.foreign_files import open_plain_file
else:
    from pybatchd.common.platform.linux.files.foreign_files import open_plain_file

__all__ = ["open_plain_file"]

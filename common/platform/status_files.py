"""Small files that one process replaces while others, of any account, read them."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.status_files import publish, read_published, withdraw
else:
    from pybatchd.common.platform.linux.files.foreign_files import open_plain_file

    def publish(path: Path, data: bytes) -> None:
        """Replace the file atomically, and let every account read it."""
        # Most commands only read, and start faster without this import.
        from pybatchd.common.platform.atomic_write import open_draft

        with open_draft(path) as draft:
            os.fchmod(draft.fileno(), 0o644)
            draft.write(data)

    def read_published(path: Path, most_bytes: int = -1) -> bytes:
        with open_plain_file(path) as file:
            return file.read(most_bytes)

    def withdraw(path: Path) -> None:
        path.unlink(missing_ok=True)


__all__ = ["publish", "read_published", "withdraw"]

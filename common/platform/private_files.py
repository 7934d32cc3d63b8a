"""Files and folders that hold secrets."""

import sys
from pathlib import Path

from pybatchd.common.platform.atomic_write import open_draft

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.private_files import make_private_folder, set_draft_rights
else:
    from pybatchd.common.platform.linux.files.private_files import make_private_folder, set_draft_rights

__all__ = ["make_private_folder", "replace_durably"]


def replace_durably(path: Path, data: bytes, *, is_public: bool) -> None:
    """Replace the file so that it survives a power loss. Unless it is public, only its owner can read it."""
    with open_draft(path, is_durable=True, is_private=True) as draft:
        set_draft_rights(draft.fileno(), path.parent, is_public=is_public)
        draft.write(data)

"""Files that hold secrets. They inherit the access rights of the pool's folder."""

import os
import tempfile
from pathlib import Path

from pybatchd.common.platform.file_system import replace_file


def make_private_folder(folder: Path, owned_like: Path) -> None:
    # Mode 700 would shut the service out of a folder that an administrator makes for it.
    folder.mkdir(exist_ok=True)


def replace_durably(path: Path, data: bytes, *, is_public: bool) -> None:
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        replace_file(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)

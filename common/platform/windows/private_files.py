"""Files that hold secrets. They inherit the access rights of their folder."""

import os
import tempfile
from pathlib import Path

from pybatchd.common.platform import directory
from pybatchd.common.platform.account import SUPERUSER_ID, is_superuser, owner_id
from pybatchd.common.platform.file_system import replace_file
from pybatchd.common.platform.ownership import provide_folder


def make_private_folder(folder: Path, owned_like: Path) -> None:
    owner = owner_id(owned_like)
    if is_superuser() and owner not in (SUPERUSER_ID, directory.own_sid()):
        provide_folder(folder, owner, owner, 0o700)
    else:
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

"""Files that hold secrets. When root writes one, it belongs to the owner of its folder."""

import os
import tempfile
from pathlib import Path


def make_private_folder(folder: Path, owned_like: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() == 0:
        model = owned_like.stat()
        os.chown(folder, model.st_uid, model.st_gid, follow_symlinks=False)


def replace_durably(path: Path, data: bytes, *, is_public: bool) -> None:
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            if is_public:
                os.fchmod(descriptor, 0o644)
            elif os.geteuid() == 0:
                model = path.parent.stat()
                os.fchown(descriptor, model.st_uid, model.st_gid)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)

"""Files that hold secrets. When root writes one, it belongs to the owner of its folder."""

import os
from pathlib import Path


def make_private_folder(folder: Path, owned_like: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() == 0:
        model = owned_like.stat()
        os.chown(folder, model.st_uid, model.st_gid, follow_symlinks=False)


def set_draft_rights(descriptor: int, folder: Path, *, is_public: bool) -> None:
    if is_public:
        os.fchmod(descriptor, 0o644)
    elif os.geteuid() == 0:
        model = folder.stat()
        os.fchown(descriptor, model.st_uid, model.st_gid)

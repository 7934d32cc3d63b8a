"""Files that hold secrets. They inherit the access rights of their folder."""

from pathlib import Path

from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.accounts.account import SUPERUSER_ID, is_superuser, owner_id
from pybatchd.common.platform.windows.files.ownership import provide_folder


def make_private_folder(folder: Path, owned_like: Path) -> None:
    owner = owner_id(owned_like)
    if is_superuser() and owner not in (SUPERUSER_ID, directory.own_sid()):
        provide_folder(folder, owner, owner, 0o700)
    else:
        folder.mkdir(exist_ok=True)


def set_draft_rights(descriptor: int, folder: Path, *, is_public: bool) -> None:
    """Do nothing, because the file inherits the rights of its folder."""

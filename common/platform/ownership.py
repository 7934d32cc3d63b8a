"""Gives files and folders to accounts, and checks who can change them."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.ownership import (
        changeable_by_others,
        give_file,
        pass_on_contents,
        provide_folder,
        remove_accounts_folder,
    )
else:
    from pybatchd.common.platform.linux.files.ownership import (
        changeable_by_others,
        give_file,
        pass_on_contents,
        provide_folder,
        remove_accounts_folder,
    )

__all__ = [
    "changeable_by_others",
    "give_file",
    "pass_on_contents",
    "provide_folder",
    "remove_accounts_folder",
]

"""Who this process runs as, who owns a file, and where pools lie by default."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.accounts.account import (
        HOW_TO_BE_SUPERUSER,
        SUPERUSER,
        SUPERUSER_ID,
        SUPERUSER_IN_WORDS,
        SYSTEM_POOL_FOLDER,
        account_name,
        file_owner,
        is_superuser,
        owner_id,
        user_data_folder,
    )
else:
    from pybatchd.common.platform.linux.accounts.account import (
        HOW_TO_BE_SUPERUSER,
        SUPERUSER,
        SUPERUSER_ID,
        SUPERUSER_IN_WORDS,
        SYSTEM_POOL_FOLDER,
        account_name,
        file_owner,
        is_superuser,
        owner_id,
        user_data_folder,
    )

__all__ = [
    "HOW_TO_BE_SUPERUSER",
    "SUPERUSER",
    "SUPERUSER_ID",
    "SUPERUSER_IN_WORDS",
    "SYSTEM_POOL_FOLDER",
    "account_name",
    "file_owner",
    "is_superuser",
    "owner_id",
    "user_data_folder",
]

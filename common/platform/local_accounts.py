"""Looks up the host's accounts."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.accounts.local_accounts import (
        Account,
        find_account,
        forget_account,
        login_variables,
    )
else:
    from pybatchd.common.platform.linux.accounts.local_accounts import (
        Account,
        find_account,
        forget_account,
        login_variables,
    )

__all__ = ["Account", "find_account", "forget_account", "login_variables"]

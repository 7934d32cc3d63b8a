"""Finds the account at the other end of a loopback connection."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.accounts.socket_owner import Introduction, caller_account
else:
    from pybatchd.common.platform.linux.accounts.socket_owner import Introduction, caller_account

__all__ = ["Introduction", "caller_account"]

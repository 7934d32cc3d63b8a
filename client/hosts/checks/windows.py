"""The host checks for Windows. Few of them can pass under Wine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pybatchd.common.platform.windows.accounts.account import account_name
from pybatchd.common.pool.home import Home
from pybatchd.hosts.checks.check import HostCheck, try_share
from pybatchd.hosts.checks.windows_jobs import try_jobs
from pybatchd.hosts.checks.windows_service import try_service


def run_host_checks(home: Home, shares: Sequence[str]) -> Iterator[HostCheck]:
    """Run the checks, and leave nothing behind. `shares` are folders that jobs must be able to read."""
    yield from try_jobs()
    if home.is_system:
        yield from try_service(home, shares)
    else:
        yield from (try_share(path, account_name()) for path in shares)

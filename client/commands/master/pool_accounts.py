"""Making and removing a system pool's own accounts."""

from __future__ import annotations

import shutil
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform import host, service_manager
from pybatchd.common.platform.local_accounts import find_account
from pybatchd.common.platform.locks import make_lock_deletable
from pybatchd.common.pool.control.system_pool import OwnerFolders
from pybatchd.common.pool.home import Home
from pybatchd.terminal.cli import Arguments, Flag

SERVICE_ACCOUNT = "pybatchd"
MAX_POOL_ACCOUNTS = 256
# These accounts are for remote users' shadows. There is also one for each CPU.
_SPARE_POOL_ACCOUNTS = 8

POOL_ACCOUNTS = Flag("pool-accounts", "how many owners with no account here can be served at once", "N")
PURGE = Flag("purge", "also delete the queue, spool, keys, logs, configuration and accounts")


def wanted_count(arguments: Arguments) -> int | None:
    count = arguments.integer("pool-accounts", least=1)
    if count and (count > MAX_POOL_ACCOUNTS or arguments.has("user")):
        raise UserError(f"--pool-accounts goes up to {MAX_POOL_ACCOUNTS}, and does not go with --user.")
    return count


def add_accounts(home: Home, count: int | None) -> str:
    """Create the missing accounts, and return the text of the file that lists them."""
    if not home.is_system and home.state_folder.exists():
        raise UserError(f"{home.path} holds a personal pool.", "Stop it, and move that folder away.")
    known = home.pool_accounts if home.is_system else []
    usual = len(known) or min(host.detected_cpus() + _SPARE_POOL_ACCOUNTS, MAX_POOL_ACCOUNTS)
    if count and count < len(known):
        raise UserError(f"there are {len(known)} pool accounts, and their number can only grow.")
    names = [SERVICE_ACCOUNT, *(f"{SERVICE_ACCOUNT}-{number + 1}" for number in range(count or usual))]
    accounts = {name: find_account(name) for name in names}
    for name, account in accounts.items():
        if account and (account.is_a_persons or account.is_privileged):
            raise UserError(
                f"the pool needs the account name {name}, which is in use.", "Rename that account."
            )
    for name in (name for name, account in accounts.items() if account is None):
        service_manager.add_system_account(name, "pybatchd daemons" if name == names[0] else "pybatchd jobs")
    return "\n".join(names) + "\n"


def purge(home: Home, *other_folders: Path) -> None:
    if not home.is_system:
        raise UserError(f"{home.path} is not a system pool, so it was not deleted.")
    for owner in home.owners():
        OwnerFolders(home, owner).vacate()
    for name in filter(find_account, (*home.pool_accounts, home.service_account)):
        service_manager.remove_account(name)
    make_lock_deletable(home.lock_file("pymaster"))
    for folder in filter(Path.exists, (*other_folders, home.path)):
        shutil.rmtree(folder)

"""Root's work in a system pool: folders for each account, lending pool accounts, and cleaning up after jobs.

Root decides from its own files alone. What an account has written is removed by a process of that account.
"""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.account import (
    HOW_TO_BE_SUPERUSER,
    SUPERUSER_ID,
    SUPERUSER_IN_WORDS,
    is_superuser,
    owner_id,
)
from pybatchd.common.platform.detached import start_detached
from pybatchd.common.platform.json_files import blank_json, read_json, write_json
from pybatchd.common.platform.local_accounts import Account, find_account, forget_account, login_variables
from pybatchd.common.platform.locks import touch_private
from pybatchd.common.platform.ownership import (
    changeable_by_others,
    pass_on_contents,
    provide_folder,
    remove_accounts_folder,
)
from pybatchd.common.platform.process_tracking.delegation import (
    cgroups_for,
    delegate,
    empty_cgroups,
    kill_all_of,
)
from pybatchd.common.platform.spawn import DEFAULT_PATH
from pybatchd.common.platform.status_files import withdraw
from pybatchd.common.pool.home import HOME_VARIABLE, OWNER_VARIABLE, SERVICE_FOLDER, WORKERS_FOLDER, Home
from pybatchd.common.pool.worker_names import worker_name

_CLEANUP_TIMEOUT_S = 30.0
_PASSED_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYTHONPATH")
# Starters fetch URL inputs through the service's proxy.
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def service_account(home: Home) -> Account:
    account = find_account(home.service_account)
    if account is None or account.is_privileged:
        problem = f"the service account {home.service_account} is missing, or has root's rights."
        raise UserError(problem, "Run `pymaster install` again.")
    return account


def prepare_folders(home: Home) -> None:
    if not is_superuser():
        remedy = (
            f"{HOW_TO_BE_SUPERUSER} For a pool of your own, run `pymaster start` with PYBATCHD_HOME unset."
        )
        raise UserError(f"only {SUPERUSER_IN_WORDS} may change the system pool in {home.path}.", remedy)
    roots_own = (home.run_folder, home.log_folder, home.spool_folder, home.execute_folder, home.config_folder)
    for path in (home.path, home.accounts_file, *roots_own):
        if part := changeable_by_others(path):
            problem = f"{part} can be changed by others than {SUPERUSER_IN_WORDS}, who could then take over."
            raise UserError(problem, f"Give it to {SUPERUSER_IN_WORDS}, and let nobody else write to it.")
    service = service_account(home)
    for folder in (*roots_own, home.run_folder / WORKERS_FOLDER, home.log_folder / WORKERS_FOLDER):
        provide_folder(folder, SUPERUSER_ID, SUPERUSER_ID, 0o755)
    provide_folder(home.run_folder / SERVICE_FOLDER, service.uid, service.gid, 0o755)
    for folder in (home.log_folder / SERVICE_FOLDER, home.state_folder):
        provide_folder(folder, service.uid, service.gid, 0o700)
    with contextlib.suppress(OSError):
        touch_private(home.log_file("master"))


def environment_for(home: Home, account: Account, owner: str = "") -> dict[str, str]:
    """Return the environment for another account's process. Nothing else of root's environment reaches it."""
    is_lent = account.name in home.pool_accounts
    passed = (*_PASSED_VARIABLES, *_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES))
    return {
        **{name: os.environ[name] for name in passed if name in os.environ},
        "PATH": DEFAULT_PATH,
        **login_variables(account, str(home.execute_folder / owner) if is_lent else ""),
        HOME_VARIABLE: str(home.path),
        OWNER_VARIABLE: owner,
    }


def free_pool_account(home: Home) -> Account | None:
    lent = {owner_id(home.run_folder / owner) for owner in home.owners()}
    return next((account for account in _pool_accounts(home) if account.uid not in lent), None)


def _pool_accounts(home: Home) -> list[Account]:
    found = (find_account(name) for name in home.pool_accounts if name != home.service_account)
    return [account for account in found if account and not account.is_privileged]


class OwnerFolders:
    """One owner's folders on this host.

    The account that owns the run folder is the one that works for this owner.
    """

    def __init__(self, home: Home, owner: str) -> None:
        self._home = home
        self._owner = owner
        self._run, self._execute = home.run_folder / owner, home.execute_folder / owner
        self._lasting = (home.spool_folder / owner, home.log_folder / owner)
        self._cgroup_record = home.run_folder / WORKERS_FOLDER / f"{owner}.cgroups"

    @property
    def account(self) -> Account | None:
        name = self._home.account_of(worker_name("starter", self._owner, True))
        account = find_account(name) if name else None
        return None if account is None or account.is_privileged else account

    def hand_to(self, account: Account) -> None:
        # The schedd and the startd read the workers' addresses there.
        provide_folder(self._run, account.uid, service_account(self._home).gid, 0o710)
        provide_folder(self._execute, account.uid, account.gid, 0o700)
        earlier_accounts = {each.uid for each in _pool_accounts(self._home)}
        for folder in self._lasting:
            if folder.exists() and owner_id(folder) != account.uid:
                with contextlib.suppress(RecursionError):
                    pass_on_contents(folder, earlier_accounts, account.uid, account.gid)
            provide_folder(folder, account.uid, account.gid, 0o700)

    def confine_starter(self, account: Account, pid: int) -> None:
        folders = cgroups_for(self._home, self._owner)
        with contextlib.suppress(OSError):
            write_json(self._cgroup_record, folders)
            delegate(folders, account, pid)

    def kill_starters_cgroups(self) -> bool:
        """Kill the starter and its jobs, and remove their cgroups.

        Return False if a process would not die.
        """
        return empty_cgroups(read_json(self._cgroup_record) or [])

    def clear_jobs(self) -> None:
        """Remove what the owner's jobs have left. Call this only while the owner has no starter."""
        record = self._home.launch_record(worker_name("starter", self._owner, True))
        self.kill_starters_cgroups()
        if read_json(record) and (account := self.account):
            self._clean_up_as(account)
            with contextlib.suppress(OSError):
                blank_json(record)

    def vacate(self) -> bool:
        """Clean up after an owner who has no worker left.

        Return False if the pool account cannot be lent again.
        """
        account = self.account
        is_lent = account is not None and account.name in self._home.pool_accounts
        if not self.kill_starters_cgroups():
            return False
        if account and is_lent:
            if not (kill_all_of(account) and self._clean_up_as(account, "--lent") and kill_all_of(account)):
                return False
            if not forget_account(account):
                return False
            for folder in filter(Path.exists, self._lasting):
                provide_folder(folder, SUPERUSER_ID, SUPERUSER_ID, 0o700)
        else:
            self.clear_jobs()
        with contextlib.suppress(OSError):
            self._lasting[0].rmdir()
        withdraw(self._cgroup_record)
        for kind in ("shadow", "starter"):
            withdraw(self._home.launch_record(worker_name(kind, self._owner, True)))
        for folder in (self._execute, self._run):
            remove_accounts_folder(folder)
            if folder.exists():
                return False
        return True

    def _clean_up_as(self, account: Account, *options: str) -> bool:
        command = [sys.executable, "-P", "-s", "-m", "pybatchd.common.pool.control.account_cleanup", *options]
        environment = environment_for(self._home, account, self._owner)
        try:
            cleaner = start_detached(command, self._home.path, environment, Path(os.devnull), account)
        except OSError:
            return False
        with cleaner:
            if not cleaner.wait(_CLEANUP_TIMEOUT_S):
                cleaner.kill()
                cleaner.wait(1.0)
            return cleaner.exit_status() == 0

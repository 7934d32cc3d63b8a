"""Launches a system pool's shadows and starters under the right accounts, and cleans up after them."""

from __future__ import annotations

import structlog
import trio

from pybatchd.common.config import Config
from pybatchd.common.platform.detached import Process
from pybatchd.common.platform.scopes import JOBS_SCOPE
from pybatchd.common.pool.control.owners import account_for, job_account_name, own_account, refuse_owner
from pybatchd.common.pool.control.processes import launch
from pybatchd.common.pool.control.system_pool import OwnerFolders, free_pool_account
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.worker_names import kind_of, owner_of

MAX_WORKERS_WANTED = 10_000
_MAY_ASK_FOR = {"schedd": ("shadow", "starter"), "startd": ("starter",)}
log = structlog.get_logger()


def misplaced_owners(home: Home, config: Config) -> frozenset[str]:
    """Return the owners who have a pool account and should have their own, or the other way round."""
    if not home.is_system or job_account_name(home):
        return frozenset()
    accounts = {owner: OwnerFolders(home, owner).account for owner in home.owners()}
    return frozenset(
        owner
        for owner, account in accounts.items()
        if account and (account.name in home.pool_accounts) != (own_account(config, owner) is None)
    )


class Workers:
    """The part of running workers that needs root: accounts, folders and cgroups."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._being_vacated: set[str] = set()
        self._refused: dict[str, set[str]] = {}
        self._waiting: set[str] = set()
        # The owners for whom this host's schedd wants workers.
        self._local_owners: set[str] = set()

    def vet(self, requester: str, names: list[str], config: Config) -> frozenset[str]:
        """Return the requested workers that may be launched. Root does not trust the requester's word."""
        if requester == "schedd":
            self._local_owners = set(map(owner_of, names[:MAX_WORKERS_WANTED]))
        reasons = {name: self._refusal_reason(requester, name, config) for name in names[:MAX_WORKERS_WANTED]}
        refused = {name for name, reason in reasons.items() if reason}
        for name in refused - self._refused.get(requester, set()):
            log.warning("worker_refused", daemon=name[:300], requester=requester, reason=reasons[name])
        self._refused[requester] = refused
        return frozenset(reasons.keys() - refused)

    def launch(self, name: str, config: Config) -> Process | None:
        """Launch the worker, or return None if it has to wait for an account. Raises OSError."""
        owner = owner_of(name)
        if owner in self._being_vacated:
            return None
        is_local = owner in self._local_owners
        if reason := refuse_owner(self._home, config, owner, is_local):
            raise PermissionError(reason)
        folders = OwnerFolders(self._home, owner)
        account = (
            folders.account
            or account_for(self._home, config, owner, is_local)
            or free_pool_account(self._home)
        )
        if account is None:
            if name not in self._waiting:
                log.warning("worker_waits", daemon=name, reason="every pool account is in use")
            self._waiting.add(name)
            return None
        self._waiting.discard(name)
        folders.hand_to(account)
        is_starter = kind_of(name) == "starter"
        if is_starter:
            # A starter that died while there was no master may have left jobs.
            folders.kill_starters_cgroups()
            JOBS_SCOPE.provide()
            JOBS_SCOPE.set_niceness(config.integer("JOB_RENICE_INCREMENT"))
        process = launch(self._home, name, account)
        if is_starter:
            folders.confine_starter(account, process.pid)
        return process

    async def kill_with_jobs(self, name: str) -> None:
        """Kill a starter through its cgroups, which works even if its jobs have frozen it."""
        if kind_of(name) == "starter":
            await trio.to_thread.run_sync(OwnerFolders(self._home, owner_of(name)).kill_starters_cgroups)

    async def clear_up_after(self, name: str) -> None:
        if kind_of(name) == "starter":
            await trio.to_thread.run_sync(OwnerFolders(self._home, owner_of(name)).clear_jobs)

    def release(self, owner: str, nursery: trio.Nursery) -> None:
        async def vacate() -> None:
            folders = OwnerFolders(self._home, owner)
            account = folders.account
            try:
                is_clean = await trio.to_thread.run_sync(folders.vacate)
            except OSError:
                is_clean = False
            self._being_vacated.discard(owner)
            if is_clean:
                log.info("owner_released", owner=owner, account=account and account.name)
            else:
                log.warning(
                    "owner_kept", owner=owner, reason="its processes or files could not all be removed"
                )

        if owner not in self._being_vacated:
            self._being_vacated.add(owner)
            nursery.start_soon(vacate)

    def _refusal_reason(self, requester: str, name: str, config: Config) -> str:
        if not self._home.is_system or kind_of(name) not in _MAY_ASK_FOR.get(requester, ()):
            return f"the {requester} may not ask for it."
        return refuse_owner(self._home, config, owner_of(name), requester == "schedd")

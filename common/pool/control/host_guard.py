"""Keeps commands away from a personal pool that may be alive on another host with the same folder."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.host import full_hostname
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.home import HOME_VARIABLE, Home
from pybatchd.common.pool.host_record import UNKNOWN_HOST, host_file, record_this_host, recorded_host

_OWN_POOL = f"For a pool on this host, let {HOME_VARIABLE} name another folder."


def refuse_if_alive_elsewhere(home: Home) -> None:
    """Raise UserError if another host may be running the pool.

    A daemon must not call this, because asking about its own lock would release it.
    """
    if home.is_system:
        return
    other = home.other_host()
    if home.is_locked_elsewhere():
        place = other or f"{UNKNOWN_HOST}, or in another container"
        raise UserError(f"the pool in {home.path} is running on {place}.", f"Use it there. {_OWN_POOL}")
    # Only a finished stop removes the snapshot. Locks are no proof: a mount may keep them to its own host.
    if other and read_snapshot(home):
        remedy = (
            f"Run `pymaster stop` there. {_OWN_POOL} "
            f"If that host is gone or was renamed, write this host's name into {host_file(home.path)}."
        )
        raise UserError(f"the pool in {home.path} was started on {other}, and has not been stopped.", remedy)


def claim_folder(home: Home) -> None:
    """Make the folder this host's. Call it while holding the `pymaster` lock, which all hosts honour."""
    refuse_if_alive_elsewhere(home)
    if not home.is_system:
        if recorded_host(home.path) != full_hostname():
            host_file(home.path).unlink(missing_ok=True)
        record_this_host(home.path)

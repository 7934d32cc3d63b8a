"""Reaches the schedd of every submit host, for -global and for usage."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.roles import HostRole
from pybatchd.jobs.schedd_client import ScheddClient, open_schedd
from pybatchd.rpc.connect import Target, connect, list_schedds


def open_all_schedds(target: Target, failures: list[UserError]) -> Iterator[ScheddClient]:
    """Yield a client for each schedd, for the caller to close. One that is not reached goes to `failures`."""
    if not read_membership(target.home):
        yield open_schedd(target)
        return
    # This import is deferred so that pyq starts quickly.
    from pybatchd.common.protocol.messages.members import QueryHosts

    names = list_schedds(target.home)
    with connect(target.home, "collector") as collector:
        members = collector.ask(QueryHosts()).members
    for host in (each for each in members if HostRole(each.role).is_submit_host):
        if host.state in ("connected", "away") and host.name not in names:
            failures.append(UserError(f"{host.name}: its schedd is not running.", "Its jobs are left out."))
    for name in names:
        try:
            yield open_schedd(Target(target.home, name))
        except UserError as error:
            failures.append(UserError(f"{name}: {error.problem}", error.remedy))

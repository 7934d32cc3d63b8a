"""Sends requests to a startd. The startd of another host accepts no calls, so the collector forwards them."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.members import ForwardToStartd, ListMembers
from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.roles import HostRole
from pybatchd.common.protocol.schema import Request, encode
from pybatchd.rpc.connect import connect


def all_hosts(home: Home) -> list[str]:
    """Return the hosts of the pool's connected startds. An empty name stands for this host."""
    membership = read_membership(home)
    if membership and membership.host_role is not HostRole.CENTRAL:
        remedy = f"Run it on {membership.central_name}, or name this machine."
        raise UserError("only the central host can give orders to all machines.", remedy)
    others = _other_hosts(home)
    return ["", *others] if home.pid("startd") or not others else others


def host_of(home: Home, name: str) -> tuple[str, str]:
    """Return the other host that a machine's or slot's name means, if any, and that name in full."""
    slot, at, wanted = name.rpartition("@")
    hosts = _other_hosts(home) if wanted else []
    found = [host for host in hosts if host.lower() == wanted.lower()]
    found = found or [host for host in hosts if host.lower().partition(".")[0] == wanted.lower()]
    return (found[0], f"{slot}{at}{found[0]}") if len(found) == 1 else ("", name)


def ask_startd(home: Home, host: str, request: Request[Done]) -> list[str]:
    """Send the request, and return the startd's report of what it did."""
    if host:
        with connect(home, "registrar") as registrar:
            return registrar.ask(ForwardToStartd(host, encode(request))).report
    with connect(home, "startd") as startd:
        return startd.ask(request).report


def _other_hosts(home: Home) -> list[str]:
    membership = read_membership(home)
    if membership is None or membership.host_role is not HostRole.CENTRAL:
        return []
    with connect(home, "registrar") as registrar:
        members = registrar.ask(ListMembers()).members
    return [each.name for each in members if each.role == "execute" and each.state == "connected"]

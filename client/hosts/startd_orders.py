"""Sends requests to a startd. The startd of another host accepts no calls, so the collector forwards them."""

from __future__ import annotations

import time

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.causes import format_utc
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.members import SILENCE_S, ForwardToStartd, ListMembers, MemberRow
from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.roles import HostRole
from pybatchd.common.protocol.schema import Request, encode
from pybatchd.rpc.connect import Target, connect, find_name


def all_hosts(home: Home) -> list[str]:
    """Return the hosts of the pool's connected startds. An empty name stands for this host."""
    membership = read_membership(home)
    if membership and membership.host_role is not HostRole.CENTRAL:
        remedy = f"Run it on {membership.central_name}, or name this machine."
        raise UserError("only the central host can give orders to all machines.", remedy)
    others = [each.name for each in _other_hosts(home) if each.state == "connected"]
    return ["", *others] if home.pid("startd") or not others else others


def host_of(target: Home | Target, name: str) -> tuple[str, str]:
    """Return the other host that a machine's or slot's name means, if any, and that name in full.

    Raise UserError for a host that could not answer, since waiting for it would only delay the same news.
    """
    slot, at, wanted = name.rpartition("@")
    home = target.home if isinstance(target, Target) else target
    hosts = {host.name: host for host in _other_hosts(target)} if wanted else {}
    if (found := find_name(wanted, hosts)) is None:
        membership = read_membership(home)
        is_central = membership and membership.host_role is HostRole.CENTRAL
        if wanted and is_central and not home.pid("startd"):
            raise UserError(f"no machine is named {wanted}.", "`pymaster hosts` lists the hosts.")
        return "", name
    host = hosts[found]
    if host.state != "connected" or time.time() > host.last_contact + SILENCE_S:
        since = f" It was last heard from at {format_utc(host.last_contact)}." if host.last_contact else ""
        remedy = (
            f"If jobs are stuck there, `pyvacate -force {host.name}` on their submit host runs them again."
        )
        raise UserError(f"{host.name} is out of contact.{since}", remedy)
    return host.name, f"{slot}{at}{host.name}"


def ask_startd(home: Home | Target, host: str, request: Request[Done]) -> list[str]:
    """Send the request, and return the startd's report of what it did."""
    if host:
        with connect(home, "registrar") as registrar:
            return registrar.ask(ForwardToStartd(host, encode(request))).report
    with connect(home, "startd") as startd:
        return startd.ask(request).report


def _other_hosts(home: Home | Target) -> list[MemberRow]:
    membership = read_membership(home.home if isinstance(home, Target) else home)
    if membership is None or membership.host_role is not HostRole.CENTRAL:
        return []
    with connect(home, "registrar") as registrar:
        members = registrar.ask(ListMembers()).members
    return [each for each in members if HostRole(each.role).is_execute_host and each.state != "revoked"]

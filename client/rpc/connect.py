"""How a command reaches a daemon.

One of this host is called on loopback. One of another host is called through a daemon of this host, which
holds the key. Only a remote user, who runs no daemon, speaks TLS from the command.
"""

from __future__ import annotations

import socket
import time
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address, Home, NoPoolError
from pybatchd.common.pool.security.local_auth import AccountProof
from pybatchd.common.pool.security.membership import HostRole, Membership, read_membership
from pybatchd.common.protocol.frames import Fields
from pybatchd.rpc.connection import CHECK_STATUS, Connection, ConnectionLostError, RefusedError

__all__ = [
    "ANSWER_TIMEOUT_S",
    "Connection",
    "ConnectionLostError",
    "RefusedError",
    "Target",
    "connect",
    "connect_to_shadow",
    "list_schedds",
]

ANSWER_TIMEOUT_S = 120.0
# How long to wait for the master to bring a dead daemon back.
_RESTART_WAIT_S = 15.0
_RETRY_PAUSE_S = 0.02
_GO_BETWEEN = {HostRole.CENTRAL: "collector", HostRole.SUBMIT: "schedd", HostRole.EXECUTE: "startd"}


class Target(NamedTuple):
    """A pool's folder, and which of the pool's schedds is meant: by default this host's."""

    home: Home
    name: str = ""

    @property
    def is_remote_user(self) -> bool:
        """Then no schedd can see the user's files."""
        membership = read_membership(self.home)
        return membership is not None and membership.standing is HostRole.USER


def connect(target: Home | Target, daemon: str, timeout_s: float = ANSWER_TIMEOUT_S) -> Connection:
    """Reach a daemon of the pool, or the collector's "registrar", waiting a little if it is restarting."""
    target = target if isinstance(target, Target) else Target(target)
    if daemon == "schedd":
        return _reach_schedd(target, timeout_s, {})
    home, membership = target.home, read_membership(target.home)
    hello = {"to": daemon} if daemon == "registrar" else {}
    if membership is None or membership.standing is HostRole.CENTRAL:
        return _call_locally(home, "collector" if hello else daemon, timeout_s, hello)
    if daemon in ("collector", "negotiator"):
        return _call_abroad(home, membership, daemon, None, timeout_s, {"to": daemon})
    if daemon == "startd" and membership.standing is HostRole.EXECUTE:
        return _call_locally(home, daemon, timeout_s, hello)
    raise UserError("this host cannot do that.", f"Run this on the central host, {membership.central_name}.")


def connect_to_shadow(target: Home | Target, run: str, ticket: str) -> Connection:
    """Through the schedd, to the shadow that the ticket belongs to."""
    target = target if isinstance(target, Target) else Target(target)
    return _reach_schedd(target, ANSWER_TIMEOUT_S, {"to": "shadow", "run": run, "ticket": ticket})


def list_schedds(home: Home) -> dict[str, Address]:
    with connect(home, "collector") as collector:
        listed = collector.listed("QueryAds", "ads", type="Scheduler", projection=["Name", "MyAddress"])
        ads = [{name.lower(): value for name, value in ad.items()} for ad in listed]
    return {ad["name"]: Address.parse(ad["myaddress"]) for ad in ads if "myaddress" in ad}


def _reach_schedd(target: Target, timeout_s: float, hello: Fields) -> Connection:
    home, name = target
    membership = read_membership(home)
    if membership is None or (name in ("", membership.name) and _has_schedd(home, membership)):
        connection = _call_locally(home, "schedd", timeout_s, hello)
        names = [connection.name]
        if not name or _find_name(name, names):
            return connection
        connection.close()
        raise _no_such_schedd(name, names)
    schedds = list_schedds(home)
    usual = membership.central_name if len(schedds) != 1 else next(iter(schedds))
    found = _find_name(name or usual, list(schedds))
    if found is None:
        raise _no_such_schedd(name, list(schedds))
    if found == membership.name:
        return _call_locally(home, "schedd", timeout_s, hello)
    connection = _call_abroad(home, membership, "schedd", schedds[found], timeout_s, hello)
    if connection.name != found:
        connection.close()
        raise UserError(f"{connection.name} answered at the address of {found}.", "Try again in a minute.")
    connection.address = schedds[found]
    return connection


def _has_schedd(home: Home, membership: Membership) -> bool:
    if membership.standing is HostRole.CENTRAL:
        return home.address("schedd") is not None
    return membership.standing is HostRole.SUBMIT


def _find_name(wanted: str, names: list[str]) -> str | None:
    """The name itself in any letter case, or the only one with that first part."""
    exact = [name for name in names if name.lower() == wanted.lower()]
    found = exact or [name for name in names if name.lower().partition(".")[0] == wanted.lower()]
    return found[0] if len(found) == 1 else None


def _no_such_schedd(name: str, names: list[str]) -> UserError:
    if not names:
        return UserError("the pool has no schedd at present.", "Start a submit host.")
    problem = f'no schedd is named "{name}".' if name else "the pool has several schedds."
    return UserError(problem, f"Give -name with one of: {', '.join(names)}.")


def _call_abroad(
    home: Home, membership: Membership, daemon: str, address: Address | None, timeout_s: float, hello: Fields
) -> Connection:
    if membership.standing is HostRole.USER:
        from pybatchd.rpc.tls import call_as_user

        return call_as_user(home, membership, daemon, address, timeout_s, hello)
    hello = {**hello, "via": str(address or "collector")}
    return _call_locally(home, _GO_BETWEEN[membership.standing], timeout_s, hello)


def _call_locally(home: Home, daemon: str, timeout_s: float, hello: Fields) -> Connection:
    deadline = time.monotonic() + min(_RESTART_WAIT_S, timeout_s)
    while True:
        try:
            return _greet(home, daemon, timeout_s, hello)
        except PermissionError:
            raise UserError(
                f"the pool in {home.path} admits only its owner.",
                "Start your own with `pymaster start`, with PYBATCHD_HOME unset or naming your own folder.",
            ) from None
        except (ConnectionError, TimeoutError, ConnectionLostError):
            from pybatchd.common.pool.control.host_guard import refuse_if_alive_elsewhere

            refuse_if_alive_elsewhere(home)
            if home.pid("master") is None and home.pid(daemon) is None:
                raise NoPoolError(home) from None
            if time.monotonic() > deadline:
                raise UserError(f"the {daemon} is not running.", CHECK_STATUS) from None
        time.sleep(_RETRY_PAUSE_S)


def _greet(home: Home, daemon: str, timeout_s: float, hello: Fields) -> Connection:
    address = home.address(daemon)
    if address is None or home.pid(daemon) is None:
        raise ConnectionRefusedError
    raw = socket.socket()
    connection = Connection(daemon, raw)
    try:
        raw.settimeout(timeout_s)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # As bytes, the host does not load the IDNA codec.
        raw.connect((address.host.encode("ascii"), address.port))
        with AccountProof(home, raw, daemon) as proof:
            connection.greet(proof=proof.nonce, **hello)
            if not proof.was_taken():
                raise ConnectionRefusedError
    except BaseException:
        raw.close()
        raise
    return connection

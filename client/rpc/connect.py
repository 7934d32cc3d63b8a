"""How a command finds a daemon and connects to it.

A daemon on this host is called on loopback. A daemon on another host is called through one on this host,
which holds the key. Only a remote user, who runs no daemon, speaks TLS from the command itself.
"""

import socket
import time
from collections.abc import Collection
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address, Home, NoPoolError
from pybatchd.common.pool.security.local_auth import AccountProof
from pybatchd.common.pool.security.membership import Membership, read_membership
from pybatchd.common.protocol.frames import Fields
from pybatchd.common.protocol.roles import HostRole
from pybatchd.rpc.connection import CHECK_STATUS, UnreachableError
from pybatchd.rpc.connection import Connection as Connection
from pybatchd.rpc.connection import ConnectionLostError as ConnectionLostError
from pybatchd.rpc.connection import RefusedError as RefusedError

ANSWER_TIMEOUT_S = 120.0
# How long to wait for the master to bring a dead daemon back.
_RESTART_WAIT_S = 15.0
_RETRY_PAUSE_S = 0.02
# By host role: the local daemon that relays commands to other hosts.
_RELAY = {
    HostRole.CENTRAL: "collector",
    HostRole.SUBMIT: "schedd",
    HostRole.WORKSTATION: "schedd",
    HostRole.EXECUTE: "startd",
}


class Login(NamedTuple):
    """The login for which the dashboard service acts. Without a secret, it may only read."""

    secret: str = ""
    # The submit host that keeps it. Empty for the central host, on which the service runs.
    host: str = ""

    @property
    def token(self) -> str:
        return f"{self.secret}@{self.host}" if self.host else self.secret


class Target(NamedTuple):
    """A pool's folder, and the name of one of its schedds. An empty name means this host's."""

    home: Home
    name: str = ""
    login: Login | None = None

    def with_login(self, hello: Fields, host: str = "") -> Fields:
        """Add the login to a Hello for that host. Where it is not valid, take the rights of another host."""
        if self.login is None:
            return hello
        if self.login.secret and self.login.host == host:
            return {**hello, "login": self.login.secret}
        return {**hello, "host_role": HostRole.SUBMIT}

    @property
    def is_remote_user(self) -> bool:
        """Whether the schedd cannot see the user's files: it is a remote user's, or not the workstation's."""
        membership = read_membership(self.home)
        if membership is not None and membership.host_role is HostRole.WORKSTATION:
            return bool(self.name) and not find_name(self.name, [membership.name])
        return membership is not None and membership.host_role is HostRole.USER


def connect(target: Home | Target, daemon: str, timeout_s: float = ANSWER_TIMEOUT_S) -> Connection:
    """Reach a daemon of the pool, or the collector's "registrar", waiting a little if it is restarting."""
    target = target if isinstance(target, Target) else Target(target)
    if daemon == "schedd":
        return _reach_schedd(target, timeout_s, {})
    home, membership = target.home, read_membership(target.home)
    hello = {"to": daemon} if daemon == "registrar" else {}
    if membership is None or membership.host_role is HostRole.CENTRAL:
        return _call_locally(home, "collector" if hello else daemon, timeout_s, target.with_login(hello))
    if daemon in ("collector", "negotiator"):
        return _call_remotely(home, membership, daemon, None, timeout_s, {"to": daemon})
    if daemon == "startd" and membership.host_role.is_execute_host:
        return _call_locally(home, daemon, timeout_s, hello)
    raise UserError("this host cannot do that.", f"Run this on the central host, {membership.central_name}.")


def connect_to_shadow(target: Home | Target, run: str, ticket: str) -> Connection:
    """Connect through the schedd to the shadow that the ticket belongs to."""
    target = target if isinstance(target, Target) else Target(target)
    return _reach_schedd(target, ANSWER_TIMEOUT_S, {"to": "shadow", "run": run, "ticket": ticket})


def connect_to_stream(
    target: Target, run: str = "", ticket: str = "", timeout_s: float = ANSWER_TIMEOUT_S
) -> Connection:
    """Connect to the schedd for an OpenStream. Only a parallel job's launcher has a ticket to show."""
    return _reach_schedd(target, timeout_s, {"to": "stream", "run": run, "ticket": ticket})


def connect_to_files(target: Target, timeout_s: float) -> Connection:
    """Connect to the schedd for an OpenJobFiles."""
    return _reach_schedd(target, timeout_s, {"to": "files"})


def connect_to_logins(target: Target, timeout_s: float = ANSWER_TIMEOUT_S) -> Connection:
    """Connect to the keeper of a host's logins: its schedd, or on the central host its collector."""
    membership = read_membership(target.home)
    if target.name or (membership and membership.host_role is not HostRole.CENTRAL):
        return _reach_schedd(target, timeout_s, {"to": "logins"})
    return _call_locally(target.home, "collector", timeout_s, target.with_login({"to": "logins"}))


def list_schedds(home: Home) -> list[str]:
    return list(_advertised_schedds(home))


def _advertised_schedds(home: Home) -> dict[str, tuple[Address, bool]]:
    """Return each schedd's address, and whether the collector has lost contact with it."""
    from pybatchd.common.protocol.messages.collector import QueryAds

    with connect(home, "collector") as collector:
        pages = collector.pages(QueryAds("Scheduler", projection=["Name", "MyAddress", "Absent"]))
        ads = [ad for page in pages for ad in page.ads if "MyAddress" in ad]
    return {ad.string("Name"): (Address.parse(ad.string("MyAddress")), ad.boolean("Absent")) for ad in ads}


def _reach_schedd(target: Target, timeout_s: float, hello: Fields) -> Connection:
    home, name, _ = target
    membership = read_membership(home)
    if membership is None or (name in ("", membership.name) and _has_schedd(home, membership)):
        connection = _call_locally(home, "schedd", timeout_s, target.with_login(hello))
        names = [connection.name]
        if not name or find_name(name, names):
            return connection
        connection.close()
        raise _no_such_schedd(name, names)
    schedds = _advertised_schedds(home)
    usual = membership.central_name if len(schedds) != 1 else next(iter(schedds))
    found = find_name(name or usual, schedds)
    if found is None:
        raise _no_such_schedd(name, list(schedds))
    if found == membership.name:
        return _call_locally(home, "schedd", timeout_s, target.with_login(hello))
    address, is_absent = schedds[found]
    if is_absent:
        raise UnreachableError(
            f"the schedd of {found} is out of contact.", "`pymaster hosts` says since when."
        )
    connection = _call_remotely(
        home, membership, "schedd", address, timeout_s, target.with_login(hello, found)
    )
    if connection.name != found:
        connection.close()
        raise UserError(f"{connection.name} answered at the address of {found}.", "Try again in a minute.")
    connection.address = address
    return connection


def _has_schedd(home: Home, membership: Membership) -> bool:
    if membership.host_role is HostRole.CENTRAL:
        return home.address("schedd") is not None
    return membership.host_role.is_submit_host


def matching_names(wanted: str, names: Collection[str]) -> list[str]:
    """Return the names that match whole, or else those that match up to their first dot, in any case."""
    exact = [name for name in names if name.lower() == wanted.lower()]
    return exact or [name for name in names if name.lower().partition(".")[0] == wanted.lower()]


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """Return the matching name, if there is exactly one."""
    found = matching_names(wanted, names)
    return found[0] if len(found) == 1 else None


def _no_such_schedd(name: str, names: list[str]) -> UserError:
    if not names:
        return UserError("the pool has no schedd at present.", "Start a submit host.")
    problem = f'no schedd is named "{name}".' if name else "the pool has several schedds."
    return UserError(problem, f"Give -name with one of: {', '.join(names)}.")


def _call_remotely(
    home: Home, membership: Membership, daemon: str, address: Address | None, timeout_s: float, hello: Fields
) -> Connection:
    if membership.host_role is HostRole.USER:
        from pybatchd.rpc.tls import call_as_user

        return call_as_user(home, membership, daemon, address, timeout_s, hello)
    hello = {**hello, "via": str(address or "collector")}
    return _call_locally(home, _RELAY[membership.host_role], timeout_s, hello)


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
                raise UnreachableError(f"the {daemon} is not running.", CHECK_STATUS) from None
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

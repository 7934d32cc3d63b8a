"""The TLS connections that a command makes itself: for a remote user, or for a host that is joining."""

from __future__ import annotations

import contextlib
import socket
import ssl
import time
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.central_record import OUTDATED, CentralRecord, read_central, save_central
from pybatchd.common.pool.security.membership import Membership, SecurityPaths
from pybatchd.common.pool.security.storage import read_term, save_secret
from pybatchd.common.pool.security.tls import describe_failure, holder_of, member_context, refuse_if_expired
from pybatchd.common.protocol.frames import Fields
from pybatchd.common.protocol.messages.members import CentralHost, LocateCentral, RenewCertificate
from pybatchd.common.protocol.roles import HostRole
from pybatchd.rpc.connection import Connection, ConnectionLostError

_CONNECT_TIMEOUT_S = 10.0
_RESTART_WAIT_S = 3.0
_RETRY_PAUSE_S = 0.1
_CHECK_NETWORK = "Check that the pool runs there, and that no firewall blocks the port."


def call(
    daemon: str,
    addresses: Sequence[Address],
    context: ssl.SSLContext,
    timeout_s: float,
    hello: Fields,
    epoch: int = 0,
) -> Connection:
    """Greet the daemon at the first address that answers, unless that is a central host before `epoch`."""
    failures = []
    for address in addresses:
        try:
            with _connect(address, min(_CONNECT_TIMEOUT_S, timeout_s)) as raw:
                raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                secured = context.wrap_socket(raw)
        except UnicodeError:
            failures.append(f"{address}: that is not a host's name")
        except OSError as error:
            failures.append(f"{address}: {describe_failure(error)}")
        else:
            if CentralRecord(epoch, [], []).outdates(holder_of(secured)):
                secured.close()
                failures.append(f"{address}: {OUTDATED}")
                continue
            secured.settimeout(timeout_s)
            try:
                connection = _greet(daemon, secured, hello)
            except ConnectionLostError as error:
                # A central host that knows of its successor hangs up.
                if address == addresses[-1]:
                    raise
                failures.append(f"{address}: {error.problem.removesuffix('.')}")
            else:
                connection.address = address
                return connection
    raise UserError(f"cannot reach the {daemon} at {'; '.join(failures)}.", _CHECK_NETWORK)


def call_as_user(
    home: Home, membership: Membership, daemon: str, address: Address | None, timeout_s: float, hello: Fields
) -> Connection:
    """Connect with the user's certificate, renewing it if due. With no address, dial the central host."""
    security_paths = SecurityPaths(home)
    refuse_if_expired(membership, security_paths)
    context = member_context(membership, security_paths)
    central = read_central(home, membership)
    addresses = central.places if address is None else central.places_of_schedd(address)
    connection = call(daemon, addresses, context, timeout_s, hello, central.epoch)
    if connection.epoch > central.epoch or time.time() >= read_term(security_paths).renew_at:
        places = [connection.address] if address is None and connection.address else central.places
        # A failure is ignored, because the certificate is still valid and the next command tries again.
        with (
            contextlib.suppress(UserError, OSError),
            call("collector", places, context, timeout_s, {"to": "registrar"}, central.epoch) as registrar,
        ):
            save_secret(security_paths.certificate, registrar.ask(RenewCertificate()).text)
            remember_central(home, registrar, registrar.ask(LocateCentral()))
    return connection


def remember_central(home: Home, registrar: Connection, told: CentralHost) -> None:
    assert registrar.address, "a greeted connection has an address"
    addresses, spares = ([*map(Address.parse, each)] for each in (told.addresses, told.spares))
    save_central(home, CentralRecord(registrar.epoch, addresses, spares).reached_at(registrar.address))


def _connect(address: Address, timeout_s: float) -> socket.socket:
    """Connect, and retry for a moment in case the daemon is restarting."""
    deadline = time.monotonic() + _RESTART_WAIT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(address, timeout_s)
        time.sleep(_RETRY_PAUSE_S)
    return socket.create_connection(address, timeout_s)


def _greet(daemon: str, secured: ssl.SSLSocket, hello: Fields) -> Connection:
    connection = Connection(daemon, secured)
    try:
        holder = holder_of(secured)
        has_daemon = holder.host_role is HostRole.CENTRAL or (
            daemon in ("schedd", "shadow") and holder.host_role.is_submit_host
        )
        if secured.context.verify_mode != ssl.CERT_NONE and not has_daemon:
            raise UserError(f"{holder.name} answered, which has no {daemon}.", "Check the address.")
        connection.greet(proof="", **hello)
        connection.name, connection.epoch = holder.name, holder.epoch
    except BaseException:
        connection.close()
        raise
    return connection

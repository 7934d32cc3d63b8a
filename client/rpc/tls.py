"""A command's own TLS connections: those of a remote user, and of a host that is joining."""

from __future__ import annotations

import contextlib
import socket
import ssl
import time
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.membership import HostRole, Membership, SecurityPaths
from pybatchd.common.pool.security.storage import read_term, save_secret
from pybatchd.common.pool.security.tls import describe_failure, holder_of, member_context, refuse_if_expired
from pybatchd.common.protocol.frames import Fields
from pybatchd.rpc.connection import Connection

_CONNECT_TIMEOUT_S = 10.0
_RESTART_WAIT_S = 3.0
_RETRY_PAUSE_S = 0.1
_CHECK_WAY = "Check that the pool runs there, and that no firewall blocks the port."


def call(
    daemon: str, addresses: Sequence[Address], context: ssl.SSLContext, timeout_s: float, hello: Fields
) -> Connection:
    """Greet the daemon at the first of its addresses that answers."""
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
            secured.settimeout(timeout_s)
            return _greet(daemon, secured, hello)
    raise UserError(f"cannot reach the {daemon} at {'; '.join(failures)}.", _CHECK_WAY)


def call_as_user(
    home: Home, membership: Membership, daemon: str, address: Address | None, timeout_s: float, hello: Fields
) -> Connection:
    """With no address, the daemon is on the central host."""
    security_paths = SecurityPaths(home)
    refuse_if_expired(membership, security_paths)
    context = member_context(membership, security_paths)
    if time.time() >= read_term(security_paths).renew_at:
        # The certificate is still good, and the next command tries again.
        with (
            contextlib.suppress(UserError, OSError),
            call("collector", membership.addresses, context, timeout_s, {"to": "registrar"}) as registrar,
        ):
            save_secret(security_paths.certificate, registrar.ask("RenewCertificate")["text"])
    addresses = membership.addresses if address is None else addresses_to_try(address, membership.addresses)
    return call(daemon, addresses, context, timeout_s, hello)


def addresses_to_try(address: Address, central: Sequence[Address]) -> list[Address]:
    """The central host's schedd advertises one of that host's addresses, and we may need another."""
    hosts = [each.host for each in central]
    return [Address(host, address.port) for host in hosts] if address.host in hosts else [address]


def _connect(address: Address, timeout_s: float) -> socket.socket:
    """A daemon that is restarting gets a moment."""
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
        entitled = (
            (HostRole.CENTRAL, HostRole.SUBMIT) if daemon in ("schedd", "shadow") else (HostRole.CENTRAL,)
        )
        if secured.context.verify_mode != ssl.CERT_NONE and holder.standing not in entitled:
            raise UserError(f"{holder.name} answered, which has no {daemon}.", "Check the address.")
        connection.greet(proof="", **hello)
        connection.name = holder.name
    except BaseException:
        connection.close()
        raise
    return connection

"""Calling a daemon of another host."""

from __future__ import annotations

import contextlib
import socket
import ssl
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.keep_alive import keep_alive
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security.membership import Membership
from pybatchd.common.pool.security.tls import CertificateHolder, describe_failure, holder_of, new_context
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.common.protocol.schema import Role
from pybatchd.daemons.runtime.auth.authorization import RemotePeer, admit_by_grant
from pybatchd.daemons.runtime.net.link import GREETING_TIMEOUT_S, Link, LinkClosedError, LinkRefusedError
from pybatchd.daemons.runtime.net.remote.schedd_addresses import follow_moves
from pybatchd.daemons.runtime.net.remote.tls_cipher import TlsCipher
from pybatchd.daemons.runtime.net.remote.tls_listener import door_name
from pybatchd.rpc.tls import addresses_to_try

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.network import Network

_keyless_context = cache(new_context)
# Of a host with several addresses, the one that answered last is tried first.
_answered: set[str] = set()


def is_own_schedd(home: Home, address: Address) -> bool:
    return address in (home.address("schedd"), home.address(door_name(Role.SCHEDD)))


async def call_with_ticket(network: Network, membership: Membership, address: Address, hello: Hello) -> Link:
    name, address = follow_moves(network.home, address)

    def check(link: Link, holder: CertificateHolder) -> None:
        if name and holder.name != name:
            raise UserError(f"{holder.name} answered in place of {name}.")

    context = _keyless_context(membership.authority)
    return await call_any(
        network, addresses_to_try(address, membership.addresses), context, hello, Role.SHADOW, check
    )


async def call_any(
    network: Network,
    addresses: list[Address],
    context: ssl.SSLContext,
    hello: Hello,
    role: Role,
    check: Callable[[Link, CertificateHolder], None],
) -> Link:
    """`role` is what must answer. `check` sees who it is before anything is sent, and may raise UserError."""
    failures = []
    for address in sorted(addresses, key=lambda each: each.host not in _answered):
        _answered.discard(address.host)
        try:
            with contextlib.ExitStack() as on_failure, trio.fail_after(GREETING_TIMEOUT_S):
                link = on_failure.enter_context(Link(socket.socket(), network.nursery, address.host))
                keep_alive(link.socket, network.config.integer("DEAD_CONNECTION_TIMEOUT"))
                holder = await _open(link, address, context)
                check(link, holder)
                await _introduce(link, holder, hello, role)
                on_failure.pop_all()
        except LinkRefusedError:
            raise
        except UserError as error:
            raise LinkRefusedError(error.problem, error.remedy) from None
        except trio.TooSlowError:
            failures.append(f"{address} did not answer within {GREETING_TIMEOUT_S:g} s")
        except OSError as error:
            failures.append(f"{address}: {describe_failure(error)}")
        except (LinkClosedError, ProtocolError, UnicodeError) as error:
            failures.append(f"{address}: {error}")
        else:
            _answered.add(address.host)
            return link
    raise LinkClosedError("; ".join(failures))


async def _open(link: Link, address: Address, context: ssl.SSLContext) -> CertificateHolder:
    found = await trio.socket.getaddrinfo(address.host, address.port, socket.AF_INET, socket.SOCK_STREAM)
    await link.connect(Address(str(found[0][4][0]), address.port))
    cipher = TlsCipher(context, is_server=False)
    await cipher.shake_hands(link)
    return holder_of(cipher.session)


async def _introduce(link: Link, holder: CertificateHolder, hello: Hello, role: Role) -> None:
    link.send(hello)
    welcome = await link.expect(Welcome)
    if welcome.role is not role:
        raise ProtocolError(f"it is a {welcome.role}, not a {role}")
    admit_by_grant(link, RemotePeer(holder.standing, holder.name, holder.domain), role, hello.role)

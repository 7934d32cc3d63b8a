"""TLS 1.3 between hosts. A certificate is trusted if the pool signed it, whatever its holder's address."""

from __future__ import annotations

import ssl
import time
from typing import cast

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.security.membership import (
    INVITE_AGAIN,
    CertificateHolder,
    Membership,
    SecurityPaths,
)
from pybatchd.common.pool.security.storage import read_term
from pybatchd.common.protocol.roles import HostRole

_EXPIRED = 10


def new_context(authority: str | None, *, is_server: bool = False) -> ssl.SSLContext:
    """Return a context that trusts only this pool's certificates. With no `authority`, it checks nothing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    if authority is None:
        context.verify_mode = ssl.CERT_NONE
        return context
    context.load_verify_locations(cadata=authority)
    if is_server:
        # A caller that comes to join, or that has a transfer ticket, has no certificate.
        context.verify_mode = ssl.CERT_OPTIONAL
        # A resumed session would skip the check of the certificate's dates.
        context.num_tickets = 0
    return context


def member_context(
    membership: Membership, security_paths: SecurityPaths, *, is_server: bool = False
) -> ssl.SSLContext:
    """Return a context that presents this host's certificate."""
    context = new_context(membership.authority, is_server=is_server)
    try:
        context.load_cert_chain(security_paths.certificate, security_paths.key)
    except OSError as error:
        problem = f"the key or certificate in {security_paths.folder} cannot be used: {error.strerror}."
        raise UserError(problem, INVITE_AGAIN) from None
    return context


def refuse_if_expired(membership: Membership, security_paths: SecurityPaths) -> None:
    """Report an expired certificate here, since the other end would only break off the handshake."""
    expires_at = read_term(security_paths).expires_at
    if 0 < expires_at <= time.time() and membership.host_role is not HostRole.CENTRAL:
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(expires_at))
        problem = f"the certificate of {membership.name} expired on {date}, before it could be renewed."
        raise UserError(problem, f"{INVITE_AGAIN} The name and the jobs stay.")


def holder_of(connection: ssl.SSLSocket | ssl.SSLObject) -> CertificateHolder:
    certificate = connection.getpeercert()
    if not certificate:
        return CertificateHolder("", HostRole.STRANGER)
    subject = cast("tuple[tuple[tuple[str, str], ...], ...]", certificate["subject"])
    parts = dict(part[0] for part in subject)
    return CertificateHolder(
        parts["givenName"],
        HostRole(parts["organizationalUnitName"]),
        parts["serialNumber"],
        parts.get("domainComponent", ""),
        parts.get("userId", ""),
        tuple(parts.get("title", "").split()),
        int(parts.get("generationQualifier", 0)),
    )


def describe_failure(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code == _EXPIRED:
            return "its certificate has expired, or this host's clock is wrong"
        return f"it is not a host of this pool ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({(error.reason or 'it was closed').lower().replace('_', ' ')})"
    return error.strerror or str(error)

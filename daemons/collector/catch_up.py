"""What a restored central host learns from its members: who has joined, or was revoked, since the backup.

It believes only what its predecessor has signed.
"""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.pool_domain import PoolDomain
from pybatchd.common.pool.security.certificates import term_of
from pybatchd.common.pool.security.membership import CertificateHolder
from pybatchd.common.protocol.roles import HostRole
from pybatchd.daemons.collector.members import GUEST_CERTIFICATE_S, Member, MemberTable


def adopt(
    table: MemberTable, holder: CertificateHolder, certificate: str, epoch: int, pool: PoolDomain
) -> None:
    """Add the holder of an earlier epoch's certificate to the table, on the terms that it states."""
    issued_at, expires_at = term_of(certificate)
    # A guest's lease is not in its certificate, and it must not stay for good.
    may_be_guest = expires_at - issued_at <= GUEST_CERTIFICATE_S
    if holder.epoch >= epoch or may_be_guest or table.active_named(holder.name):
        raise UserError(f"{holder.name} is not on the pool's roster.", "It has to join again.")
    is_workstation = holder.host_role is HostRole.WORKSTATION
    follows_pool = is_workstation or holder.domain in (holder.name, pool.for_role(holder.host_role))
    domain, users = "" if follows_pool else holder.domain, list(holder.users) if is_workstation else []
    table.members[holder.key_id] = Member(
        holder.name, holder.host_role, domain, holder.account, certificate, "", expires_at, users=users
    )


def revoke_keys(table: MemberTable, keys: list[str], remembered_until: float) -> None:
    """Revoke these keys. One that joined after the backup gets a nameless entry."""
    for key_id in keys:
        nameless = Member("", HostRole.EXECUTE, "", "", "", "", remembered_until, is_forgotten=True)
        table.members.setdefault(key_id, nameless).is_revoked = True

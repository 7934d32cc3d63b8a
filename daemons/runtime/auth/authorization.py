"""What a peer on another host may do: send what its rights allow, and speak only for itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.pool.security.guests import confine
from pybatchd.common.pool.security.membership import CertificateHolder
from pybatchd.common.pool.security.vouching import Vouching, is_slot_of
from pybatchd.common.pool.worker_names import FROM_WORKSTATION
from pybatchd.common.protocol.frames import MAX_FRAME_BYTES, MAX_GREETING_BYTES, ProtocolError
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.messages.claims import ClaimGranted
from pybatchd.common.protocol.messages.runs import StartBundle
from pybatchd.common.protocol.rights import Permissions, allowed_messages
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer

_MAX_QUERY_BYTES = 2**20


class Admission(NamedTuple):
    """The arguments of `Link.admit`."""

    peer: Peer
    permissions: Permissions
    check: Callable[[Message], None]
    frame_limit: int


def authorize(
    holder: CertificateHolder, role: Role, receiver: Role, *, to_central: bool = False
) -> Admission:
    """Return the terms on which the holder may speak as `role`. Raise UserError if it may not."""
    host_role = holder.host_role
    if not allowed_messages(role, receiver, host_role):
        remedy = "`pymaster invite --help` on the central host lists the roles to join in."
        raise UserError(f"{host_role.in_words} may not speak as a {role} to a {receiver}.", remedy)
    peer = Peer(role, holder.name, holder.account, "", holder.name, host_role is HostRole.USER)
    peer.vouching = _vouching_of(holder)

    def check(message: Message) -> None:
        if isinstance(message, StartBundle):
            _check_bundle(message, peer.vouching, to_central)
        elif isinstance(message, ClaimGranted) and not is_slot_of(message.slot.string("Name"), holder.name):
            raise ProtocolError(f"{holder.name} may not grant a claim on another host's slot")
        if holder.users and host_role is HostRole.EXECUTE:
            _confine_slots(message, holder.users)

    return Admission(peer, Permissions(role, receiver, host_role), check, _frame_limit(host_role, role))


def authorize_workstation_user(holder: CertificateHolder, account: str, config: Config) -> Admission:
    """Return the terms on which a workstation's command may use this host's schedd.

    A user whom the workstation may vouch for has a remote user's rights. Any other may only read.
    """
    vouching, user = _vouching_of(holder), f"{account}@{config.text('UID_DOMAIN')}"
    if not (vouching and vouching.covers_user(user)) or account in config.words("QUEUE_SUPER_USERS"):
        return authorize(holder, Role.CLIENT, Role.SCHEDD)
    admission = authorize(holder._replace(host_role=HostRole.USER, account=account), Role.CLIENT, Role.SCHEDD)
    admission.peer.vouching = vouching
    return admission


def _vouching_of(holder: CertificateHolder) -> Vouching | None:
    if holder.host_role is HostRole.WORKSTATION:
        return Vouching(holder.name, holder.domain, holder.users)
    return Vouching(holder.name, holder.domain) if holder.domain else None


def _frame_limit(host_role: HostRole, role: Role) -> int:
    if host_role is HostRole.STRANGER:
        return MAX_GREETING_BYTES
    only_reads = role is Role.CLIENT and host_role not in (HostRole.USER, HostRole.TICKET)
    return _MAX_QUERY_BYTES if only_reads else MAX_FRAME_BYTES


def _confine_slots(message: Message, users: tuple[str, ...]) -> None:
    """Rewrite a guest host's slot ads, so that no negotiator or schedd gives them other users' jobs."""
    if isinstance(message, ClaimGranted):
        confine(message.slot, users)
    elif isinstance(message, UpdateAds):
        for slot in message.ads:
            confine(slot, users)


def _check_bundle(bundle: StartBundle, vouching: Vouching | None, to_central: bool) -> None:
    """Check whose jobs these are, and keep a workstation's jobs out of their owner's central account.

    Ads and demand are checked by the collector and the negotiator, which reject only the bad item.
    """
    user = bundle.user.removesuffix(FROM_WORKSTATION)
    is_workstation = vouching is not None and vouching.accounts is not None
    if vouching and not (vouching.covers_user(user) and (not is_workstation or _names_only(bundle, user))):
        raise ProtocolError(f"{vouching.host} may vouch only for {vouching}")
    if not to_central:
        bundle.user = user
    elif is_workstation:
        bundle.user = user + FROM_WORKSTATION


def _names_only(bundle: StartBundle, user: str) -> bool:
    """Whether the ads, which the machine's policy reads, name nobody but this user."""
    account = user.rpartition("@")[0]
    return not any("Owner" in run.own or "User" in run.own for run in bundle.runs) and all(
        kind.ad.get("Owner") == account
        and isinstance(named := kind.ad.get("User"), str)
        and named.rpartition("@")[0] == account
        for kind in bundle.kinds
    )

"""The pool's certificate authority, and the stored member table that says who gets a certificate."""

from __future__ import annotations

import contextlib
import copy
import json
import time
from collections.abc import Iterator

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.pool_domain import PoolDomain
from pybatchd.common.pool.security.certificates import Authority, key_id_of, signing_request
from pybatchd.common.pool.security.membership import CertificateHolder, Membership, SecurityPaths
from pybatchd.common.pool.security.storage import save_secret
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.members import Revocations
from pybatchd.common.protocol.records import to_record
from pybatchd.common.protocol.roles import HostRole
from pybatchd.daemons.collector.members import MemberTable
from pybatchd.daemons.runtime.stored_files import not_ours


class CertificateIssuer:
    """Signs the members' certificates, and saves each change of the member table."""

    def __init__(self, paths: SecurityPaths, membership: Membership) -> None:
        self._paths = paths
        self._epoch = membership.epoch
        self.pool_domain = PoolDomain()
        try:
            self._authority = Authority(paths.authority_key.read_text("ascii"), membership.authority)
            self._own_request = signing_request(paths.key.read_text("ascii"))
            # A damaged table stops the collector, because an empty one would let revoked hosts back in.
            self.table = to_record(MemberTable, json.loads(paths.roster.read_bytes()))
        except PermissionError as error:
            raise not_ours(error) from None
        except (OSError, ValueError, ProtocolError) as error:
            problem = f"the pool's keys or roster in {paths.folder} cannot be read: {error}."
            remedy = (
                "Restore a backup with `pymaster restore`, or delete pool.json and invite all hosts anew."
            )
            raise UserError(problem, remedy) from None

    @contextlib.contextmanager
    def changing(self) -> Iterator[MemberTable]:
        """Yield the table for changes. They are on disk when the block ends, or are undone if it raises."""
        before = self.table
        self.table = MemberTable(
            {key: copy.copy(each) for key, each in before.members.items()},
            {key: copy.copy(each) for key, each in before.invitations.items()},
        )
        try:
            yield self.table
            if self.table != before:
                save_secret(self._paths.roster, json.dumps(attrs.asdict(self.table)))
        except OSError as error:
            self.table = before
            problem = f"the central host cannot write {self._paths.roster}: {error.strerror}."
            raise UserError(problem, "Nothing was changed. Fix that, and try again.") from None
        except BaseException:
            self.table = before
            raise

    def certify(self, key_id: str, lifetime_s: float) -> str:
        """Return a new certificate for a member. Call this inside `changing`, since it records the expiry."""
        member, now = self.table.members[key_id], time.time()
        lifetime_s = member.next_term_s(lifetime_s, now)
        member.expires_at = now + lifetime_s
        users = tuple(member.visit.users if member.visit else member.users)
        who = CertificateHolder(
            member.name,
            member.standing,
            key_id,
            member.vouches_for(self.pool_domain),
            member.account,
            users,
            self._epoch,
        )
        return self._authority.certify(who, member.request, now, lifetime_s, member.is_adopted)

    def revocations(self) -> Revocations:
        keys = self.table.revoked_keys()
        return Revocations(keys, self.table.revoked_hosts(), self._authority.sign(_signed_text(keys)))

    def is_genuine(self, revocations: Revocations) -> bool:
        return self._authority.has_signed(_signed_text(revocations.keys), revocations.signature)

    def certify_central(self, name: str, lifetime_s: float) -> None:
        who = CertificateHolder(name, HostRole.CENTRAL, key_id_of(self._own_request), epoch=self._epoch)
        text = self._authority.certify(who, self._own_request, time.time(), lifetime_s)
        save_secret(self._paths.certificate, text)


def _signed_text(keys: list[str]) -> str:
    return f"revoked {json.dumps(keys)}"

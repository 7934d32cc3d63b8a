"""Joining a pool and staying in it. These go to the collector's registrar, and any may get a Refusal."""

import attrs

from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.protocol.schema import Message, Role, sent_by

_request = sent_by(Role.CLIENT)
_answer = sent_by(Role.COLLECTOR)


@_request
@attrs.define
class Invite(Message):
    standing: HostRole
    # The token's secret stays with the command that made it.
    secret_hash: str
    uses: int
    lifetime_s: float
    # Empty if each host is a domain of its own.
    domain: str = ""
    account: str = ""
    # The owner of a personal pool agrees that the newcomer's jobs run under the owner's account.
    may_act_as_owner: bool = False


@_answer
@attrs.define
class Invited(Message):
    addresses: list[str]


@_request
@attrs.define
class KeepGuests(Message):
    """All the guests that one borrowing now has or expects. Its others are cut off, and later forgotten.

    A guest's token works once, and lapses a few minutes after the last of these that gave its hash.
    """

    party: str
    # The hash of each one's token by its name. Empty for one that is known to have joined.
    guests: dict[str, str]
    # Whose jobs they may run, as `name@domain`. Empty for everybody's.
    users: list[str]
    # The longest that one may stay after it has joined.
    stay_s: float


@_answer
@attrs.define
class GuestsKept(Message):
    addresses: list[str]
    # Those of the party that have used their tokens.
    joined: list[str]


@_request
@attrs.define
class ShowAuthority(Message):
    """A new host checks the answer against its token before it trusts the collector with the secret."""


@_answer
@attrs.define
class AuthorityShown(Message):
    certificate: str


@_request
@attrs.define
class Join(Message):
    """A key that has joined before in the same role keeps its name."""

    secret: bytes = attrs.field(repr=False)
    # Signing requests: for a new key, and for the one that the host has from an earlier join.
    request: str
    earlier_request: str
    # A name that is taken gets a number.
    name: str


@_answer
@attrs.define
class Joined(Message):
    name: str
    standing: HostRole
    domain: str
    central_name: str
    certificate: str
    keeps_key: bool
    handout: dict[str, str]


@_request
@attrs.define
class RenewCertificate(Message):
    """From a remote user, who has no daemon to do it. Answered by Certificate."""


@_answer
@attrs.define
class Certificate(Message):
    text: str


@_request
@attrs.define
class ListMembers(Message):
    pass


@attrs.define
class MemberRow:
    name: str
    role: str
    # "connected", "away", "expired", "revoked", or "valid" for a remote user.
    state: str
    address: str
    domain: str
    expires_at: float
    # Of the handed-out config: "current", "pending", or why it was refused. Empty if that is not known.
    config: str


@_answer
@attrs.define
class Members(Message):
    members: list[MemberRow]
    warnings: list[str]


@_request
@attrs.define
class Revoke(Message):
    # A host, a remote user on one host (`ann@laptop`), or a remote user everywhere.
    name: str


@_answer
@attrs.define
class Revoked(Message):
    names: list[str]
    # Submit hosts that have yet to confirm.
    unaware: list[str]


@sent_by(Role.SCHEDD, Role.STARTD, Role.NEGOTIATOR)
@attrs.define
class MemberStatus(Message):
    """A daemon's first message to the registrar, and again on each change."""

    # When the host's certificate is due for renewal, in seconds since the epoch.
    renew_at: float
    revoked_keys: int
    # The digest of the handout that the host last judged, and why it refused that one.
    handout: str
    handout_problem: str


@_answer
@attrs.define
class Revocations(Message):
    """All of them, on connecting and on each change."""

    keys: list[str]
    # The revoked hosts whose names no other has taken.
    hosts: list[str]


@_answer
@attrs.define
class Handout(Message):
    """Config files by name, on connecting and on each change."""

    files: dict[str, str]


@sent_by(Role.CLIENT, Role.COLLECTOR)
@attrs.define
class ForwardToStartd(Message):
    """A request for a startd that only dials out. The command gets Done or a Refusal."""

    host: str
    # A whole frame, with a message of `machine.py`.
    frame: bytes
    id: int = 0


@sent_by(Role.STARTD)
@attrs.define
class StartdAnswered(Message):
    id: int
    problem: str = ""
    remedy: str = ""
    report: list[str] = attrs.Factory(list)

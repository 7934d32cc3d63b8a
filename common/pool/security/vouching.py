"""The one table of who, from another host, may speak in which role, to whom, and say what.

A message must also be one that the role sends at all, by its `@sent_by`.
"""

from __future__ import annotations

from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.pool.worker_names import REMOTE_DOMAIN
from pybatchd.common.protocol.schema import Role

# All that the role sends.
ANY = frozenset({"*"})


def _messages(names: str) -> frozenset[str]:
    return frozenset(names.split())


_READ_ADS = _messages("QueryAds QueryRejections")
_READ_USAGE = _messages("QueryPriorities")
_READ_QUEUE = _messages("QueryJobs CountJobs CountUnsuccessful AwaitJobs ExplainJobs")
_REPORT = _messages(
    "ClaimGranted ClaimClosed RunsHere RenewLeases RunStarted RunUpdate RunEnded OutputRead RunsExcused"
)
_CONTROL = _messages(
    "StartRun WithdrawRun StopRun FreezeRun ForgetRuns LeasesRenewed ReadOutput WriteInput"
    " ReleaseClaim SucceededElsewhere"
)
_ADVERTISE = _messages("UpdateAds MemberStatus")

# (what the sender has shown, the role that it takes, the role of the receiver): what it may send.
GRANTS: dict[tuple[HostRole, Role, Role], frozenset[str]] = {
    (HostRole.EXECUTE, Role.STARTD, Role.COLLECTOR): _ADVERTISE | {"MatchAnswer", "StartdAnswered"},
    (HostRole.EXECUTE, Role.STARTD, Role.SCHEDD): _REPORT,
    (HostRole.EXECUTE, Role.CLIENT, Role.COLLECTOR): _READ_ADS,
    (HostRole.EXECUTE, Role.CLIENT, Role.NEGOTIATOR): _READ_USAGE,
    (HostRole.EXECUTE, Role.CLIENT, Role.SCHEDD): _READ_QUEUE,
    (HostRole.SUBMIT, Role.SCHEDD, Role.COLLECTOR): _ADVERTISE,
    (HostRole.SUBMIT, Role.SCHEDD, Role.NEGOTIATOR): _messages("Demand"),
    (HostRole.SUBMIT, Role.SCHEDD, Role.STARTD): _CONTROL,
    (HostRole.SUBMIT, Role.SCHEDD, Role.CLIENT): ANY,
    (HostRole.SUBMIT, Role.SHADOW, Role.STARTER): ANY,
    (HostRole.SUBMIT, Role.SHADOW, Role.CLIENT): ANY,
    (HostRole.SUBMIT, Role.CLIENT, Role.COLLECTOR): _READ_ADS,
    (HostRole.SUBMIT, Role.CLIENT, Role.NEGOTIATOR): _READ_USAGE,
    (HostRole.SUBMIT, Role.CLIENT, Role.SCHEDD): _READ_QUEUE,
    (HostRole.CENTRAL, Role.COLLECTOR, Role.STARTD): ANY,
    (HostRole.CENTRAL, Role.COLLECTOR, Role.SCHEDD): ANY,
    (HostRole.CENTRAL, Role.COLLECTOR, Role.CLIENT): ANY,
    (HostRole.CENTRAL, Role.NEGOTIATOR, Role.SCHEDD): _messages("WatchDemand Findings"),
    (HostRole.CENTRAL, Role.NEGOTIATOR, Role.CLIENT): ANY,
    (HostRole.CENTRAL, Role.STARTD, Role.SCHEDD): _REPORT,
    (HostRole.CENTRAL, Role.SCHEDD, Role.STARTD): _CONTROL,
    (HostRole.CENTRAL, Role.SCHEDD, Role.CLIENT): ANY,
    (HostRole.CENTRAL, Role.SHADOW, Role.STARTER): ANY,
    (HostRole.CENTRAL, Role.SHADOW, Role.CLIENT): ANY,
    (HostRole.CENTRAL, Role.CLIENT, Role.SCHEDD): _READ_QUEUE,
    (HostRole.USER, Role.CLIENT, Role.COLLECTOR): _READ_ADS | {"RenewCertificate"},
    (HostRole.USER, Role.CLIENT, Role.NEGOTIATOR): _READ_USAGE,
    (HostRole.USER, Role.CLIENT, Role.SCHEDD): ANY,
    (HostRole.TICKET, Role.STARTER, Role.SHADOW): ANY,
    (HostRole.TICKET, Role.CLIENT, Role.SHADOW): ANY,
    (HostRole.STRANGER, Role.CLIENT, Role.COLLECTOR): _messages("ShowAuthority Join"),
}


def is_slot_of(name: str, host: str) -> bool:
    return name.rpartition("@")[2] == host


def is_user_of(user: str, domain: str) -> bool:
    """Whether `user` is `name@domain`, or a remote user, who has no account anywhere."""
    name, _, rest = user.rpartition("@")
    return bool(name) and (rest.lower() == domain.lower() or rest == REMOTE_DOMAIN)

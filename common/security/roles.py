"""The one table of who, from another host, may speak in which role, to whom, and say what.

A message must also be one that the role sends at all, by its `@sent_by`.
"""

from __future__ import annotations

from pybatchd.common.job.workers import REMOTE_DOMAIN
from pybatchd.common.security.membership import Standing
from pybatchd.common.wire.schema import Role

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
    " ReleaseClaim DidWellElsewhere"
)
_ADVERTISE = _messages("UpdateAds MemberStatus")

# (what the sender has shown, the role that it takes, the role of the receiver): what it may send.
GRANTS: dict[tuple[Standing, Role, Role], frozenset[str]] = {
    (Standing.EXECUTE, Role.STARTD, Role.COLLECTOR): _ADVERTISE | {"MatchAnswer", "OrderAnswered"},
    (Standing.EXECUTE, Role.STARTD, Role.SCHEDD): _REPORT,
    (Standing.EXECUTE, Role.CLIENT, Role.COLLECTOR): _READ_ADS,
    (Standing.EXECUTE, Role.CLIENT, Role.NEGOTIATOR): _READ_USAGE,
    (Standing.EXECUTE, Role.CLIENT, Role.SCHEDD): _READ_QUEUE,
    (Standing.SUBMIT, Role.SCHEDD, Role.COLLECTOR): _ADVERTISE,
    (Standing.SUBMIT, Role.SCHEDD, Role.NEGOTIATOR): _messages("Demand"),
    (Standing.SUBMIT, Role.SCHEDD, Role.STARTD): _CONTROL,
    (Standing.SUBMIT, Role.SCHEDD, Role.CLIENT): ANY,
    (Standing.SUBMIT, Role.SHADOW, Role.STARTER): ANY,
    (Standing.SUBMIT, Role.SHADOW, Role.CLIENT): ANY,
    (Standing.SUBMIT, Role.CLIENT, Role.COLLECTOR): _READ_ADS,
    (Standing.SUBMIT, Role.CLIENT, Role.NEGOTIATOR): _READ_USAGE,
    (Standing.SUBMIT, Role.CLIENT, Role.SCHEDD): _READ_QUEUE,
    (Standing.CENTRAL, Role.COLLECTOR, Role.STARTD): ANY,
    (Standing.CENTRAL, Role.COLLECTOR, Role.SCHEDD): ANY,
    (Standing.CENTRAL, Role.COLLECTOR, Role.CLIENT): ANY,
    (Standing.CENTRAL, Role.NEGOTIATOR, Role.SCHEDD): _messages("WatchDemand Findings"),
    (Standing.CENTRAL, Role.NEGOTIATOR, Role.CLIENT): ANY,
    (Standing.CENTRAL, Role.STARTD, Role.SCHEDD): _REPORT,
    (Standing.CENTRAL, Role.SCHEDD, Role.STARTD): _CONTROL,
    (Standing.CENTRAL, Role.SCHEDD, Role.CLIENT): ANY,
    (Standing.CENTRAL, Role.SHADOW, Role.STARTER): ANY,
    (Standing.CENTRAL, Role.SHADOW, Role.CLIENT): ANY,
    (Standing.CENTRAL, Role.CLIENT, Role.SCHEDD): _READ_QUEUE,
    (Standing.USER, Role.CLIENT, Role.COLLECTOR): _READ_ADS | {"RenewCertificate"},
    (Standing.USER, Role.CLIENT, Role.NEGOTIATOR): _READ_USAGE,
    (Standing.USER, Role.CLIENT, Role.SCHEDD): ANY,
    (Standing.TICKET, Role.STARTER, Role.SHADOW): ANY,
    (Standing.TICKET, Role.CLIENT, Role.SHADOW): ANY,
    (Standing.STRANGER, Role.CLIENT, Role.COLLECTOR): _messages("ShowAuthority Join"),
}


def is_slot_of(name: str, host: str) -> bool:
    return name.rpartition("@")[2] == host


def is_user_of(user: str, domain: str) -> bool:
    """Whether `user` is `name@domain`, or a remote user, who has no account anywhere."""
    name, _, rest = user.rpartition("@")
    return bool(name) and (rest.lower() == domain.lower() or rest == REMOTE_DOMAIN)

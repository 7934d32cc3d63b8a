"""From idle jobs to claimed slots.

The negotiator dials each schedd and watches its demand. Its matches go through the collector to a startd,
which checks them and grants the schedd a claim. A claim without a run ends with the connection that granted
it; one with a run lasts until that run ends.
"""

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.schema import Message, Role, sent_by


@sent_by(Role.NEGOTIATOR)
@attrs.define
class WatchDemand(Message):
    """Sent on connecting, and again when `attributes` grows. Always answered by a complete Demand."""

    # Every match id starts with it. A schedd releases a claim with concurrency limits from another epoch,
    # since this negotiator has not counted it.
    epoch: str
    # Lower-case names of job attributes that slots or the negotiator's policies may read.
    attributes: list[str]


@attrs.define
class AutoclusterDemand:
    """Idle jobs of one submitter that no machine can tell apart."""

    # Never used again for other jobs.
    id: str
    # `owner@domain`, or `accounting.group.user@domain`.
    submitter: str
    idle: int
    # Within a submitter, a higher priority goes first, then a lower cluster.
    priority: int
    first_cluster: int
    # One of the jobs, cut to what matching reads. Sent once on a connection, and in a complete Demand.
    ad: ClassAd | None = None


@sent_by(Role.SCHEDD)
@attrs.define
class Demand(Message):
    """Changed groups, or all of them if `complete`. A group with no idle job is gone.

    A new or emptied group and a seen match are sent at once; a mere change of count within a second.
    """

    complete: bool
    groups: list[AutoclusterDemand]
    # Matches whose claims have arrived since the last Demand. The figures here allow for them.
    matches_seen: list[str]
    # What all of this schedd's claims hold of each concurrency limit, by lower-case name.
    limits_in_use: dict[str, float]


@sent_by(Role.NEGOTIATOR, Role.COLLECTOR)
@attrs.define
class Match(Message):
    """A proposal, which the startd checks again."""

    id: str
    startd: str
    # The Name of a static or partitionable slot.
    slot: str
    schedd: str
    submitter: str
    group: str
    job: ClassAd
    # Claimed slots to evict first: the static slot itself, or dynamic ones of the partitionable one.
    preempts: list[str] = attrs.Factory(list)
    # The preemption is for a user's priority, not for the machine's RANK.
    by_priority: bool = False


@sent_by(Role.STARTD, Role.COLLECTOR)
@attrs.define
class MatchAnswer(Message):
    """One for each Match, once the claim is granted or never will be.

    The startd sends the slot ads that show the outcome first, and the collector keeps that order.
    """

    id: str
    # Empty if the claim was granted.
    refusal: str = ""


@sent_by(Role.NEGOTIATOR, Role.COLLECTOR)
@attrs.define
class Recall(Message):
    """Let these slots' claims finish their present job, and no more. Their ads then show `Recalled`."""

    startd: str
    slots: list[str]


@sent_by(Role.COLLECTOR)
@attrs.define
class Schedds(Message):
    """Every schedd's address by name, on connecting and on each change. A startd stays connected to all."""

    addresses: dict[str, str]


@sent_by(Role.STARTD)
@attrs.define
class ClaimGranted(Message):
    claim: str
    match: str
    submitter: str
    group: str
    # The whole ad of the claimed slot. The schedd matches further jobs against it.
    slot: ClassAd


@sent_by(Role.STARTD)
@attrs.define
class ClaimClosed(Message):
    """Start nothing more on it. Sent before the RunEnded of its last run; a later StartRun is REFUSED."""

    claim: str


@sent_by(Role.SCHEDD)
@attrs.define
class ReleaseClaim(Message):
    claim: str

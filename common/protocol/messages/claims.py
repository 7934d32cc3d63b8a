"""How idle jobs get claims on slots.

The negotiator dials each schedd and watches its demand. It sends a match through the collector to a startd,
which checks the match and grants the schedd a claim. A claim without a run ends with the connection that
granted it. A claim with a run lasts until that run ends.
"""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message

# A startd that has a schedd's bundles sends it an empty RenewLeases this often, as a sign of life.
HEARTBEAT_S = 15.0

_TO_STARTD = [
    Route(Role.NEGOTIATOR, Role.COLLECTOR, Right.LOCAL),
    Route(Role.COLLECTOR, Role.STARTD, Right.DAEMON),
]
_FROM_STARTD = [
    Route(Role.STARTD, Role.COLLECTOR, Right.DAEMON),
    Route(Role.COLLECTOR, Role.NEGOTIATOR, Right.LOCAL),
]


class WatchDemand(Message, routes=[Route(Role.NEGOTIATOR, Role.SCHEDD, Right.DAEMON)]):
    """Sent on connecting, and again when `attributes` grows. The schedd answers with a complete Demand."""

    # Names this negotiator process, and starts each of its match ids. A schedd releases any claim from
    # another epoch that holds concurrency limits, because this negotiator has not counted it.
    epoch: str
    # Lower-case names of job attributes that slots or the negotiator's policies may read.
    attributes: list[str]


class NodeDemand(Record):
    """The nodes of one parallel job that no machine can tell apart."""

    ad: ClassAd
    count: int


def node_kind_id(autocluster: str, index: int) -> str:
    """Return what a match for one of the autocluster's `node_kinds` names as its autocluster."""
    return f"{autocluster}/{index}"


def parallel_autocluster(matched: str) -> str:
    """Return the autocluster of the parallel job that a match is for, or "" if it is for another job."""
    return matched.rpartition("/")[0]


class AutoclusterDemand(Record):
    """The idle jobs of one autocluster: jobs of one submitter that no machine can tell apart."""

    # An id is never reused for other jobs.
    id: str
    # `owner@domain`, or `accounting.group.user@domain`.
    submitter: str
    idle: int
    # Within a submitter, a higher priority goes first, then a lower cluster.
    priority: int
    first_cluster: int
    # One job's ad, cut down to what matching reads. It is sent once, and again in each complete Demand.
    ad: ClassAd | None = None
    # A parallel job is an autocluster of its own. Its nodes are sent with `ad`.
    node_kinds: list[NodeDemand] = new(list)


class Demand(Message, routes=[Route(Role.SCHEDD, Role.NEGOTIATOR, Right.DAEMON)]):
    """The autoclusters that changed, or all of them if `complete`. One with no idle job is gone.

    A new or emptied autocluster and a seen match are reported at once, and a changed count within a second.
    """

    complete: bool
    autoclusters: list[AutoclusterDemand]
    # Matches whose claims have arrived since the last Demand. The counts here already reflect them.
    matches_seen: list[str]
    # What all of this schedd's claims hold of each concurrency limit, by lower-case name.
    limits_in_use: dict[str, float]


class Match(Message, routes=_TO_STARTD):
    """The negotiator's proposal of a slot for an autocluster. The startd checks it again."""

    id: str
    startd: str
    # The Name of a static or partitionable slot.
    slot: str
    schedd: str
    submitter: str
    autocluster: str
    job: ClassAd
    # The claimed slots to evict first: the static slot itself, or dynamic slots of the partitionable slot.
    preempts: list[str] = new(list)
    # If true, the preemption is for the user's priority. Otherwise it is for the machine's RANK.
    by_priority: bool = False


class MatchAnswer(Message, routes=_FROM_STARTD):
    """Answers a Match, once the claim has been granted or refused.

    The startd first sends the slot ads that show the result, and the collector keeps that order.
    """

    id: str
    # Empty if the claim was granted.
    refusal: str = ""


class Recall(Message, routes=_TO_STARTD):
    """Lets the claims on these slots finish their current job and start no other. The ads show `Recalled`."""

    startd: str
    slots: list[str]


class Schedds(Message, routes=[Route(Role.COLLECTOR, Role.STARTD, Right.DAEMON)]):
    """Every schedd's address by name, sent on connecting and on each change. A startd connects to all."""

    addresses: dict[str, str]


class ClaimGranted(Message, routes=[Route(Role.STARTD, Role.SCHEDD, Right.DAEMON)]):
    """Lends a slot to the schedd."""

    claim: str
    match: str
    submitter: str
    autocluster: str
    # The whole ad of the claimed slot. The schedd matches further jobs against it.
    slot: ClassAd


class ClaimClosed(Message, routes=[Route(Role.STARTD, Role.SCHEDD, Right.DAEMON)]):
    """The claim takes no further bundle: a later one is refused. This precedes its last result."""

    claim: str


class ReleaseClaim(Message, routes=[Route(Role.SCHEDD, Role.STARTD, Right.DAEMON)]):
    """Gives the slot back to the startd."""

    claim: str

"""Querying the collector, advertising by hand, and listing the ads that were rejected."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

_QUERY = [Route(Role.CLIENT, Role.COLLECTOR, Right.READ)]
_ADMINISTER = [Route(Role.CLIENT, Role.COLLECTOR, Right.ADMINISTRATOR)]
_REPLY = [Route(Role.COLLECTOR, Role.CLIENT, Right.DAEMON)]

# The collector and the negotiator each keep at most this many rejections.
MAX_REJECTIONS = 200


class AdPage(Message, routes=_REPLY):
    ads: list[ClassAd]
    # None after the last page. An earlier page may be empty.
    next: str | None


class QueryAds(Request[AdPage], routes=_QUERY):
    """Asks for one page of ads, in order of type and name."""

    # A MyType in any letter case. Empty for all.
    type: str = ""
    constraint: str = ""
    # Only these attributes and those that they read. Empty for all.
    projection: list[str] = new(list)
    # The `next` of the page before.
    cursor: str = ""


class Rejection(Record):
    """An ad, a schedd or an autocluster that the collector or the negotiator has rejected, and why."""

    # A MyType, or "Job".
    type: str
    # Empty if the rejected ad has no Name.
    name: str
    reason: str
    # Seconds since the epoch.
    since: float


class Rejections(Message, routes=[*_REPLY, Route(Role.NEGOTIATOR, Role.COLLECTOR, Right.LOCAL)]):
    """Answers a command. The negotiator also sends its whole list, on connecting and on each change."""

    rejections: list[Rejection]


class Advertise(Request[Rejections], routes=_ADMINISTER):
    """Adds ads by hand. Each is accepted or rejected alone, and the reply lists those that were rejected."""

    ads: list[ClassAd]


class QueryRejections(Request[Rejections], routes=_QUERY):
    pass


class Invalidated(Message, routes=_REPLY):
    removed: int
    # The number of selected ads that stay, because their daemon is still connected.
    kept: int


class Invalidate(Request[Invalidated], routes=_ADMINISTER):
    """Removes ads that were advertised by hand, or whose daemon has gone."""

    type: str
    # The query selects ads by its Name if it has one, and otherwise by its Requirements.
    query: ClassAd


class WatchAds(Message, routes=[Route(Role.NEGOTIATOR, Role.COLLECTOR, Right.LOCAL)]):
    """Subscribes the negotiator to AdChanges.

    Connecting does not subscribe it, because a wrong ad can make it dial the collector as a schedd.
    """


class ListedAd(Record):
    """An ad as the collector holds it."""

    key: AdKey
    ad: ClassAd
    # The name of the daemon that sent it. Empty if it was advertised by hand.
    sender: str


class AdChanges(Message, routes=[Route(Role.COLLECTOR, Role.NEGOTIATOR, Right.LOCAL)]):
    """Follows WatchAds and each change. It covers schedds, submitters and connected startds' slots."""

    changed: list[ListedAd]
    gone: list[AdKey]
    # If true, the negotiator first forgets all earlier ads.
    afresh: bool = False

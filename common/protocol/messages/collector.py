"""Reading the collector's ads, advertising by hand, and what was set aside."""

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.schema import Message, Role, sent_by

# The most that the collector, and the negotiator, each keep on their list of what was set aside.
MAX_REJECTIONS = 200

_request = sent_by(Role.CLIENT)
_answer = sent_by(Role.COLLECTOR)


@_request
@attrs.define
class QueryAds(Message):
    """One page, in order of type and name."""

    # A MyType in any letter case. Empty for all.
    type: str = ""
    constraint: str = ""
    # Only these attributes and those that they read. Empty for all.
    projection: list[str] = attrs.Factory(list)
    # The `next` of the page before.
    cursor: str = ""


@_answer
@attrs.define
class AdPage(Message):
    ads: list[ClassAd]
    # None after the last page. An earlier page may be empty.
    next: str | None


@attrs.frozen
class Rejection:
    """An ad, a schedd or a group of jobs that was set aside."""

    # A MyType, or "Job".
    type: str
    # Empty if it has none.
    name: str
    reason: str
    # Seconds since the epoch.
    since: float


@_request
@attrs.define
class QueryRejections(Message):
    pass


@_request
@attrs.define
class Advertise(Message):
    """Each ad is taken or set aside alone. Answered by Rejections, with those of this request."""

    ads: list[ClassAd]


@sent_by(Role.COLLECTOR, Role.NEGOTIATOR)
@attrs.define
class Rejections(Message):
    """From the negotiator, all that it sets aside at present, on connecting and on each change."""

    rejections: list[Rejection]


@_request
@attrs.define
class Invalidate(Message):
    type: str
    # Picks ads by its Name if it has one, else by its Requirements.
    query: ClassAd


@_answer
@attrs.define
class Invalidated(Message):
    removed: int
    # Ads that stay, because a connected daemon stands behind them.
    kept: int


@sent_by(Role.NEGOTIATOR)
@attrs.define
class WatchAds(Message):
    """The negotiator's first message. Connecting is not enough: a wrong ad can make it dial the collector."""


@attrs.define
class ListedAd:
    key: AdKey
    ad: ClassAd
    # The name of the daemon that sent it. Empty if it was advertised by hand.
    sender: str


@sent_by(Role.COLLECTOR)
@attrs.define
class AdChanges(Message):
    """After WatchAds, on each change: Scheduler and Submitter ads, and the slots of connected startds."""

    changed: list[ListedAd]
    gone: list[AdKey]
    # Forget all earlier ads first.
    afresh: bool = False

"""The ads that daemons send to the collector.

An ad is identified by its MyType (Machine, Scheduler, Submitter, Negotiator or any other) and its Name, and a
Submitter ad by its ScheddName too. Scheduler and Submitter ads carry MyAddress, as `<host:port>`.
"""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.records import Record
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message


class AdKey(Record):
    """What identifies an ad. It is a key of dicts, so it must not be changed."""

    type: str
    name: str
    schedd: str = ""

    def __hash__(self) -> int:
        return hash((self.type, self.name, self.schedd))


class UpdateAds(
    Message,
    routes=[
        Route(sender, Role.COLLECTOR, Right.DAEMON) for sender in (Role.SCHEDD, Role.STARTD, Role.NEGOTIATOR)
    ],
):
    """Changes the sender's ads and renews all of them, even if it is empty. It has no reply."""

    ads: list[ClassAd]
    gone: list[AdKey]
    lifetime_s: float
    # If true, these are all of the sender's ads, as they are in the first update on a connection.
    complete: bool = False
    # The time on the sender's clock, from which the collector sets `ClockOffset` in its ads.
    sent_at: float | None = None
    # The sender was told to stop, so its ads go when its connection ends. Otherwise they expire.
    is_stopping: bool = False

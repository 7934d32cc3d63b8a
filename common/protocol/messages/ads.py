"""Ads on their way to and from the collector.

An ad is known by its MyType (Machine, Scheduler, Submitter, Negotiator or any other) and Name, and a
Submitter ad by its ScheddName too. Scheduler and Submitter ads carry MyAddress, as `<host:port>`.
"""

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.schema import Message, Role, sent_by


@attrs.frozen
class AdKey:
    type: str
    name: str
    schedd: str = ""


@sent_by(Role.SCHEDD, Role.STARTD, Role.NEGOTIATOR)
@attrs.define
class UpdateAds(Message):
    """Has no answer. Each one, even if empty, renews all of the sender's ads."""

    ads: list[ClassAd]
    gone: list[AdKey]
    lifetime_s: float
    # These are all of the sender's ads: drop its others. The first update of a connection is complete.
    complete: bool = False
    # By the sender's clock. Its ads then show `ClockOffset`, the seconds that this is ahead of ours.
    sent_at: float | None = None

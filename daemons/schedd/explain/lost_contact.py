"""What `pyq -why` says of a job whose host is out of contact."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.causes import Cause, format_utc
from pybatchd.common.job.contact import LOST_AT, LOST_HOST, describe_lost_contact, what_follows
from pybatchd.common.protocol.messages.explain import Explanation


def explain_lost_contact(job: str, ad: ClassAd) -> Explanation:
    details = [
        describe_lost_contact(ad),
        f"The host was last heard from at {format_utc(ad.number(LOST_AT))}, and may still run the job.",
        "You need not wait if it is off. If it is only cut off, the job then runs twice for a time.",
    ]
    brief = f"contact with {ad.string(LOST_HOST)} is lost; {what_follows(ad)}"
    return Explanation(job, Cause.DISCONNECTED, brief, details, [f"pyvacate -force {job}"])

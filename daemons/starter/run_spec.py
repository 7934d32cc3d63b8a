"""One run of a bundle, with all that is needed to start its job."""

from __future__ import annotations

from typing import Any, NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.runs import BundledRun, StartBundle


class RunSpec(NamedTuple):
    """A run's name and its job's whole ad, with its bundle's fields. StartBundle explains those."""

    run: str
    job_id: str
    job: ClassAd
    bundle: str
    transfer: bool
    claim: str
    slot: ClassAd | None
    user: str
    ticket: str
    schedd_address: str
    machine_ad: str
    # What has been worked out for this bundle's runs of this kind. A key holds all else that it rests on.
    cache: dict[object, Any]


def make_spec(start: StartBundle, run: BundledRun, cache: dict[object, Any]) -> RunSpec:
    return RunSpec(
        run.run,
        run.job_id,
        start.ad_of(run),
        start.bundle,
        start.transfer,
        start.claim,
        start.slot,
        start.user,
        start.ticket,
        start.schedd_address,
        start.machine_ad,
        cache,
    )

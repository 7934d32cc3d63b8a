"""A job's totals of time and CPU. The stored totals grow when a run ends, but readers see it sooner."""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.run_state import STARTED
from pybatchd.daemons.schedd.model.job import QueueEntry
from pybatchd.daemons.schedd.model.run import Run


def ad_at(job: QueueEntry, now: float) -> ClassAd:
    """Return the job's ad as policies and queries see it, with the current run counted up to `now`."""
    run = job.run
    if run is None or run.state not in STARTED:
        return job.ad
    return ClassAd(totals_at(job.ad, run, now), job.ad)


def run_seconds(ad: ClassAd, now: float) -> int:
    return max(int(now) - ad.integer("JobCurrentStartDate"), 0)


def totals_at(ad: ClassAd, run: Run, now: float) -> dict[str, Attribute]:
    """Return the totals that the job would have if its run were evicted at `now`."""
    wall_s = float(run_seconds(ad, now))
    gains: dict[str, float] = {
        "RemoteWallClockTime": wall_s,
        "CumulativeSlotTime": wall_s * slot_weight(run),
        "CumulativeRemoteUserCpu": ad.number("RemoteUserCpu"),
        "CumulativeRemoteSysCpu": ad.number("RemoteSysCpu"),
    }
    totals: dict[str, Attribute] = {name: ad.number(name) + gain for name, gain in gains.items()}
    if since := ad.integer("LastSuspensionTime"):
        suspended_s = ad.integer("CumulativeSuspensionTime") + max(int(now) - since, 0)
        totals["CumulativeSuspensionTime"] = min(suspended_s, 2**62)
    return totals


def slot_weight(run: Run) -> int:
    return run.resources.get("Cpus") or 1

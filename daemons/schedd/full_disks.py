"""Keeping a job away, for a while, from the hosts whose disks it did not fit on."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd, Expr, unparse
from pybatchd.daemons.schedd.settings import Settings

_ELSEWHERE_OR_LATER = (
    "(time() >= MY.FullDiskRetryTime || !stringListIMember(TARGET.StartdName, MY.FullDiskHosts))"
)


def try_elsewhere_or_later(job: ClassAd, host: str, settings: Settings, now: float) -> bool:
    """False when it has had its tries, and is to be held. A release gives it as many again."""
    job["NumFullDisks"] = failures = job.integer("NumFullDisks") + 1
    tries = failures % settings.max_full_disk_tries
    if not tries:
        job.update({"FullDiskHosts": "", "FullDiskRetryTime": 0})
        return False
    hosts = [*job.string("FullDiskHosts").split(","), host]
    job["FullDiskHosts"] = ",".join(dict.fromkeys(filter(None, hosts)))
    job["FullDiskRetryTime"] = int(now + settings.full_disk_delay_s * tries)
    requirements = unparse(job["Requirements"]) if "Requirements" in job else "true"
    if "FullDiskRetryTime" not in requirements:
        job["Requirements"] = Expr(f"({requirements}) && {_ELSEWHERE_OR_LATER}")
    return True

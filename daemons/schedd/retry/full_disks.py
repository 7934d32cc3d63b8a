"""Keeping a job away, for a while, from the hosts whose disks it did not fit on."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.daemons.schedd.model.job import Job, require_also
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.retry.deadlines import Countdowns
from pybatchd.daemons.schedd.settings import Settings

# We say when the time has come, since the clocks of other hosts may differ from ours.
_ELSEWHERE_OR_LATER = (
    "(MY.FullDiskRetryTime =?= 0 || !stringListIMember(TARGET.StartdName, MY.FullDiskHosts))"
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
    require_also(job, _ELSEWHERE_OR_LATER, "FullDiskRetryTime")
    return True


class FullDiskWaits(Countdowns):
    def __init__(self, queue: Queue) -> None:
        super().__init__(queue, "FullDiskRetryTime")

    def note(self, job: Job) -> None:
        """After any change of a job, and before it is filed."""
        if "FullDiskRetryTime" not in job.ad:
            return
        settings = self._queue.settings
        if job in self._queue and not job.is_finished and job.ad.get("FullDiskRetryTime") != 0:
            if self.is_running(job, settings.full_disk_delay_s * settings.max_full_disk_tries):
                return
            self._queue.touch(job)
            job.ad["FullDiskRetryTime"] = 0
        self.forget(job)

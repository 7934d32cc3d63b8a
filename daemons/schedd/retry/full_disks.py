"""Keeping a job away, for a while, from the hosts whose disks it did not fit on."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.daemons.schedd.model import JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job_ads import require_also
from pybatchd.daemons.schedd.retry.deadlines import Deadlines
from pybatchd.daemons.schedd.settings import Settings

# We set FullDiskRetryTime to 0 when the time has come, since other hosts' clocks may differ from ours.
_ELSEWHERE_OR_LATER = (
    "(MY.FullDiskRetryTime =?= 0 || !stringListIMember(TARGET.StartdName, MY.FullDiskHosts))"
)


def try_elsewhere_or_later(job: ClassAd, host: str, settings: Settings, now: float) -> bool:
    """Make the job avoid the host for a while, or return False if it has used up its tries.

    It is then held, and a release gives it as many tries again.
    """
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


class FullDiskWaits:
    """Lets a job back onto the hosts whose disks were full, once its FullDiskRetryTime has come."""

    def __init__(self, context: StepContext, table: JobTable, transaction: Transaction) -> None:
        self._context = context
        self._table = table
        self._transaction = transaction
        self.deadlines = Deadlines(context, table, "FullDiskRetryTime")

    def on_changed(self, job: QueueEntry) -> None:
        if "FullDiskRetryTime" not in job.ad.stored:
            return
        settings = self._context.settings
        if job in self._table and not job.is_finished and job.ad.get("FullDiskRetryTime") != 0:
            if self.deadlines.is_ahead(job, settings.full_disk_delay_s * settings.max_full_disk_tries):
                return
            self._transaction.edit(job)["FullDiskRetryTime"] = 0
        self.deadlines.forget(job)

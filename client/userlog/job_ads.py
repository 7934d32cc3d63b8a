"""Rebuilds jobs' ads from a user log, as far as its events tell, for -userlog."""

from __future__ import annotations

import os

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.userlog.events import Event, EventType
from pybatchd.userlog.reader import LogReader

_STATUS_AFTER: dict[int, JobStatus] = {
    EventType.EXECUTE: JobStatus.RUNNING,
    EventType.JOB_UNSUSPENDED: JobStatus.RUNNING,
    EventType.JOB_SUSPENDED: JobStatus.SUSPENDED,
    EventType.JOB_EVICTED: JobStatus.IDLE,
    EventType.SHADOW_EXCEPTION: JobStatus.IDLE,
    EventType.JOB_RECONNECT_FAILED: JobStatus.IDLE,
    EventType.JOB_RELEASED: JobStatus.IDLE,
    EventType.JOB_HELD: JobStatus.HELD,
    EventType.JOB_TERMINATED: JobStatus.COMPLETED,
    EventType.JOB_ABORTED: JobStatus.REMOVED,
}
_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_USAGE = "MemoryUsage DiskUsage CpusUsage ResidentSetSize RequestCpus RequestMemory RequestDisk RequestGPUs"
# The attribute that each detail of an event gives.
_ATTRIBUTES = {
    **{name: name for name in (*_HOLD, *_USAGE.split())},
    "Size": "ImageSize",
    "ReturnValue": "ExitCode",
    "TerminatedBySignal": "ExitSignal",
    "TotalRemoteUserCpu": "RemoteUserCpu",
    "TotalRemoteSysCpu": "RemoteSysCpu",
    "TotalSentBytes": "BytesSent",
    "TotalReceivedBytes": "BytesRecvd",
}
_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)


def ads_from_log(path: str) -> list[ClassAd]:
    """Return the jobs in the order of their last change of status."""
    if not os.path.exists(path):
        raise UserError(f"the user log {path} does not exist.", "Give the file that `log =` names.")
    ads: dict[tuple[int, int], ClassAd] = {}
    with LogReader(path) as reader:
        for event in reader.events():
            job = event.cluster, event.proc
            ad = ads.get(job)
            has_ended = ad is not None and ad["JobStatus"] in _ENDED
            if ad is not None and has_ended and not _is_new_job(ad, event):
                continue
            if ad is None or has_ended:
                ad = ClassAd({"ClusterId": event.cluster, "ProcId": event.proc, "QDate": int(event.time)})
                ad.update({"JobStatus": JobStatus.IDLE.value, "EnteredCurrentStatus": int(event.time)})
                ad.update({"NumJobStarts": 0, "RemoteWallClockTime": 0.0})
            if event.number in _STATUS_AFTER:
                ads.pop(job, None)
            ads[job] = ad
            _apply(ad, event)
    if not ads and os.path.getsize(path):
        raise UserError(f"{path} has no job events.", "Give the file that `log =` names.")
    return list(ads.values())


def _is_new_job(ended: ClassAd, event: Event) -> bool:
    """A later pool may give a job the same id. Any other event of a job that has ended is only a repeat."""
    return event.number == EventType.SUBMIT and event.time > ended.number("EnteredCurrentStatus")


def _apply(ad: ClassAd, event: Event) -> None:
    details, now = event.details, int(event.time)
    if (status := _STATUS_AFTER.get(event.number)) and status != ad["JobStatus"]:
        for name in _HOLD:
            ad.pop(name)
        if "RemoteHost" in ad and status not in (JobStatus.RUNNING, JobStatus.SUSPENDED):
            ad["LastRemoteHost"] = ad.string("RemoteHost")
            ad.pop("RemoteHost")
        if ad["JobStatus"] in (JobStatus.RUNNING, JobStatus.SUSPENDED):
            ran_s = max(now - ad.integer("EnteredCurrentStatus"), 0)
            ad["RemoteWallClockTime"] = ad.number("RemoteWallClockTime") + ran_s
        ad.update({"JobStatus": status.value, "EnteredCurrentStatus": now})
    ad.update({_ATTRIBUTES[name]: value for name, value in details.items() if name in _ATTRIBUTES})
    if event.number == EventType.EXECUTE:
        ad["RemoteHost"] = details.get("SlotName") or details.get("ExecuteHost", "")
        ad.update({"NumJobStarts": ad.integer("NumJobStarts") + 1, "JobCurrentStartDate": now})
    elif event.number == EventType.JOB_TERMINATED:
        ad.update({"ExitBySignal": "TerminatedBySignal" in details, "CompletionDate": now})
    elif event.number == EventType.JOB_ABORTED:
        ad["RemoveReason"] = details.get("Reason", "")
    elif (notes := str(details.get("LogNotes", ""))).startswith("DAG Node: "):
        ad["DAGNodeName"] = notes.removeprefix("DAG Node: ")

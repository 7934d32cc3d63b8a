"""What a run used and how it ended, as job attributes and as the details of events."""

from __future__ import annotations

from pybatchd.common.classad import Attribute
from pybatchd.common.wire.messages.runs import RunEnded, Usage
from pybatchd.daemons.schedd.jobs.job import Job, Run

Details = dict[str, Attribute]
_NO_USAGE = Usage()


def note_usage(job: Job, usage: Usage) -> None:
    ad = job.ad
    ad["RemoteUserCpu"], ad["RemoteSysCpu"] = usage.user_cpu_s, usage.system_cpu_s
    ad["ResidentSetSize"] = resident_kib = usage.peak_memory_kib or ad.integer("ResidentSetSize")
    ad["ImageSize"] = max(resident_kib, ad.integer("ImageSize"))
    ad["MemoryUsage"] = -(-resident_kib // 1024)
    if usage.disk_kib:
        ad["DiskUsage"] = usage.disk_kib


def note_end(job: Job, ended: RunEnded, now: float) -> float:
    """Add the run to the job's totals, and return how long it took."""
    if ended.usage != _NO_USAGE:
        note_usage(job, ended.usage)
    job.add_to("CumulativeRemoteUserCpu", job.ad.number("RemoteUserCpu"))
    job.add_to("CumulativeRemoteSysCpu", job.ad.number("RemoteSysCpu"))
    job.add_to("BytesRecvd", float(ended.output_bytes))
    # A result may have waited for us, and that time was not the job's.
    wall_s = float(max(int(min(ended.at, now)) - job.ad.integer("JobCurrentStartDate"), 0))
    job.add_to("RemoteWallClockTime", wall_s)
    job.add_to("CumulativeSlotTime", wall_s)
    job.ad["LastRemoteWallClockTime"] = wall_s
    return wall_s


def note_exit(job: Job, ended: RunEnded, wall_s: float) -> None:
    ad = job.ad
    ad["ExitBySignal"] = ended.exit_signal is not None
    if ended.exit_signal is None:
        ad["ExitCode"] = ad["ExitStatus"] = ended.exit_code or 0
        ad.pop("ExitSignal")
    else:
        ad["ExitSignal"] = ended.exit_signal
        ad.pop("ExitCode")
    job.add_to("NumJobCompletions")
    job.add_to("CommittedTime", int(wall_s))


def size_details(job: Job) -> Details:
    names = {"Size": "ImageSize", "MemoryUsage": "MemoryUsage", "ResidentSetSize": "ResidentSetSize"}
    return {detail: job.ad.integer(name) for detail, name in names.items()}


def run_details(job: Job, run: Run, ended: RunEnded) -> Details:
    ad = job.ad
    details: Details = {
        "RunRemoteUserCpu": ended.usage.user_cpu_s,
        "RunRemoteSysCpu": ended.usage.system_cpu_s,
        "TotalRemoteUserCpu": ad.number("CumulativeRemoteUserCpu"),
        "TotalRemoteSysCpu": ad.number("CumulativeRemoteSysCpu"),
        "SentBytes": ended.output_bytes,
        "ReceivedBytes": run.input_bytes,
        "TotalSentBytes": ad.number("BytesRecvd"),
        "TotalReceivedBytes": ad.number("BytesSent"),
    }
    for name, amount in run.resources.items():
        if amount:
            details[name] = amount
            details[f"Request{name}"] = ad.integer(f"Request{name}")
    if run.resources:
        details["MemoryUsage"], details["DiskUsage"] = ad.integer("MemoryUsage"), ad.integer("DiskUsage")
    return details


def exit_details(ended: RunEnded) -> Details:
    if ended.exit_signal is None:
        return {"TerminatedNormally": True, "ReturnValue": ended.exit_code or 0}
    return {"TerminatedNormally": False, "TerminatedBySignal": ended.exit_signal}

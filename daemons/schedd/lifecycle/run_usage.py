"""What a run used and how it ended, as job attributes and as the details of events."""

from __future__ import annotations

from pybatchd.common.classad import Attribute
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, RunUsage
from pybatchd.daemons.schedd.model.job import Job, Run
from pybatchd.daemons.schedd.model.run_totals import run_seconds, slot_weight, totals_at

Details = dict[str, Attribute]
_NO_USAGE = RunUsage()


def note_usage(job: Job, usage: RunUsage) -> None:
    ad = job.ad
    ad["RemoteUserCpu"], ad["RemoteSysCpu"] = usage.user_cpu_s, usage.system_cpu_s
    ad["ResidentSetSize"] = resident_kib = usage.peak_memory_kib or ad.integer("ResidentSetSize")
    ad["ImageSize"] = max(resident_kib, ad.integer("ImageSize"))
    ad["MemoryUsage"] = -(-resident_kib // 1024)
    if usage.disk_kib:
        ad["DiskUsage"] = usage.disk_kib


def note_end(job: Job, run: Run, ended: RunEnded, now: float) -> None:
    """Add the run to the job's totals."""
    if ended.usage != _NO_USAGE:
        note_usage(job, ended.usage)
        if run.started_at:
            cpu_s = ended.usage.user_cpu_s + ended.usage.system_cpu_s
            job.ad["CpusUsage"] = round(cpu_s / max(ended.at - run.started_at, 0.01), 3)
    job.add_to("BytesRecvd", float(ended.output_bytes))
    # A result may have waited for us, and that time was not the job's.
    ended_at = min(ended.at, now)
    job.ad.update(totals_at(job.ad, run, ended_at))
    if job.ad.get("LastSuspensionTime"):
        job.ad["LastSuspensionTime"] = 0
    job.ad["LastRemoteWallClockTime"] = float(run_seconds(job.ad, ended_at))
    if ended.outcome is RunOutcome.EXITED:
        commit_time(job, run, ended_at)


def commit_time(job: Job, run: Run, until: float) -> None:
    """An exit or a checkpoint has made the run's time so far safe from an eviction."""
    gained_s = max(run_seconds(job.ad, until) - run.committed_s, 0)
    if gained_s:
        run.committed_s += gained_s
        job.add_to("CommittedTime", gained_s)
        job.add_to("CommittedSlotTime", gained_s * slot_weight(run))


def note_exit(job: Job, ended: RunEnded) -> None:
    ad = job.ad
    ad["ExitBySignal"] = ended.exit_signal is not None
    if ended.exit_signal is None:
        ad["ExitCode"] = ad["ExitStatus"] = ended.exit_code or 0
        ad.pop("ExitSignal")
    else:
        ad["ExitSignal"] = ended.exit_signal
        ad.pop("ExitCode")
    job.add_to("NumJobCompletions")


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
        details["CpusUsage"] = ad.number("CpusUsage")
    return details


def exit_details(ended: RunEnded) -> Details:
    if ended.exit_signal is None:
        return {"TerminatedNormally": True, "ReturnValue": ended.exit_code or 0}
    return {"TerminatedNormally": False, "TerminatedBySignal": ended.exit_signal}

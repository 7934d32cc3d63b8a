"""What a run used and how it ended, as job attributes and as the details of events."""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, RunUsage
from pybatchd.daemons.schedd.model.job_ads import add_to
from pybatchd.daemons.schedd.model.run import Bundle, Run
from pybatchd.daemons.schedd.model.run_totals import run_seconds, slot_weight, totals_at

Details = dict[str, Attribute]
_NO_USAGE = RunUsage()


def record_usage(ad: ClassAd, usage: RunUsage) -> None:
    ad["RemoteUserCpu"], ad["RemoteSysCpu"] = usage.user_cpu_s, usage.system_cpu_s
    ad["ResidentSetSize"] = resident_kib = usage.peak_memory_kib or ad.integer("ResidentSetSize")
    ad["ImageSize"] = max(resident_kib, ad.integer("ImageSize"))
    ad["MemoryUsage"] = -(-resident_kib // 1024)
    if usage.disk_kib:
        ad["DiskUsage"] = usage.disk_kib


def cpus_used(usage: RunUsage, wall_s: float) -> float:
    return round((usage.user_cpu_s + usage.system_cpu_s) / max(wall_s, 0.01), 3)


def add_run_to_totals(ad: ClassAd, run: Run, ended: RunEnded, now: float) -> None:
    """Add an ended run's time, CPU and output bytes to its job's totals."""
    if ended.usage != _NO_USAGE:
        record_usage(ad, ended.usage)
        if run.started_at:
            ad["CpusUsage"] = cpus_used(ended.usage, ended.at - run.started_at)
    add_to(ad, "BytesRecvd", float(ended.output_bytes))
    # The report may have waited for us, and that time was not the job's.
    ended_at = min(ended.at, now)
    ad.update(totals_at(ad, run, ended_at))
    if ad.get("LastSuspensionTime"):
        ad["LastSuspensionTime"] = 0
    ad["LastRemoteWallClockTime"] = float(run_seconds(ad, ended_at))
    if ended.outcome is RunOutcome.EXITED:
        commit_time(ad, run, ended_at)


def commit_time(ad: ClassAd, run: Run, until: float) -> None:
    """Add the run's time so far to CommittedTime, after an exit or checkpoint has made its work safe."""
    gained_s = max(run_seconds(ad, until) - run.committed_s, 0)
    if gained_s:
        run.committed_s += gained_s
        add_to(ad, "CommittedTime", gained_s)
        add_to(ad, "CommittedSlotTime", gained_s * slot_weight(run))


def record_exit(ad: ClassAd, ended: RunEnded) -> None:
    ad["ExitBySignal"] = ended.exit_signal is not None
    if ended.exit_signal is None:
        ad["ExitCode"] = ad["ExitStatus"] = ended.exit_code or 0
        ad.pop("ExitSignal")
    else:
        ad["ExitSignal"] = ended.exit_signal
        ad.pop("ExitCode")
    add_to(ad, "NumJobCompletions")


def execute_details(host: str, slot: str, bundle: Bundle) -> Details:
    return {"ExecuteHost": f"<{host}>", "SlotName": slot, **bundle.resources}


def size_details(ad: ClassAd) -> Details:
    """Return the details of an image size event."""
    names = {"Size": "ImageSize", "MemoryUsage": "MemoryUsage", "ResidentSetSize": "ResidentSetSize"}
    return {detail: ad.integer(name) for detail, name in names.items()}


def run_details(ad: ClassAd, run: Run, ended: RunEnded) -> Details:
    """Return the details that the eviction and termination events share."""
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
    for name, amount in run.bundle.resources.items():
        if amount:
            details[name] = amount
            details[f"Request{name}"] = ad.integer(f"Request{name}")
    if run.bundle.resources:
        details["MemoryUsage"], details["DiskUsage"] = ad.integer("MemoryUsage"), ad.integer("DiskUsage")
        details["CpusUsage"] = ad.number("CpusUsage")
    return details


def exit_details(code: int | None, signal: int | None) -> Details:
    if signal is None:
        return {"TerminatedNormally": True, "ReturnValue": code or 0}
    return {"TerminatedNormally": False, "TerminatedBySignal": signal}


def folders_left_behind(folders: str) -> str:
    return (
        f"These folders were left behind in the job's sandbox, which is deleted: {folders}. "
        "List them in transfer_output_files to keep them."
    )

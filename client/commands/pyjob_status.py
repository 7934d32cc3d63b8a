"""Prints a job's state in one word, for workflow tools such as Snakemake."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, awaits_release, final_status, has_succeeded
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.batch_queries import batches_of
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.terminal.cli import Arguments, Command, say
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyjob_status",
    "[options] CLUSTER[.PROC][-LAST]",
    "Print running, success or failed. A cluster is running until all of its jobs have ended.\n"
    "A job that is unknown, or held for a fault with no periodic_release, has failed.",
    "pyjob_status 12.0",
    TARGET_FLAGS,
)

_ATTRIBUTES = [*OUTCOME_ATTRIBUTES, "HoldReasonCode", "PeriodicRelease"]


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    spans = parse_job_spans(arguments.words[0]) if len(arguments.words) == 1 else []
    if not spans:
        raise UserError("name one job, cluster or range.", "For example: pyjob_status 12.0")
    ids = list(map(str, spans))
    with ScheddClient(target_from(arguments)) as client:
        # The first page usually settles it, however large the cluster is.
        is_running = any(map(_may_still_run, client.ads(Selection(ids), _ATTRIBUTES)))
        jobs = {} if is_running else client.find(ids, _ATTRIBUTES)
        # A whole cluster's record also counts reruns, and the jobs that history has dropped.
        records = batches_of(client, (span.cluster for span in spans if span.procs is None), each_alone=True)
    results = {record.result for record in records.values()}
    is_rerunning = any(not each.result and not each.has_held_job for each in records.values())
    if is_running or is_rerunning or any(map(_may_still_run, jobs.values())):
        print("running")
        return 0
    if not (jobs or records):
        say(COMMAND.name, f"{arguments.words[0]} is in neither the queue nor the history.")
    for job_id, ad in jobs.items():
        if final_status(ad) is JobStatus.HELD:
            say(COMMAND.name, f"{job_id} is held: {ad.string('HoldReason')}")
    is_success = results == {"succeeded"} if records else jobs and all(map(has_succeeded, jobs.values()))
    print("success" if is_success else "failed")
    return 0


def _may_still_run(ad: ClassAd) -> bool:
    if final_status(ad) is JobStatus.HELD:
        return awaits_release(ad)
    return final_status(ad) not in (JobStatus.COMPLETED, JobStatus.REMOVED)

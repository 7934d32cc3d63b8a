"""Fetches the outputs of spooled jobs, as condor_transfer_data does."""

from __future__ import annotations

import sys
import time

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES
from pybatchd.common.protocol.messages.queue import EditJobs, Selection
from pybatchd.common.transfer.errors import HoldError
from pybatchd.jobs.schedd_client import id_of, open_schedd
from pybatchd.jobs.selection import ALL_FLAG, CONSTRAINT_FLAG, SELECTORS, narrowed, require_selection
from pybatchd.jobs.spool.fetch_outputs import OutputFetcher
from pybatchd.jobs.spool.progress import TransferProgress
from pybatchd.jobs.spool.signatures import SIGNATURE_ATTRIBUTE, SIGNED_ATTRIBUTES, Signer
from pybatchd.jobs.spool.spool_client import SpoolClient
from pybatchd.rpc.connect import RefusedError
from pybatchd.terminal.cli import Arguments, Command, say
from pybatchd.terminal.progress import Bars
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pytransfer_data",
    f"[options] {SELECTORS}",
    "Fetch the outputs and events of completed or held jobs that were submitted with -spool or -remote. "
    "A completed job then leaves the queue.",
    "pytransfer_data 12\npytransfer_data -name submit1 -all",
    [CONSTRAINT_FLAG, ALL_FLAG, *TARGET_FLAGS],
)

_ATTRIBUTES = [*SIGNED_ATTRIBUTES, SIGNATURE_ATTRIBUTE, *OUTCOME_ATTRIBUTES, "User", "HoldReasonCode"]
_ATTRIBUTES += ["JobUniverse", "NodeAttributes"]


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    selection = require_selection(arguments, arguments.words)
    target = target_from(arguments)
    with open_schedd(target) as queue:
        queue.check_selection(arguments)
        jobs = list(queue.ads(narrowed(selection, "IsSpooled =?= true"), _ATTRIBUTES))
    if not jobs:
        remedy = "Only jobs submitted with -spool or -remote have files to fetch, until they leave the queue."
        raise UserError("no spooled job fits.", remedy)
    ready = list(filter(_has_results, jobs))
    if not ready:
        raise UserError("none of these jobs has finished.", "`pyq` shows how they are doing.")
    print("Fetching data files...")
    with SpoolClient(target) as client, Bars(sys.stderr) as bars:
        progress = TransferProgress(bars, "Fetching outputs", len(ready))
        fetcher = OutputFetcher(client, Signer(target.home), progress)
        is_named = bool(selection.ids or selection.owners)
        outcomes = []
        for job in ready:
            outcomes.append(_fetch(client, fetcher, job, is_named))
            progress.end_job()
    waiting = f"; {len(jobs) - len(ready)} more have not finished" if len(ready) < len(jobs) else ""
    print(f"Fetched the files of {outcomes.count(True)} job(s){waiting}.")
    return 0 if True in outcomes and False not in outcomes else 1


def _has_results(job: ClassAd) -> bool:
    if job.integer("JobStatus") == JobStatus.HELD:
        return job.integer("HoldReasonCode") != HoldCode.SPOOLING_INPUT
    return job.integer("JobStatus") in (JobStatus.COMPLETED, JobStatus.REMOVED)


def _fetch(client: SpoolClient, fetcher: OutputFetcher, job: ClassAd, is_named: bool) -> bool | None:
    """Fetch a job's files, and return whether that worked.

    Return None for a job that was not named, and that belongs to another user or has left the queue.
    """
    job_id = id_of(job)
    try:
        fetcher.fetch(job_id, job)
        if job.integer("JobStatus") != JobStatus.HELD:
            client.ask(EditJobs(Selection([job_id]), ClassAd({"StageOutFinish": int(time.time())})))
    except RefusedError as refusal:
        if not is_named:
            return None
        problem = refusal.problem
    except HoldError as hold:
        problem = hold.reason
    except OSError as error:
        problem = f"{error.filename or 'its log'}: {error.strerror}."
    else:
        return True
    say(COMMAND.name, f"job {job_id}: {problem}")
    return False

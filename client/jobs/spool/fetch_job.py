"""Fetches the outputs of one spooled job that has completed, so that it can leave the queue."""

from __future__ import annotations

import time

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.queue import EditJobs, Selection
from pybatchd.common.transfer.errors import HoldError
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.jobs.spool.fetch_outputs import OutputFetcher
from pybatchd.jobs.spool.progress import TransferProgress
from pybatchd.jobs.spool.signatures import Signer
from pybatchd.jobs.spool.spool_client import SpoolClient
from pybatchd.terminal.progress import Bars


def fetch_job(client: ScheddClient, job_id: str) -> None:
    """Do nothing if the job's files were fetched before."""
    for ad in client.ads(Selection([job_id], constraint="StageOutFinish =?= undefined"), []):
        with SpoolClient(client.target) as spool:
            fetcher = OutputFetcher(spool, Signer(client.target.home), TransferProgress(Bars(None), "", 1))
            try:
                fetcher.fetch(job_id, ad)
            except HoldError as hold:
                raise UserError(f"job {job_id}: {hold.reason}") from None
        client.ask(EditJobs(Selection([job_id]), ClassAd({"StageOutFinish": int(time.time())})))

"""Waits for a job to start in order to enter it, and removes an interactive job when its user leaves."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable

from pybatchd.commands.running.shell import NO_STATUS, run_in_job
from pybatchd.commands.running.signals import Interrupted, Signals
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.common.protocol.messages.streams import StreamUse
from pybatchd.jobs.outages import through_outages
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.jobs.streams import Stream, open_stream
from pybatchd.rpc.connect import RefusedError, Target
from pybatchd.rpc.connection import DeniedError
from pybatchd.terminal.cli import say
from pybatchd.terminal.display import printable

# These submit lines make a job interactive. Its placeholder must not touch the files of the real program.
INTERACTIVE_LINES = {
    "+InteractiveJob": "true",
    "+InputFromClient": "true",
    "input": "",
    "output": "",
    "error": "",
}
_FIRST_WAIT_S, _LATER_WAIT_S = 1.0, 5.0
_END_POLL_S = 1.0
_UNDER_WAY = (JobStatus.IDLE, JobStatus.RUNNING, JobStatus.SUSPENDED)


def wait_for_stream(
    command: str, client: ScheddClient, name: str, job_id: str, is_submitter: bool = False
) -> Stream:
    """Return a stream to the job or node `name` once it runs, and say meanwhile why it does not."""
    last_reason, wait_s = "", _FIRST_WAIT_S

    def attempt() -> Stream | None:
        nonlocal last_reason
        try:
            return open_stream(client.target, name, StreamUse.SHELL, wait_s, is_submitter=is_submitter)
        except RefusedError as refusal:
            ad = _ad_of(client, job_id)
            if ad.integer("JobStatus") == JobStatus.HELD:
                raise UserError(f"job {job_id} is held: {printable(ad.string('HoldReason'))}") from None
            if isinstance(refusal, DeniedError) or ad.integer("JobStatus") not in _UNDER_WAY:
                raise
        why = client.reasons([job_id]).get(job_id)
        if why and why.brief != last_reason and ad.integer("JobStatus") == JobStatus.IDLE:
            last_reason = why.brief
            say(command, f"job {job_id} is waiting: {why.brief}. Ctrl-C gives up.")
        return None

    while not (stream := through_outages(command, client.target, attempt)):
        wait_s = _LATER_WAIT_S
    return stream


def run_interactive_job(
    command: str, target: Target, submit: Callable[[], str], line: str, wants_terminal: bool
) -> int:
    """Submit the job, run the line or a shell in it, remove the job, and return the line's exit status."""
    signals, job_id = Signals(), ""
    with ScheddClient(target) as client:
        try:
            with signals.deferred():
                job_id = submit()
            stream = wait_for_stream(command, client, job_id, job_id, is_submitter=True)
            if not line and stream.opened.slot:
                say(command, f"job {job_id} runs on {stream.opened.slot}. Leave the shell to end it.")
            status = run_in_job(stream, line, wants_terminal)
            _wait_for_outputs(client, job_id)
            return status
        except Interrupted as interruption:
            return interruption.exit_status
        except UserError as error:
            if not job_id:
                raise
            print(f"{command}: {error}", file=sys.stderr)
            return NO_STATUS
        finally:
            if job_id:
                with contextlib.suppress(Interrupted), signals.deferred():
                    remove_job(command, client, job_id)


def remove_job(command: str, client: ScheddClient, job_id: str) -> None:
    """Remove the job unless it has completed, since a spooled job must stay for its outputs."""
    try:
        if _ad_of(client, job_id).integer("JobStatus") in (*_UNDER_WAY, JobStatus.HELD):
            client.ask(ActOnJobs(Action.REMOVE, Selection([job_id]), f"{command} ended"))
            client.ask(AwaitJobs([job_id], _LATER_WAIT_S))
    except UserError as error:
        with contextlib.suppress(OSError):
            say(command, f"{error.problem} Job {job_id} may still be queued. Remove it with: pyrm {job_id}")


def _wait_for_outputs(client: ScheddClient, job_id: str) -> None:
    """Wait until the run has ended, which it does with its last shell, and has delivered its files."""
    while (ad := _ad_of(client, job_id)).integer("JobStatus") == JobStatus.RUNNING:
        client.ask(AwaitJobs([job_id], _END_POLL_S))
    if ad.integer("JobStatus") == JobStatus.HELD:
        raise UserError(f"job {job_id} was held, and is removed: {printable(ad.string('HoldReason'))}")


def _ad_of(client: ScheddClient, job_id: str) -> ClassAd:
    return next(client.ads(Selection([job_id]), ["JobStatus", "HoldReason"]), ClassAd())

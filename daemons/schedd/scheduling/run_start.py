"""Turning a job into a run, on a claimed slot or on our own starter."""

from __future__ import annotations

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import needs_sandbox
from pybatchd.common.job.match_macros import expand_match_macros, matched_values
from pybatchd.common.protocol.messages.runs import StartRun
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.executors import Executors, executor_name, own_starter
from pybatchd.daemons.schedd.lifecycle.policy import JobPolicy
from pybatchd.daemons.schedd.model.job import IDLE, RUNNING, Job, Run
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.scheduling.idle_jobs import Waiting

_START_COUNTERS = ("NumJobMatches", "NumShadowStarts", "JobRunCount")


@attrs.define(eq=False)
class Place:
    """A claimed slot."""

    claim: str
    startd: Peer
    slot: ClassAd
    resources: dict[str, int]
    # What the negotiator counted for it, so only jobs with the same limits may use it.
    limits: dict[str, float]


class Starting:
    def __init__(
        self,
        queue: Queue,
        executors: Executors,
        lifecycle: JobActions,
        policy: JobPolicy,
        waiting: Waiting,
        run_prefix: str,
    ) -> None:
        self._queue = queue
        self._executors = executors
        self._lifecycle = lifecycle
        self._policy = policy
        self._waiting = waiting
        self._run_prefix = run_prefix

    def start(self, job: Job, place: Place | None, after: str = "") -> Run | None:
        """None if the job had to be held or removed instead, or had to be made first.

        A job that is to follow another run stays idle until it is known to have begun.
        """
        queue = self._queue
        queue.subject = job
        # A span is judged before its jobs are made, so that a rule stops all of them at once.
        if job.status is IDLE and (order := self._policy.before_start(job)):
            self._waiting.discard(job)
            self._lifecycle.apply(job, order)
            return None
        if self._waiting.unfold(job):
            return None
        queue.touch(job)
        self._waiting.discard(job)
        try:
            filled_in = _fill_in_macros(job, place)
        except UserError as error:
            self._lifecycle.hold(job, f"{error.problem} {error.remedy}", HoldCode.FAILED_TO_CREATE_PROCESS)
            return None
        if filled_in and place:
            job.ad.update(matched_values(job.ad, place.slot))
        slot_name, resources = (place.slot.string("Name"), place.resources) if place else ("", {})
        if after:
            # A run's name is never used twice.
            job.version += 1
        else:
            note_start(job, slot_name, resources, queue.now.wall)
        stated_lease_s = job.ad.number("JobLeaseDuration")
        job_id = str(job.id)
        name = f"{self._run_prefix}#{job_id}#{job.version}"
        run = Run(
            name=name,
            executor=executor_name(place.startd) if place else own_starter(queue.worker_of("starter", job)),
            ticket=queue.ticket_for(name),
            lease_s=stated_lease_s if 0 < stated_lease_s < 2**31 else queue.settings.default_lease_s,
            resources=resources,
            limits=place.limits if place else {},
            filled_in=ClassAd(filled_in) if filled_in else None,
            waits_on=slot_name if after else "",
        )
        self._executors.attach(job, run)
        ad = job.ad_as_run()
        if after:
            ad["JobStatus"] = RUNNING.value
            _show_start(ad, slot_name, resources, int(queue.now.wall))
        transfer = place is not None and (job.is_spooled or _needs_transfer(job.ad, place.slot))
        start = StartRun(name, job_id, ad, run.lease_s, transfer, user=job.user, ticket=run.ticket)
        if place:
            start.claim, start.after = place.claim, after
        else:
            start.lease_from = queue.now.steady
        self._executors.tell(run, start)
        return run


def _fill_in_macros(job: Job, place: Place | None) -> dict[str, Attribute]:
    if place:
        return expand_match_macros(job.ad, place.slot)
    # The words of a DAG's manager and scripts are literal.
    is_literal = "CleansUpOnRemoval" in job.ad or "DAGScript" in job.ad
    return {} if is_literal else expand_match_macros(job.ad, ClassAd())


def note_turn(job: Job, run: Run, now: float) -> None:
    """The run no longer waits behind another. If it is being stopped, the job's status says why."""
    if run.waits_on:
        status_stays = run.stop is not None
        note_start(job, run.waits_on, run.resources, now, status_stays)
        run.waits_on = ""


def note_start(
    job: Job, slot: str, resources: dict[str, int], now: float, status_stays: bool = False
) -> None:
    if job.status is IDLE and not status_stays:
        job.change_status(RUNNING, now)
    _show_start(job.ad, slot, resources, int(now))


def _show_start(ad: ClassAd, slot: str, resources: dict[str, int], now: int) -> None:
    for counter in _START_COUNTERS if slot else ("JobRunCount",):
        ad[counter] = min(ad.integer(counter), 2**62) + 1
    if previous := ad.get("JobCurrentStartDate"):
        ad["JobLastStartDate"] = previous
    else:
        ad["JobStartDate"] = now
    ad["JobCurrentStartDate"] = ad["ShadowBday"] = now
    if slot:
        ad["RemoteHost"], ad["LastMatchTime"] = slot, now
        for name, amount in resources.items():
            ad[f"{name}Provisioned"] = amount


def _needs_transfer(job: ClassAd, slot: ClassAd) -> bool:
    choice = job.string("ShouldTransferFiles", "NO").upper()
    if choice != "IF_NEEDED":
        return choice == "YES"
    if needs_sandbox(job):
        return True
    return job.string("FileSystemDomain").lower() != slot.string("FileSystemDomain").lower()

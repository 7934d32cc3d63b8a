"""Service jobs, which serve other jobs until they are removed. pyoverflow's allocator is one.

Commands know a service only by the attributes of its job:

- `OnRemoveWarning` and `OnRemoveRemedy`, `OnHoldWarning` and `OnHoldRemedy` are shown when pyrm or pyhold
  reaches the service without naming it.
- A provisioner is a service that adds machines to the pool. `ProvisionRequirements` says for which jobs, as
  TARGET, and `ProvisionedSlot` has the ad of the slot that it would add, if that is known. The users of such
  jobs are shown `ProvisionNote`. Other users are shown `ProvisionRefusal`, an expression that may be empty.
"""

from __future__ import annotations

import contextlib
import time

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, evaluate, holds, matches
from pybatchd.common.classad.formats import parse_long
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.resources import fits, requested
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import ScheddClient, id_of
from pybatchd.rpc.connect import Target

_IS_ACTIVE_PROVISIONER = (
    "isString(ProvisionNote)"
    f" && (JobStatus == {JobStatus.IDLE.value} || JobStatus == {JobStatus.RUNNING.value})"
)


def provisioner_notes(target: Target, job_ids: list[str]) -> dict[str, str]:
    """For jobs that fit no machine, return by id what a provisioner will do for each, or why it cannot."""
    promises: dict[str, str] = {}
    refusals: dict[str, str] = {}
    with contextlib.suppress(UserError), ScheddClient(target) as client:
        provisioners = _provisioners(target) if job_ids else []
        jobs = list(client.ads(Selection(job_ids), [])) if provisioners else []
        for provisioner in provisioners:
            slots = parse_long(provisioner.string("ProvisionedSlot"), "ProvisionedSlot")
            for job in jobs:
                is_wanted = holds(provisioner.get("ProvisionRequirements"), provisioner, job)
                if is_wanted and all(_can_run(job, slot) for slot in slots):
                    promises.setdefault(id_of(job), _note(provisioner, "ProvisionNote", job))
                elif refusal := _note(provisioner, "ProvisionRefusal", job):
                    refusals[id_of(job)] = refusal
    return refusals | promises


def _provisioners(target: Target) -> list[ClassAd]:
    """Return the provisioners' jobs. They run on the central host of a pool that is open to other hosts."""
    if (membership := read_membership(target.home)) is None:
        return []
    with ScheddClient(Target(target.home, membership.central_name)) as central:
        return list(central.ads(Selection(constraint=_IS_ACTIVE_PROVISIONER), []))


def _can_run(job: ClassAd, slot: ClassAd) -> bool:
    request = requested(job, slot, time.time())
    return request is not None and fits(request, slot) and matches(job, slot)


def _note(provisioner: ClassAd, attribute: str, job: ClassAd) -> str:
    """Return the provisioner's text about the job.

    Any user can write one, so a stranger's names its author.
    """
    text, owner = evaluate(provisioner.get(attribute) or "", provisioner, job), provisioner.string("Owner")
    if not (text and isinstance(text, str)):
        return ""
    return text if owner == job.string("Owner") else f"Job {id_of(provisioner)} of {owner} says: {text}"

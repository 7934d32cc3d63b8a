"""Jobs that are queued but not materialized yet. A range of them is one object, with a factory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd, referenced_closure
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.daemons.schedd.model.job import Job, JobBase
from pybatchd.daemons.schedd.settings import SubmitRequirement

if TYPE_CHECKING:
    from pybatchd.common.submit.materialize import Materializer

# Work is counted in macro references. Making a job costs this much on top of its own references.
COST_OF_A_JOB = 20
_IDS = frozenset(("procid", "globaljobid"))


class JobFactory:
    """Makes the ads of a cluster's jobs from the template that the submit sent."""

    def __init__(
        self, template: Template, cluster_ad: ClassAd, schedd: str, rules: list[SubmitRequirement]
    ) -> None:
        self.template = template
        # The submit requirements as they stood when the cluster was accepted.
        self.rules = rules
        self.schedd = schedd
        self.ad = ClassAd(template.shared.own(), cluster_ad)
        self.varying = _IDS.union(template.varying)
        self.last_cost = COST_OF_A_JOB
        self._cluster = cluster_ad.integer("ClusterId")
        self._filler: Materializer | None = None

    def ids_of(self, proc: int) -> dict[str, Attribute]:
        return ids_of(JobId(self._cluster, proc), self.schedd, self.ad.integer("QDate"))

    def make(self, proc: int, since_submit: dict[str, Attribute]) -> tuple[ClassAd, str]:
        """Return the job's ad, and what is wrong with the job. A faulty job matches no machine."""
        changes, fault = self._changes(proc)
        ad = ClassAd(self.ad.stored | changes | since_submit | self.ids_of(proc), self.ad.parent)
        if fault:
            ad["Requirements"] = False
        return ad, fault

    def _changes(self, proc: int) -> tuple[dict[str, Attribute], str]:
        if self.template.macros and not self.template.varying:
            return {}, ""
        # This import is deferred because most schedds never need the submit language.
        from pybatchd.common.submit.materialize import Materializer

        self._filler = self._filler or Materializer(self.template, self._cluster)
        try:
            return self._filler.changes(proc), ""
        except UserError as error:
            return {}, f"{error.where}: {error.problem}" if error.where else error.problem
        except (ArithmeticError, LookupError, ValueError) as error:
            return {}, f"Its template is damaged ({error!r})."
        finally:
            self.last_cost = COST_OF_A_JOB + self._filler.last_cost


@attrs.define
class PendingEvent:
    """A stored user log event of every job of a range. It is logged for the procs below `next_proc`."""

    number: int
    details: ClassAd
    when: float
    next_proc: int


@attrs.define(eq=False, kw_only=True, on_setattr=attrs.setters.NO_OP)
class JobRange(JobBase):
    """The jobs from its id up to proc `stop`, to which all the same things have happened.

    It is held, edited and removed as one job would be, but it never runs. Its own attributes are those that
    have changed since the submit. It shrinks only from the front.
    """

    run: ClassVar[None] = None
    stop: int
    factory: JobFactory
    # The oldest event comes first.
    pending_events: list[PendingEvent] = attrs.Factory(list)
    # Its jobs are being moved to history, a slice at a time.
    is_leaving: bool = False
    # No machine and no policy can tell its jobs apart. It is False until that is known.
    is_uniform: bool = False
    # It has max_materialize or max_idle.
    is_throttled: bool = False

    @property
    def size(self) -> int:
        return self.stop - self.id.proc

    @property
    def procs(self) -> range:
        return range(self.id.proc, self.stop)

    def differs_in(self, names: Iterable[str]) -> set[str]:
        """Return those of these attributes, and of the ones that they read, that vary among its jobs."""
        varying = referenced_closure(self.ad, {name.lower() for name in names}) & self.factory.varying
        return varying - {name.lower() for name in self.ad.stored}

    def needs_materializing_for(self, names: Iterable[str]) -> bool:
        """Whether an `outline` is not enough to evaluate these attributes."""
        return not self.differs_in(names) <= _IDS

    def outline(self, proc: int) -> ClassAd:
        """Return a cheap ad for one job. Of the attributes that vary, only its ids are right."""
        return ClassAd(self.factory.ids_of(proc), self.ad)

    def make(self, proc: int) -> tuple[Job, str]:
        """Return one of its jobs, and what is wrong with that job. This changes nothing in the queue."""
        ad, fault = self.factory.make(proc, self.ad.stored)
        return Job(JobId(self.id.cluster, proc), self.cluster, ad, self.status, self.version), fault

    def front(self, stop: int) -> JobRange:
        """Return a copy of the part of it before proc `stop`."""
        events = [attrs.evolve(event) for event in self.pending_events if event.next_proc < stop]
        return attrs.evolve(self, stop=stop, ad=self.ad.copy(), pending_events=events, count_key=None)


QueueEntry = Job | JobRange


def ids_of(job: JobId, schedd: str, queued_at: int) -> dict[str, Attribute]:
    return {"ProcId": job.proc, "GlobalJobId": f"{schedd}#{job}#{queued_at}"}

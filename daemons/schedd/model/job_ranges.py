"""Jobs that are queued but not made yet. A range of them is one object, and a factory makes each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd, referenced_closure
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.settings import SubmitRequirement

if TYPE_CHECKING:
    from pybatchd.common.submit.materialize import Materializer

# Work is counted in macro references. Making a job costs this much besides its own.
COST_OF_A_JOB = 20
_IDS = frozenset(("procid", "globaljobid"))


class JobFactory:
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
        """The job's ad, and what is wrong with the job. A faulty one matches nothing."""
        changes, fault = self._changes(proc)
        ad = ClassAd(self.ad.stored | changes | since_submit | self.ids_of(proc), self.ad.parent)
        if fault:
            ad["Requirements"] = False
        return ad, fault

    def _changes(self, proc: int) -> tuple[dict[str, Attribute], str]:
        if self.template.macros and not self.template.varying:
            return {}, ""
        # Most schedds never need the submit language.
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
    """An event of every job of a span, which is in the log for those below `next_proc`. It is stored."""

    number: int
    details: ClassAd
    when: float
    next_proc: int


@attrs.define(eq=False, kw_only=True)
class JobRange(Job):
    """The jobs from its id up to proc `stop`, to which all the same things have happened.

    It is held, edited, judged and removed as one job would be, but never runs. Its own attributes are what
    has changed since the submit. It shrinks from the front only.
    """

    stop: int
    factory: JobFactory
    # Oldest first.
    owed: list[PendingEvent] = attrs.Factory(list)
    # Its jobs go to history, a slice at a time.
    is_leaving: bool = False
    # No machine and no policy can tell its jobs apart. False until that is known.
    is_alike: bool = False

    @property
    def size(self) -> int:
        return self.stop - self.id.proc

    def differs_in(self, names: Iterable[str]) -> set[str]:
        """Which of these attributes, and of those that they read, are not the same for all of its jobs."""
        varying = referenced_closure(self.ad, {name.lower() for name in names}) & self.factory.varying
        return varying - {name.lower() for name in self.ad.stored}

    def needs_making_for(self, names: Iterable[str]) -> bool:
        return not self.differs_in(names) <= _IDS

    def outline(self, proc: int) -> ClassAd:
        """A job's ad, good for all attributes but those that need making."""
        return ClassAd(self.factory.ids_of(proc), self.ad)

    def make(self, proc: int) -> tuple[Job, str]:
        """One of its jobs, and what is wrong with it. This changes nothing."""
        ad, fault = self.factory.make(proc, self.ad.stored)
        return Job(JobId(self.id.cluster, proc), self.cluster, ad, self.status, self.version), fault

    def start_at(self, proc: int) -> None:
        self.id = JobId(self.id.cluster, proc)

    def front(self, stop: int) -> JobRange:
        owed = [attrs.evolve(event) for event in self.owed if event.next_proc < stop]
        return attrs.evolve(self, stop=stop, ad=self.ad.copy(), owed=owed, tally=None)


def ids_of(job: JobId, schedd: str, queued_at: int) -> dict[str, Attribute]:
    return {"ProcId": job.proc, "GlobalJobId": f"{schedd}#{job}#{queued_at}"}

"""Making the ad of a job that is not materialized yet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.daemons.schedd.settings import SubmitRequirement

if TYPE_CHECKING:
    from pybatchd.common.submit.materialize import Materializer

# Work is counted in macro references. Making a job costs this much on top of its own references.
COST_OF_A_JOB = 20
ID_ATTRIBUTES = frozenset(("procid", "globaljobid"))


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
        self.varying = ID_ATTRIBUTES.union(template.varying)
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


def ids_of(job: JobId, schedd: str, queued_at: int) -> dict[str, Attribute]:
    return {"ProcId": job.proc, "GlobalJobId": f"{schedd}#{job}#{queued_at}"}

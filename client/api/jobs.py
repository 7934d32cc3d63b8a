"""The API's descriptions of jobs, and the ways in which a caller can name jobs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

from pybatchd.api.notebook import Progress
from pybatchd.api.values import Raw, plain
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, unparse
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, final_status, has_succeeded, is_counted
from pybatchd.common.job.row_values import row_values_of
from pybatchd.jobs.schedd_client import id_of
from pybatchd.rpc.connect import Target

Status = Literal["idle", "running", "suspended", "held", "completed", "removed"]
Plain = bool | int | float | str

_EVERY_ATTRIBUTE = "*"
_REASON_OF = {JobStatus.HELD: "HoldReason", JobStatus.REMOVED: "RemoveReason"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A job as it was when the schedd answered."""

    id: str
    status: Status
    # Whether the job completed with 0, or with its success_exit_code.
    succeeded: bool
    # A completed job has one of these.
    exit_code: int | None
    signal: int | None
    # Why it is held or was removed.
    reason: str
    # Whether it manages or serves other jobs, as a DAG's manager does. Totals leave these out.
    is_manager: bool
    attributes: Mapping[str, Plain]
    # Its item's values, by name.
    row: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """The jobs of one submit: how many there are in each cluster."""

    clusters: Mapping[int, int]
    _target: Target | None = field(default=None, repr=False, compare=False)

    @property
    def ids(self) -> list[str]:
        return [f"{cluster}.{proc}" for cluster, size in self.clusters.items() for proc in range(size)]

    def _ipython_display_(self) -> None:
        if not (self._target and Progress(self._target, self.clusters).show()):
            print(repr(self))


_Named = Submission | Job | str | int
Jobs = _Named | Iterable[_Named]


def sizes_of(jobs: Jobs) -> dict[str, int | None]:
    """Map each cluster, range or job that `jobs` names to its number of jobs, or to None if unknown."""
    sizes: dict[str, int | None] = {}
    # Bytes and floats are refused below: b"12" would name clusters 49 and 50, and 12.10 would name 12.1.
    jobs = plain(jobs)
    is_many = isinstance(jobs, Iterable) and not isinstance(jobs, str | bytes)
    for each in map(plain, cast(Iterable[object], jobs)) if is_many else [jobs]:
        if isinstance(each, Submission):
            sizes.update((str(cluster), size) for cluster, size in each.clusters.items())
        elif isinstance(each, Job):
            sizes[each.id] = 1
        elif isinstance(each, str | int) and (spans := parse_job_spans(str(each))):
            sizes.update((str(span), 1 if span.is_one_job else None) for span in spans)
        else:
            raise UserError(f"{each!r:.80} is not a job id.", 'Give a cluster, as in 12, or a job: "12.3".')
    return sizes


def attribute_names(attributes: Iterable[str]) -> list[str]:
    return [attributes] if isinstance(attributes, str) else list(attributes)


def projection_for(attributes: Sequence[str]) -> list[str]:
    return [] if _EVERY_ATTRIBUTE in attributes else [*OUTCOME_ATTRIBUTES, "RowValues", *attributes]


def job_from(ad: ClassAd, attributes: Sequence[str] = ()) -> Job:
    status, by_signal = final_status(ad), ad.boolean("ExitBySignal")
    has_completed = status is JobStatus.COMPLETED
    names = ad if _EVERY_ATTRIBUTE in attributes else attributes
    return Job(
        id=id_of(ad),
        status=cast(Status, status.name.lower()),
        succeeded=has_succeeded(ad),
        exit_code=ad.integer("ExitCode") if has_completed and not by_signal else None,
        signal=ad.integer("ExitSignal") if has_completed and by_signal else None,
        reason=ad.string(_REASON_OF[status]) if status in _REASON_OF else "",
        is_manager=not is_counted(ad),
        attributes=plain_values(ad, names),
        row=row_values_of(ad) if "RowValues" in ad else {},
    )


def plain_values(ad: ClassAd, names: Iterable[str]) -> dict[str, Plain]:
    """Evaluate the named attributes. One whose value is not a plain Python value is given as text."""
    evaluated = ((name, ad.evaluate(name)) for name in names if name in ad)
    return {name: value if isinstance(value, Plain) else Raw(unparse(ad[name])) for name, value in evaluated}

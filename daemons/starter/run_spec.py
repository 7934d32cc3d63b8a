"""One run of a bundle, with all that is needed to start its job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar, TypeVarTuple

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.messages.runs import BundledRun, StartBundle

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class _Memo(Generic[_Result]):
    """What was computed for the first job of a kind, and whether the other jobs need their own."""

    def __init__(self, result: _Result) -> None:
        self.result = result
        self.varies: bool | None = None


class RunSpec(NamedTuple):
    """A run's name and its job's whole ad, with its bundle's fields. StartBundle explains those."""

    run: str
    job_id: str
    job: ClassAd
    bundle: str
    transfer: bool
    claim: str
    slot: ClassAd | None
    user: str
    ticket: str
    schedd_address: str
    machine_ad: str
    # What has been worked out for the claim's runs of this kind whose own attributes have the same names.
    cache: dict[object, Any]

    def shared(
        self,
        key: object,
        attributes: tuple[str, ...],
        compute: Callable[[*_Arguments], _Result],
        *arguments: *_Arguments,
    ) -> _Result:
        """Return `compute(*arguments)`, which reads only these attributes of the job and what `key` holds.

        It is computed once for the kind, unless a job has one of them of its own, or one is an expression.
        """
        memo: _Memo[_Result] | None = self.cache.get(key)
        if memo is None:
            self.cache[key] = memo = _Memo(compute(*arguments))
            return memo.result
        # A job that is alone in its bundle never pays for this check.
        if memo.varies is None:
            own, job = ClassAd(self.job.stored), self.job
            memo.varies = any(
                own.find(name.lower()) is not None or type(job.get(name)) is Expr for name in attributes
            )
        return compute(*arguments) if memo.varies else memo.result


def make_spec(start: StartBundle, run: BundledRun, cache: dict[object, Any]) -> RunSpec:
    return RunSpec(
        run.run,
        run.job_id,
        start.ad_of(run),
        start.bundle,
        start.transfer,
        start.claim,
        start.slot,
        start.user,
        start.ticket,
        start.schedd_address,
        start.machine_ad,
        cache,
    )

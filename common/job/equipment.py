"""The clauses of Requirements that ask for a container runtime, or for GPUs of a certain kind."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.images import image_kind

# The attributes that the clauses depend on, in lower case.
SOURCES = ("requiregpus", "containerimage", "dockerimage", "wantdocker")
_ENOUGH_GPUS = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"


def clauses(ad: ClassAd) -> Iterator[str]:
    request = ad.get("RequestGPUs")
    if request and "RequireGPUs" in ad:
        yield f"(RequestGPUs =?= 0 || {_ENOUGH_GPUS})" if isinstance(request, Expr) else f"({_ENOUGH_GPUS})"
    if kind := image_kind(ad):
        yield f"(TARGET.{kind.value})"

"""Jobs as condor_submit shows them before they are queued."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.formats import format_attribute, format_long
from pybatchd.common.submit import Cluster


def as_sent(cluster: Cluster) -> Iterator[str]:
    """Yield the attributes that are sent for each job. The first job's include the cluster's."""
    shared = {"ClusterId": cluster.id} | cluster.ad.flat()
    status = shared.pop("JobStatus", 1)
    for proc, differences in enumerate(cluster.procs):
        own = {"ProcId": proc, "JobStatus": status} | differences
        lines = (own if proc else shared | own).items()
        yield "".join(f"{name}={format_attribute(attribute)}\n" for name, attribute in lines)


def in_full(cluster: Cluster) -> Iterator[str]:
    """Yield all the attributes of each job."""
    for job in cluster.jobs():
        yield format_long(ClassAd(job.flat()))

"""What a submit of a parallel job must pass besides the checks of any job."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import is_parallel, node_differences
from pybatchd.common.protocol.messages.queue import NewCluster
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.requests.authorization import PROTECTED


def check_nodes(new: NewCluster) -> None:
    """Refuse a malformed list of nodes, and one in which a node would have another owner or spool."""
    if len(new.procs) > 1 or new.templates:
        raise UserError(
            "a parallel job must be alone in its cluster.", "Write `universe = parallel` as it is."
        )
    nodes = node_differences(new.ad)
    if type(count := new.ad.get("MaxHosts")) is not int or count != len(nodes):
        raise UserError(f"MaxHosts is not {len(nodes)}, the number of the job's nodes.", "Use machine_count.")
    if barred := PROTECTED.intersection(name.lower() for node in nodes for name in node):
        raise UserError(f"{min(barred)} cannot differ between the nodes of a parallel job.")


def ads_to_admit(cluster: Cluster) -> Iterator[ClassAd]:
    """Yield the ads that the site's rules must pass: those of the new jobs, and of a parallel job's nodes."""
    yield from (job.ad for job in cluster.jobs.values())
    if is_parallel(cluster.ad):
        yield from map(cluster.jobs[0].node_ad, range(1, cluster.ad.integer("MaxHosts")))

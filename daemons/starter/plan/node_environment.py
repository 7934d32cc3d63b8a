"""The variables by which the nodes of a parallel job find each other."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import is_parallel


def node_variables(job: ClassAd) -> dict[str, str]:
    """Return the variables that the job cannot override, since `getenv` may have copied another job's."""
    if not is_parallel(job):
        return {}
    node, count = str(job.integer("Node")), str(job.integer("MaxHosts"))
    return {
        "_CONDOR_PROCNO": node,
        "_CONDOR_NPROCS": count,
        "RANK": node,
        "WORLD_SIZE": count,
        "MASTER_ADDR": job.string("MasterAddr"),
        "MASTER_PORT": str(job.integer("MasterPort")),
    }


def node_defaults(job: ClassAd) -> dict[str, str]:
    """Return the variables that the job may override or omit."""
    if not is_parallel(job):
        return {}
    # A node sees only its own GPUs, so its first is always number 0.
    variables = {"LOCAL_RANK": "0"}
    # Gloo would use the address of the host's name, which on Debian is a loopback address.
    if interface := job.string("NodeInterface"):
        variables["GLOO_SOCKET_IFNAME"] = interface
    return variables

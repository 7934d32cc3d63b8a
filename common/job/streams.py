"""How a stream and `mpirun` name a job's nodes, and the ticket with which a job reaches its own."""

from __future__ import annotations

import re

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import JobId

_NODE_NAME = re.compile(r"pybatchd-node(\d{1,9})|127\.77\.(\d{1,3})\.(\d{1,3})", re.ASCII)
_TARGET = re.compile(r"(\d{1,18})(?:\.(\d{1,18})(?:\.(\d{1,18}))?)?", re.ASCII)


def parse_stream_target(text: str) -> tuple[JobId, int]:
    """Return the job and the node that `cluster[.proc[.node]]` names. A part that is left out is 0."""
    found = _TARGET.fullmatch(text)
    if found is None:
        raise UserError(
            f"{text[:80]!r} is not a job's id.", "Write 12.0, or 12.0.3 for a parallel job's node."
        )
    cluster, proc, node = map(int, found.groups("0"))
    return JobId(cluster, proc), node


def node_host_name(node: int) -> str:
    """Return the made-up name by which `mpirun` knows a node."""
    return f"pybatchd-node{node}"


def node_host_address(node: int) -> str:
    """Return a made-up address, for an `mpirun` that would ask a name server. Nothing connects to it."""
    return "127.77.{}.{}".format(*divmod(node, 256))


def parse_node_host(host: str) -> int:
    """Return the node that has this made-up name or address."""
    found = _NODE_NAME.fullmatch(host)
    if found is None:
        names = f"{node_host_name(0)}, {node_host_name(1)}"
        raise UserError(f"{host[:80]!r} is not a node of this job.", f"They are {names} and so on.")
    return int(found[1]) if found[1] else 256 * int(found[2]) + int(found[3])


def launcher_ticket(bundle_ticket: str) -> str:
    """Derive the ticket for node 0's launcher. The job can read it, so it must open no files."""
    import hashlib

    return hashlib.sha256(f"launcher {bundle_ticket}".encode()).hexdigest()

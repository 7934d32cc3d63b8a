"""How a stream names its job, and the ticket with which a parallel job reaches its own nodes."""

from __future__ import annotations

import re

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import JobId

# In the host files for `mpirun`, a node's name is this and its number.
NODE_HOST_PREFIX = "pybatchd-node"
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


def launcher_ticket(bundle_ticket: str) -> str:
    """Derive the ticket for node 0's launcher. The job can read it, so it must open no files."""
    import hashlib

    return hashlib.sha256(f"launcher {bundle_ticket}".encode()).hexdigest()

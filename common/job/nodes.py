"""The nodes of a parallel job.

A parallel job is one job, whose ad is that of node 0 and whose MaxHosts counts its nodes. NodeAttributes says
how each node differs from node 0. It is JSON text, because a ClassAd list of that size is slow to parse.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd, Expr
from pybatchd.common.classad.ad import HIDDEN
from pybatchd.common.job.codes import Universe

MAX_NODES = 1024
NODE_ATTRIBUTES = "NodeAttributes"


def is_parallel(ad: ClassAd) -> bool:
    """Whether this is the ad of a parallel job, or of one of its nodes."""
    return ad.get("JobUniverse") == Universe.PARALLEL


def node_number(ad: ClassAd) -> int:
    """Return which node the ad describes. Any other job counts as a node 0."""
    return ad.integer("Node") if is_parallel(ad) else 0


def starts_on_first_only(ad: ClassAd) -> bool:
    return is_parallel(ad) and ad.string("ParallelStart").lower() == "first"


def has_own_program(ad: ClassAd) -> bool:
    """Whether the executable runs on this node. If not, the node only holds its slot for node 0's ranks."""
    return not (node_number(ad) and starts_on_first_only(ad))


def split_node(text: str) -> tuple[str, int]:
    """Split `12.0.3` into the job's id and the node's number. An id without a node names node 0."""
    job_id, _, node = text.rpartition(".")
    is_node = "." in job_id and node.isascii() and node.isdigit() and len(node) < 10
    return (job_id, int(node)) if is_node else (text, 0)


def node_id(job_id: str, node: int) -> str:
    return f"{job_id}.{node}" if node else job_id


def format_differences(nodes: Iterable[Mapping[str, Attribute]]) -> str:
    """Return the value of NodeAttributes. An expression is written as a list that holds its text."""
    return json.dumps(
        [{name: [v.text] if isinstance(v, Expr) else v for name, v in each.items()} for each in nodes],
        separators=(",", ":"),
    )


def node_differences(job: ClassAd) -> list[dict[str, Attribute]]:
    """Return how each node differs from the job's ad. Raise UserError if NodeAttributes is malformed."""
    return _parse(job.string(NODE_ATTRIBUTES)) if is_parallel(job) else [{}]


def node_ads(job: ClassAd) -> list[ClassAd]:
    """Return the ad of each node. Any other job is its own only node."""
    if not is_parallel(job):
        return [job]
    return [
        ClassAd({**each, "Node": number, NODE_ATTRIBUTES: HIDDEN}, job)
        for number, each in enumerate(node_differences(job))
    ]


@lru_cache(maxsize=64)
def _parse(text: str) -> list[dict[str, Attribute]]:
    try:
        nodes = [{name: _attribute(value) for name, value in each.items()} for each in json.loads(text)]
    except (ValueError, TypeError, AttributeError, RecursionError):
        nodes = []
    if not 0 < len(nodes) <= MAX_NODES:
        raise UserError(
            f"a parallel job needs {NODE_ATTRIBUTES} that list from 1 to {MAX_NODES} nodes.",
            "Submit it from a submit description with machine_count.",
        )
    return nodes


def _attribute(value: object) -> Attribute:
    match value:
        case [str(text)]:
            return Expr(text)
        case str() | float():
            return value
        case int() if -(2**63) <= value < 2**63:
            return value
    raise ValueError(value)

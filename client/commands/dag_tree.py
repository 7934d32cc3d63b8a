"""A DAG's jobs as a family: finding them from their manager, and ordering them as a tree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pybatchd.commands.job_batches import CENSUS_NAMES, is_dag_manager
from pybatchd.commands.job_query import JobReader
from pybatchd.commands.job_selection import JobSelection
from pybatchd.commands.job_tables import owner_of
from pybatchd.common.classad import ClassAd

TREE_NAMES = ["DAGManJobId", "DAGNodeName", "DAGScript"]


def with_descendants(reader: JobReader, selection: JobSelection, *, with_scripts: bool) -> JobSelection:
    """Naming a manager by its id also names all that it has submitted, through sub-DAGs."""
    named = reader.jobs(JobSelection(selection.ids), CENSUS_NAMES, summary=True) if selection.ids else ()
    managers = {ad.integer("ClusterId") for ad in named if is_dag_manager(ad)}
    if not managers:
        return selection
    descendants = []
    # In order of id, so a sub-DAG's manager comes before its jobs.
    for ad in reader.jobs(
        JobSelection(), [*CENSUS_NAMES, "DAGManJobId"], with_scripts=with_scripts, summary=True
    ):
        if ad.integer("DAGManJobId") in managers:
            descendants.append(str(ad.integer("ClusterId")))
            if is_dag_manager(ad):
                managers.add(ad.integer("ClusterId"))
    return selection._replace(ids=list(dict.fromkeys([*selection.ids, *descendants])))


def as_tree(ads: Iterable[ClassAd]) -> Iterator[tuple[ClassAd, str]]:
    """Each job after its manager, with what its OWNER/NODENAME column shows."""
    children: dict[int | None, list[ClassAd]] = {None: []}
    for ad in ads:
        children.get(ad.integer("DAGManJobId"), children[None]).append(ad)
        children.setdefault(ad.integer("ClusterId"), [])
    pending = [(ad, 0) for ad in reversed(children.pop(None))]
    while pending:
        ad, depth = pending.pop()
        yield ad, _label(ad, depth)
        pending += ((child, depth + 1) for child in reversed(children.pop(ad.integer("ClusterId"), [])))


def _label(ad: ClassAd, depth: int) -> str:
    node, script = ad.string("DAGNodeName"), ad.string("DAGScript")
    if not node:
        return owner_of(ad)
    return f"{' ' * max(depth, 1)}|-{node}{f':{script}' if script else ''}"

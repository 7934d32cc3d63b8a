"""Turns queue statements into clusters.

Every rule runs for a statement's first job. Only those that read a per-job macro run again for the others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pybatchd.common.classad import Attribute, ClassAd, Expr
from pybatchd.common.submit.context import Attributes, Cluster
from pybatchd.common.submit.draft import Draft, Statement, Submission
from pybatchd.common.submit.rules import Rule, requirements, rules_for

# Hides an attribute that the cluster has and the job lacks.
_UNSET = Expr("undefined")


class _VaryingRule(NamedTuple):
    rule: Rule
    first: Attributes
    # The lower-case names that later rules set, and so win.
    overridden: set[str]


def expand(
    statements: list[Statement], submission: Submission, next_cluster_id: Callable[[], int]
) -> list[Cluster]:
    clusters: list[Cluster] = []
    program = None
    first_job: dict[str, str] = {}
    for statement in statements:
        if not statement.queue.jobs:
            continue
        # As in HTCondor, only a changed line starts a new cluster, not a changed macro inside it.
        line = statement.macros.get("executable") or statement.macros.get("cmd")
        if not clusters or (line and line.text) != program:
            clusters.append(Cluster(next_cluster_id(), ClassAd(), []))
            program, first_job = line and line.text, {}
        _add_jobs(clusters[-1], statement, Draft(statement, submission, first_job))
    return clusters


def _add_jobs(cluster: Cluster, statement: Statement, draft: Draft) -> None:
    places = _places(statement, len(cluster.procs))
    draft.move_to(cluster.id, *next(places))
    stated, varying = _first_job(draft)
    stated["ClusterId"] = cluster.id
    first = stated.copy()
    first["Requirements"] = requirements.complete(stated, draft)
    if not cluster.procs:
        cluster.ad.update(first)
        draft.first_job.update(draft.texts())
    shared = _differences(first, cluster.ad) if cluster.procs else {}
    cluster.procs.append(shared)
    if not varying:
        cluster.procs.extend([shared.copy() for _ in range(statement.queue.jobs - 1)])
        return
    for place in places:
        draft.move_to(cluster.id, *place)
        changes = _changes(draft, varying)
        if requirements.depend_on(changes):
            completed = requirements.complete(ClassAd(changes, stated), draft)
            changes.pop("Requirements", None)
            if not _same(completed, first["Requirements"]):
                changes["Requirements"] = completed
        cluster.procs.append(shared | changes)


def _places(statement: Statement, proc: int) -> Iterator[tuple[int, int, int]]:
    for row in statement.queue.chosen:
        for step in range(statement.queue.repeats):
            yield proc, row, step
            proc += 1


def _first_job(draft: Draft) -> tuple[ClassAd, list[_VaryingRule]]:
    attributes: Attributes = {}
    varying: list[_VaryingRule] = []
    for rule in rules_for(draft):
        draft.varies = False
        made = rule(draft)
        attributes.update(made)
        for earlier in varying:
            earlier.overridden.update(map(str.lower, made))
        if draft.varies:
            varying.append(_VaryingRule(rule, made, set()))
    return ClassAd(attributes), varying


def _changes(draft: Draft, varying: list[_VaryingRule]) -> Attributes:
    changes: Attributes = {}
    for rule, first, overridden in varying:
        draft.varies = False
        made = rule(draft)
        if made.keys() != first.keys():
            made = dict.fromkeys(first, _UNSET) | made
        for name, attribute in made.items():
            if not _same(attribute, first.get(name)) and name.lower() not in overridden:
                changes[name] = attribute
    return changes


def _differences(job: ClassAd, cluster: ClassAd) -> Attributes:
    differences = {
        name: attribute for name, attribute in job.items() if not _same(attribute, cluster.get(name))
    }
    return differences | {name: _UNSET for name in cluster if name not in job}


def _same(a: Attribute, b: Attribute | None) -> bool:
    # To Python, 1, 1.0 and True are equal.
    return a == b and type(a) is type(b)

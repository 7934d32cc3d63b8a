"""The jobs of one queue statement, each as it differs from the first.

Every rule runs for the first job. Only those that read a per-job macro run again for the others.
"""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.classad import Attribute, ClassAd, Expr
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.draft import Draft
from pybatchd.common.submit.queue import Queue
from pybatchd.common.submit.rules import Rule, requirements, rules_for

# Hides an attribute that the cluster has and the job lacks.
UNSET = Expr("undefined")


class _VaryingRule(NamedTuple):
    rule: Rule
    first: Attributes
    # The lower-case names that later rules set, and so win.
    overridden: set[str]


class Series:
    def __init__(self, queue: Queue, draft: Draft, cluster: int, origin: int) -> None:
        """`origin` is the proc of the first job."""
        self.draft = draft
        self.origin = origin
        self._queue = queue
        self._cluster = cluster
        self._move_to(0)
        self._stated, self._varying = _first_job(draft)
        self._stated["ClusterId"] = cluster
        self.first = self._stated.copy()
        self.first["Requirements"] = requirements.complete(self._stated, draft)
        self.varying_keywords = draft.varying_keywords()
        if not origin:
            draft.first_job.update(draft.texts())

    def varying_attributes(self) -> set[str]:
        """Those of the first job that another may have differently."""
        return {name for each in self._varying for name in each.first}

    def changes_in(self, indexes: range) -> list[Attributes]:
        return [self.changes_at(index) for index in indexes]

    def changes_at(self, index: int) -> Attributes:
        if not (index and self._varying):
            return {}
        self._move_to(index)
        changes = _changes(self.draft, self._varying)
        if requirements.depend_on(changes):
            completed = requirements.complete(ClassAd(changes, self._stated), self.draft)
            changes.pop("Requirements", None)
            if not is_same(completed, self.first["Requirements"]):
                changes["Requirements"] = completed
        return changes

    def _move_to(self, index: int) -> None:
        item, step = divmod(index, self._queue.repeats)
        self.draft.move_to(self._cluster, self.origin + index, self._queue.chosen[item], step)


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
            made = dict.fromkeys(first, UNSET) | made
        for name, attribute in made.items():
            if not is_same(attribute, first.get(name)) and name.lower() not in overridden:
                changes[name] = attribute
    return changes


def is_same(a: Attribute, b: Attribute | None) -> bool:
    # To Python, 1, 1.0 and True are equal.
    return a == b and type(a) is type(b)

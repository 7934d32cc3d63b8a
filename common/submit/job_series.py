"""The jobs of one queue statement, each as it differs from the first.

Every rule runs for the first job. Only those that read a per-job macro run again for the others.
"""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.classad.ad import HIDDEN
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.queue_statement import QueueStatement
from pybatchd.common.submit.rules import Rule, requirements, rules_for


class _Rules:
    """Runs all rules for the first job, and then only the varying ones. Of two rules, the later wins."""

    def __init__(self, builder: JobBuilder) -> None:
        self._builder = builder
        self.varying: list[tuple[int, Rule]] = []
        constant: list[tuple[int, Attributes]] = []
        # The attributes that the varying rules gave the first job, by lower-case name.
        self.varying_names: dict[str, str] = {}
        attributes: Attributes = {}
        for place, rule in enumerate(rules_for(builder)):
            builder.varies = False
            made = rule(builder)
            attributes.update(made)
            if builder.varies:
                self.varying.append((place, rule))
                self.varying_names.update((name.lower(), name) for name in made)
            else:
                constant.append((place, made))
        self.first = ClassAd(attributes)
        # For each attribute that a constant rule sets, by lower-case name: the last such rule's position, and
        # the value. Only the varying rules need it.
        self._constant: dict[str, tuple[int, Attribute]] = {
            name.lower(): (place, value)
            for place, made in (constant if self.varying else ())
            for name, value in made.items()
        }
        # The value that a job gets for each of those attributes if the varying rules do not set it.
        self._fallbacks = {
            key: (name, self._constant.get(key, (0, HIDDEN))[1]) for key, name in self.varying_names.items()
        }

    def changes(self) -> Attributes:
        """Return how the builder's current job differs from the first."""
        attributes = self._fallbacks.copy()
        for place, rule in self.varying:
            self._builder.varies = False
            for name, value in rule(self._builder).items():
                key = name.lower()
                if key not in self._constant or self._constant[key][0] < place:
                    attributes[key] = name, value
        first = self.first.find
        return {name: value for key, (name, value) in attributes.items() if not is_same(value, first(key))}


class JobSeries:
    """The jobs of one queue statement: the first job's ad, and how any other job differs from it."""

    def __init__(self, queue: QueueStatement, builder: JobBuilder, cluster: int, origin: int) -> None:
        """`origin` is the proc of the first job."""
        self.builder = builder
        self.origin = origin
        self._queue = queue
        self._cluster = cluster
        self._move_to(0)
        self._rules = _Rules(builder)
        self._stated = self._rules.first
        self._stated["ClusterId"] = cluster
        self.first = self._stated.copy()
        self.first["Requirements"] = requirements.complete(self._stated, builder)
        self.varying_keywords = builder.varying_keywords()

    def varying_attributes(self) -> set[str]:
        """Return the attributes of the first job that may differ in other jobs."""
        return set(self._rules.varying_names.values())

    def changes_in(self, indexes: range) -> list[Attributes]:
        return [self.changes_at(index) for index in indexes]

    def changes_at(self, index: int) -> Attributes:
        if not (index and self._rules.varying):
            return {}
        self._move_to(index)
        changes = self._rules.changes()
        if requirements.may_differ(changes, self._stated):
            completed = requirements.complete(ClassAd(changes, self._stated), self.builder)
            changes.pop("Requirements", None)
            if not is_same(completed, self.first["Requirements"]):
                changes["Requirements"] = completed
        return changes

    def _move_to(self, index: int) -> None:
        item, step = divmod(index, self._queue.repeats)
        self.builder.move_to(self._cluster, self.origin + index, self._queue.chosen[item], step)


def is_same(a: Attribute, b: Attribute | None) -> bool:
    # To Python, 1, 1.0 and True are equal.
    return a == b and type(a) is type(b)


def differences_from(job: ClassAd, cluster: ClassAd) -> Attributes:
    differences = {
        name: attribute for name, attribute in job.items() if not is_same(attribute, cluster.get(name))
    }
    return differences | {name: HIDDEN for name in cluster if name not in job}

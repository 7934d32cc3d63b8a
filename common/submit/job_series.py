"""The jobs of one queue statement, each as it differs from the first.

Every rule runs for the first job. Only those that read a per-job macro run again for the others.
"""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.classad.ad import HIDDEN
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder, Statement, Submission
from pybatchd.common.submit.rules import Rule, requirements, rules_for


class JobSeries:
    """The jobs of one queue statement: the first job's ad, and how any other job differs from it."""

    def __init__(self, statement: Statement, submission: Submission, cluster: int, origin: int) -> None:
        """`origin` is the proc of the first job."""
        self.builder = builder = JobBuilder(statement, submission)
        self.origin = origin
        self._cluster = cluster
        self._move_to(0)
        # Each rule is kept with its position, because of two that set one attribute, the later wins.
        self._varying: list[tuple[int, Rule]] = []
        constant: list[tuple[int, Attributes]] = []
        # The attributes of the first job that may differ in other jobs.
        self.varying_attributes: list[str] = []
        attributes: Attributes = {}
        for place, rule in enumerate(rules_for(tuple(builder.given))):
            builder.varies = False
            made = rule(builder)
            attributes |= made
            if builder.varies:
                self._varying.append((place, rule))
                self.varying_attributes += made
            else:
                constant.append((place, made))
        attributes["ClusterId"] = cluster
        self._stated = ClassAd(attributes)
        self.first = self._stated.copy()
        self.first["Requirements"] = requirements.complete(self._stated, builder)
        self.varying_keywords = builder.varying_keywords.copy()
        # By lower-case name: the position of the last constant rule that sets an attribute, and its value.
        self._constant: dict[str, tuple[int, Attribute]] = {
            name.lower(): (place, value)
            for place, made in (constant if self._varying else ())
            for name, value in made.items()
        }
        # The value that a job gets for each varying attribute if the varying rules do not set it.
        self._fallbacks = {
            name.lower(): (name, self._constant.get(name.lower(), (0, HIDDEN))[1])
            for name in self.varying_attributes
        }

    def changes_in(self, indexes: range) -> list[Attributes]:
        return [self.changes_at(index) for index in indexes]

    def changes_at(self, index: int) -> Attributes:
        if not (index and self._varying):
            return {}
        self._move_to(index)
        attributes = self._fallbacks.copy()
        for place, rule in self._varying:
            self.builder.varies = False
            for name, value in rule(self.builder).items():
                key = name.lower()
                if key not in self._constant or self._constant[key][0] < place:
                    attributes[key] = name, value
        first = self._stated.find
        changes = {name: value for key, (name, value) in attributes.items() if not is_same(value, first(key))}
        if requirements.may_differ(changes, self._stated):
            completed = requirements.complete(ClassAd(changes, self._stated), self.builder)
            changes.pop("Requirements", None)
            if not is_same(completed, self.first["Requirements"]):
                changes["Requirements"] = completed
        return changes

    def _move_to(self, index: int) -> None:
        queue = self.builder.queue
        item, step = divmod(index, queue.repeats)
        self.builder.move_to(self._cluster, self.origin + index, queue.chosen[item], step)


def is_same(a: Attribute, b: Attribute | None) -> bool:
    # To Python, 1, 1.0 and True are equal.
    return a == b and type(a) is type(b)


def differences_from(job: ClassAd, cluster: ClassAd) -> Attributes:
    differences = {
        name: attribute for name, attribute in job.items() if not is_same(attribute, cluster.get(name))
    }
    return differences | {name: HIDDEN for name in cluster if name not in job}

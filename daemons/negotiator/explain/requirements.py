"""Why no machine fits a job: the clauses that fail, the nearest values, and an edit that matches."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from pybatchd.common.base.spelling import nearest
from pybatchd.common.classad import UNDEFINED, Attribute, ClassAd, Expr, Value, evaluate, holds, unparse
from pybatchd.common.classad.printer import print_tree
from pybatchd.common.classad.tracing import shortened
from pybatchd.common.classad.tree import Chain, Literal, Name, Node, Select, scope_of
from pybatchd.common.job.causes import Cause
from pybatchd.common.job.clauses import Clause, clauses_of, joined
from pybatchd.common.job.images import ImageKind
from pybatchd.common.job.resources import resource_names
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.negotiator.inventory.match_cache import suits

_MAX_CLAUSES = 40
_MAX_VALUES_SHOWN = 5
_MAX_EDIT_CHARS = 2000
_MAX_LIST_CHARS = 500
_UNITS = {"memory": " MiB", "disk": " KiB"}
_SUFFIXES = {"memory": "M", "disk": "K"}
_MIRRORED = {">=": "<=", ">": "<", "<=": ">=", "<": ">", "==": "==", "=?=": "=?=", "is": "is"}
_AVOIDS_ALL_THAT_FIT = UnmatchedReason(
    Cause.AVOIDING, "its retry waits for another machine", ["It fits only machines on which it has failed."]
)


class Offer(NamedTuple):
    """A number of machines that the job cannot tell apart, as they would be with nothing running."""

    ad: ClassAd
    machines: int


class _Comparison(NamedTuple):
    """A clause that compares an attribute of the machine, turned so that the attribute is on the left."""

    attribute: Name | Select
    operator: str
    other: Node

    @property
    def request(self) -> str:
        """The name RequestX if the clause is `X >= RequestX`, and otherwise empty."""
        name = self.other.name if isinstance(self.other, Name | Select) else ""
        is_request = self.operator == ">=" and name.lower() == f"request{self.attribute.name.lower()}"
        return name if is_request else ""


class _Test(NamedTuple):
    """One clause of the job's Requirements, and which offers meet it."""

    clause: Clause
    text: str
    comparison: _Comparison | None
    passes: list[bool]


@lru_cache(maxsize=64, typed=True)
def _clauses_and_texts(requirements: Attribute) -> tuple[list[Clause], list[str]]:
    """Return the clauses, and the texts of the first ones. Many autoclusters have the same Requirements."""
    clauses = clauses_of(requirements)
    return clauses, [str(clause) for clause in clauses[:_MAX_CLAUSES]]


class RequirementsAnalysis:
    """Tests each clause of a job against each offer, as `condor_q -better-analyze` does."""

    def __init__(self, job: ClassAd, offers: list[Offer], wall: float) -> None:
        self._job, self._offers, self._wall = job, offers, wall
        self._clauses, texts = _clauses_and_texts(job.find("requirements") or False)
        self._tests = list(map(self._test, self._clauses, texts))
        self._tests += [self._test(clause, str(clause)) for clause in self._unstated_requests()]
        self._total = sum(offer.machines for offer in offers)

    def explain(self, fault: str | None) -> UnmatchedReason:
        details = [f"No machine in the pool fits it, even with nothing running. The pool has {self._total}."]
        closest = min(range(len(self._offers)), key=self._distance)
        failed = [test for test in self._tests if not test.passes[closest]]
        if len(failed) == 1 and "avoidedmachines" in Expr(failed[0].text).references:
            return _AVOIDS_ALL_THAT_FIT
        failed.sort(key=lambda test: any(test.passes))
        offer = self._offers[closest].ad
        problems = [self._problem(test, offer) for test in failed]
        details += ["", *self._table(), "", *(sentence for _, sentence in problems)]
        if fault:
            details.append(f"The job itself is at fault: {fault}.")
        edits, advice = self._edits(failed, offer)
        if edits:
            details += [f"With this in the submit file it would fit {offer.string('Name')}:", *advice]
        brief = shortened(fault) if fault else problems[0][0] if problems else "no machine fits"
        return UnmatchedReason(Cause.NO_FIT, brief, details, edits, is_hopeless=True)

    def _value(self, node: Node, offer: ClassAd) -> Value:
        return evaluate(Expr(print_tree(node)), self._job, offer, self._wall)

    def _test(self, clause: Clause, text: str) -> _Test:
        expression = Expr(text)
        passes = [holds(expression, self._job, offer.ad, self._wall) for offer in self._offers]
        return _Test(clause, text, self._comparison(clause.node), passes)

    def _comparison(self, node: Node) -> _Comparison | None:
        if not (isinstance(node, Chain) and len(node.operands) == 2):
            return None
        (left, right), operator = node.operands, node.operators[0].lower()
        if operator == "||" and print_tree(left).endswith(" =?= 0"):
            # pysubmit writes `RequestX =?= 0 || X >= RequestX` for a request that is an expression.
            return self._comparison(right)
        if operator not in _MIRRORED:
            return None
        for side, relation, other in ((left, operator, right), (right, _MIRRORED[operator], left)):
            if isinstance(side, Select) and scope_of(side) == "target":
                return _Comparison(side, relation, other)
            if isinstance(side, Name) and side.name not in self._job:
                return _Comparison(side, relation, other)
        return None

    def _unstated_requests(self) -> Iterator[Clause]:
        """Yield a clause for each request that Requirements leaves out, since it must be met anyway."""
        stated = {test.comparison.request.lower() for test in self._tests if test.comparison}
        for name in dict.fromkeys(name for offer in self._offers for name in resource_names(offer.ad)):
            if self._job.get(f"Request{name}") and f"request{name.lower()}" not in stated:
                yield Clause(Chain([">="], [Select(Name("TARGET"), name), Name(f"Request{name}")]), True)

    def _distance(self, index: int) -> tuple[int, float]:
        failed = [test for test in self._tests if not test.passes[index]]
        return len(failed), sum(self._gap(test.comparison, self._offers[index].ad) for test in failed)

    def _gap(self, comparison: _Comparison | None, offer: ClassAd) -> float:
        """Return how far the offer is from meeting the comparison, from 0 (close) to 1."""
        if comparison is None:
            return 1.0
        has, wanted = self._value(comparison.attribute, offer), self._value(comparison.other, offer)
        if isinstance(has, str) and isinstance(wanted, str):
            return 1 - SequenceMatcher(None, has[:100].lower(), wanted[:100].lower()).ratio()
        if isinstance(has, int | float) and isinstance(wanted, int | float) and math.isfinite(has - wanted):
            return abs(has - wanted) / max(abs(has) + abs(wanted), 1)
        return 1.0

    def _failures(self, test: _Test) -> int:
        return sum(offer.machines for offer, ok in zip(self._offers, test.passes, strict=True) if not ok)

    def _table(self) -> Iterator[str]:
        yield "  FAILS ON  WRITTEN BY  CLAUSE"
        for test in self._tests:
            author = "pysubmit" if test.clause.is_added else "you"
            yield f"  {self._failures(test):>8}  {author:<10}  {shortened(test.text)}"

    def _problem(self, test: _Test, offer: ClassAd) -> tuple[str, str]:
        """Describe a failed clause, in a few words and in full."""
        clause, comparison = shortened(test.text), test.comparison
        together = " that fits as well otherwise" if any(test.passes) else ""
        is_request = comparison and comparison.request
        if test.clause.is_added and comparison is None and (missing := _missing_feature(clause, offer)):
            return missing
        if not is_request and (unknown := self._unknown_name(test.clause)):
            guess = nearest(unknown, {name for each in self._offers for name in each.ad} | set(self._job))
            hint = f"Did you mean {guess}?" if guess else "A string needs double quotes."
            return (
                f"no machine defines {unknown}",
                f"Neither the job nor any machine defines {unknown}. {hint}",
            )
        brief = f"no machine meets {'all clauses' if together else clause}"
        if comparison is None:
            return brief, f"No machine{together} meets {clause}."
        name = comparison.attribute.name
        wanted, has = self._value(comparison.other, offer), self._value(comparison.attribute, offer)
        unit = _UNITS.get(name.lower(), "")
        if is_request:
            if has is UNDEFINED or has == 0:
                return f"no machine has {name}", f"It requests {name}, and no machine{together} has any."
            most = f"{_shown(has)}{unit}"
            return (
                f"requests {name} {_shown(wanted)}{unit}, but the most is {most}",
                f"It requests {name} {_shown(wanted)}{unit}. The most on a machine{together} is {most}.",
            )
        closest = f"The nearest has {name} = {_shown(has)}.{self._others(comparison)}"
        return brief, f"No machine{together} meets {clause}. {closest}"

    def _others(self, comparison: _Comparison) -> str:
        counts: Counter[str] = Counter()
        for offer in self._offers:
            counts[_shown(self._value(comparison.attribute, offer.ad))] += offer.machines
        listed = ", ".join(f"{text} on {count}" for text, count in counts.most_common(_MAX_VALUES_SHOWN))
        return f" The commonest values are {listed}." if len(counts) > 1 else ""

    def _unknown_name(self, clause: Clause) -> str:
        ads = [self._job, *(offer.ad for offer in self._offers)]
        text = str(clause)
        for name in sorted(Expr(text).references - {"currenttime"}):
            if not any(name in ad for ad in ads) and (start := text.lower().find(name)) >= 0:
                return shortened(text[start : start + len(name)])
        return ""

    def _edits(self, failed: list[_Test], offer: ClassAd) -> tuple[dict[str, str], list[str]]:
        """Return new job attributes and submit lines with which the job fits the offer, or none."""
        edits, advice, clauses = {}, [], list(self._clauses)
        for test in failed:
            comparison = test.comparison
            has = self._value(comparison.attribute, offer) if comparison else UNDEFINED
            if comparison and comparison.request:
                resource = comparison.attribute.name.lower()
                edits[comparison.request] = amount = unparse(0 if has is UNDEFINED else has)
                advice.append(f"  request_{resource} = {amount}{_SUFFIXES.get(resource, '')}")
                if has is not UNDEFINED:
                    continue
            elif test.clause.is_added and _missing_feature(test.text, offer):
                # Without this clause the job would match, but fail when it runs.
                return {}, []
            if test.clause in clauses:
                place = clauses.index(test.clause)
                clauses[place : place + 1] = self._nearest_clause(test, offer)
        if clauses != self._clauses:
            edits["Requirements"] = joined(clauses).text
            advice += _requirements_line(self._clauses, clauses)
        edited = ClassAd({name: Expr(text) for name, text in edits.items()}, parent=self._job)
        is_sound = suits(edited, offer, self._wall) and sum(map(len, edits.values())) <= _MAX_EDIT_CHARS
        return (edits, advice) if is_sound else ({}, [])

    def _nearest_clause(self, test: _Test, offer: ClassAd) -> list[Clause]:
        """Return the most similar clause that the offer meets, or an empty list to drop the clause."""
        if (comparison := test.comparison) is None or comparison.request:
            return []
        attribute = comparison.attribute
        if attribute.name not in offer and (guess := nearest(attribute.name, offer)):
            attribute = attribute._replace(name=guess)
            respelt = Chain([comparison.operator], [attribute, comparison.other])
            if self._value(respelt, offer) is True:
                return [Clause(respelt)]
        has = self._value(attribute, offer)
        if not isinstance(has, int | float | str):
            return []
        operator = {">": ">=", "<": "<="}.get(comparison.operator, comparison.operator)
        return [Clause(Chain([operator], [attribute, Literal(has)]))]


def _requirements_line(before: list[Clause], after: list[Clause]) -> list[str]:
    """Return the submit lines that give `after`.

    pysubmit adds no clause on an attribute that the user names.
    """
    dropped = " ".join(str(clause) for clause in before if clause.is_added and clause not in after)
    lines = ["  should_transfer_files = YES"] if "FileSystemDomain" in dropped else []
    users = [clause for clause in after if not clause.is_added]
    if users != [clause for clause in before if not clause.is_added]:
        text = str(users[0]) if len(users) == 1 else " && ".join(f"({clause})" for clause in users)
        lines.append(f"  requirements = {text or 'true'}")
    return lines


def _missing_feature(clause: str, offer: ClassAd) -> tuple[str, str] | None:
    """Explain a clause that pysubmit added for GPUs, an image or a URL, briefly and in full."""
    if "AvailableGPUs" in clause:
        gpus = unparse(offer.find("availablegpus") or UNDEFINED)[:_MAX_LIST_CHARS]
        demands = "require_gpus and the gpus_minimum_* keywords"
        return (
            "no machine has such GPUs",
            f"No machine has the GPUs that {demands} ask for. The nearest has {gpus}.",
        )
    if clause in (f"TARGET.{kind.value}" for kind in ImageKind):
        problems = offer.string("ContainerProblems")[:_MAX_LIST_CHARS]
        sentence = f"No machine has a working container runtime for its image. {problems}".strip()
        return "no machine can run its container image", sentence
    if clause.startswith('stringListIMember("'):
        lack = "has a transfer plugin for {} URLs".format(clause.split('"')[1])
        remedy = "Correct the URL, add a plugin to a host's FILETRANSFER_PLUGINS, or set transfer_plugins."
        problems = offer.string("TransferPluginProblems")[:_MAX_LIST_CHARS]
        return f"no machine {lack}", f"No machine that fits it {lack}. {remedy} {problems}".strip()
    if clause == "TARGET.HasJobTransferPlugins":
        return "no machine allows URLs", "It has transfer_plugins, but ENABLE_URL_TRANSFERS is off."
    return None


def _shown(value: Value) -> str:
    return shortened(unparse(value))

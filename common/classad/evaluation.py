"""The state of one evaluation, and the rules by which it finds an attribute."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, NamedTuple, TypeAlias

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.eval_budget import FREE_STEPS, EvalBudget
from pybatchd.common.classad.limits import (
    CHARACTERS_PER_STEP,
    MAX_PATTERN_SECONDS,
    MAX_REFERENCE_DEPTH,
    MAX_STEPS,
    TextCache,
)
from pybatchd.common.classad.tree import SCOPE_NAMES, Node
from pybatchd.common.classad.values import ERROR, UNDEFINED, Attribute, Expr, Value

# A compiled expression is a function of MY, TARGET and the evaluation.
Code: TypeAlias = Callable[[ClassAd, ClassAd, "Evaluation"], Value]

# This stands for an absent MY or TARGET, so that look-ups need not test for None.
NO_AD = ClassAd()

TOO_MANY_STEPS = f"it needs more than {MAX_STEPS:,} steps"
TOO_DEEP = f"its references go more than {MAX_REFERENCE_DEPTH} deep"


class AbortError(Exception):
    """Ends a whole evaluation, even inside isError. A circular reference ends as one that is too deep."""


class Program:
    """A compiled expression, and the number of steps that evaluating it costs."""

    __slots__ = ("code", "steps")

    def __init__(self, code: Code, steps: int) -> None:
        self.code = code
        self.steps = steps


def _compile(text: str) -> Program:
    from pybatchd.common.classad.compiler import compile_text

    return compile_text(text)


PROGRAMS = TextCache(_compile)


class NestedAd(ClassAd):
    """An ad written inside an expression. It sees the ad around it, and that ad's TARGET."""

    __slots__ = ("outer", "target")

    def __init__(self, fields: Mapping[str, Attribute], outer: ClassAd, target: ClassAd) -> None:
        super().__init__(fields)
        self.outer = outer
        self.target = target

    def evaluate(self, name: str, target: ClassAd | None = None, now: float | None = None) -> Value:
        return super().evaluate(name, target or self.target, now)


class ContextAd(NestedAd):
    """A nested ad under countMatches or evalInEachContext, where bare names do fall back to TARGET."""

    __slots__ = ()


class Deferred:
    """A member of a list, evaluated only if it is needed. It never leaves the evaluator."""

    __slots__ = ("my", "node", "program", "target")

    def __init__(self, node: Node, program: Program, my: ClassAd, target: ClassAd) -> None:
        self.node = node
        self.program = program
        self.my = my
        self.target = target


class Found(NamedTuple):
    """An attribute, and the MY and TARGET under which it is evaluated."""

    attribute: Attribute
    my: ClassAd
    target: ClassAd


class Evaluation:
    """One evaluation: its clock, and what is left of its limits."""

    debug_sink: ClassVar[Callable[[str], None] | None] = None
    traces_left = 10
    pattern_seconds_left = MAX_PATTERN_SECONDS

    def __init__(self, now: float | None) -> None:
        self.now = now
        self.steps_left = MAX_STEPS
        self.depth = 0
        if (budget := EvalBudget.in_force) and budget.steps_left <= 0:
            self.steps_left = FREE_STEPS
            self.pattern_seconds_left = MAX_PATTERN_SECONDS * FREE_STEPS / MAX_STEPS

    def settle_up(self) -> None:
        """Charge this evaluation to the budget that is in force, unless it was cheap enough to be free."""
        if (budget := EvalBudget.in_force) and budget.steps_left > 0:
            spent = MAX_STEPS * (2 - self.pattern_seconds_left / MAX_PATTERN_SECONDS) - self.steps_left
            if spent > FREE_STEPS:
                budget.steps_left -= spent

    def clock(self) -> int:
        if self.now is None:
            self.now = time.time()
        return int(self.now)

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise AbortError(TOO_MANY_STEPS)

    def spend_characters(self, count: int) -> None:
        self.spend(count // CHARACTERS_PER_STEP)

    def enter(self, program: Program, my: ClassAd, target: ClassAd) -> Value:
        self.steps_left = steps_left = self.steps_left - program.steps
        depth, code = self.depth, program.code
        if steps_left < 0 or depth > MAX_REFERENCE_DEPTH:
            raise AbortError(TOO_MANY_STEPS if steps_left < 0 else TOO_DEEP)
        self.depth = depth + 1
        value = code(my, target, self)
        self.depth = depth
        return value

    def value_of(self, found: Found) -> Value:
        attribute, my, target = found
        return self.enter(PROGRAMS[attribute.text], my, target) if isinstance(attribute, Expr) else attribute

    def force(self, member: Value | Deferred) -> Value:
        return (
            self.enter(member.program, member.my, member.target) if isinstance(member, Deferred) else member
        )

    def members(self, members: list[Value]) -> Iterator[Value]:
        """Evaluate the members of a list one at a time, and charge for each."""
        for member in members:
            value = self.force(member)
            self.spend(1 + len(value) // CHARACTERS_PER_STEP if isinstance(value, str) else 1)
            yield value

    def settled(self, value: Value) -> Value:
        """Return the value with every member of every list in it evaluated."""
        return [self.settled(member) for member in self.members(value)] if isinstance(value, list) else value


def outermost(ad: ClassAd) -> ClassAd:
    while isinstance(ad, NestedAd):
        ad = ad.outer
    return ad


def target_of(ad: ClassAd, my: ClassAd, target: ClassAd) -> ClassAd:
    """Return the TARGET for an ad that was reached while evaluating in `my` against `target`."""
    if isinstance(ad, NestedAd):
        return ad.target
    return outermost(my) if ad is target else target


def find_scoped(key: str, ad: ClassAd, target: ClassAd) -> Found | None:
    """Look in an ad, then in the ads around it."""
    while (attribute := ad.find(key)) is None:
        if not isinstance(ad, NestedAd):
            return None
        ad = ad.outer
    return Found(attribute, ad, target)


def find_unscoped(key: str, my: ClassAd, target: ClassAd) -> Found | None:
    """Look up a bare name in MY and then, unless MY is a nested ad, in TARGET."""
    found = find_scoped(key, my, target)
    if found is None and type(my) is not NestedAd:
        return find_scoped(key, target, outermost(my))
    return found


def special_name(key: str, my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
    """Return the value of a name that no ad defines: a scope, the current time or UNDEFINED."""
    if key == "currenttime":
        return evaluation.clock()
    if key not in SCOPE_NAMES:
        return UNDEFINED
    if key == "target":
        return UNDEFINED if target is NO_AD else target
    if key == "parent":
        return my.outer if isinstance(my, NestedAd) else UNDEFINED
    return my if key in ("my", "self") else outermost(my)


def select(base: Value, key: str, my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
    """Evaluate `base.key`. On a list, it gives the list of each member's attribute."""
    if isinstance(base, ClassAd):
        target = target_of(base, my, target)
        found = find_scoped(key, base, target)
        return special_name(key, base, target, evaluation) if found is None else evaluation.value_of(found)
    if isinstance(base, list):
        return [select(member, key, my, target, evaluation) for member in evaluation.members(base)]
    return UNDEFINED if base is UNDEFINED else ERROR


def subscript(base: Value, position: Value, my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
    if isinstance(base, list) and type(position) is int:
        return evaluation.force(base[position]) if 0 <= position < len(base) else ERROR
    if isinstance(base, ClassAd) and isinstance(position, str):
        evaluation.spend_characters(len(position))
        attribute = base.find(position.lower())
        if attribute is None:
            return UNDEFINED
        return evaluation.value_of(Found(attribute, base, target_of(base, my, target)))
    return mismatch(base, position)


def mismatch(*operands: Value) -> Value:
    """Return the result for operands of wrong types: ERROR, unless one is UNDEFINED and none is ERROR."""
    return UNDEFINED if UNDEFINED in operands and ERROR not in operands else ERROR

"""Says why a policy gave neither a boolean nor a number."""

from __future__ import annotations

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import NO_AD, PROGRAMS, AbortError, Evaluation, Program, outermost
from pybatchd.common.classad.evaluator import evaluate
from pybatchd.common.classad.printer import print_name
from pybatchd.common.classad.tracing import Step, attribute_tree, inner_steps, shortened, take_step
from pybatchd.common.classad.tree import Call, Name, Parenthesized, Select, as_conditional
from pybatchd.common.classad.values import (
    ERROR,
    UNDEFINED,
    AbsTime,
    Attribute,
    Expr,
    ParseError,
    RelTime,
    Special,
    Value,
)

_KINDS: list[tuple[type, str]] = [
    (bool, "a boolean"),
    (int, "an integer"),
    (float, "a real"),
    (str, "a string"),
    (list, "a list"),
    (ClassAd, "a ClassAd"),
    (AbsTime, "a time"),
    (RelTime, "a length of time"),
]


class _RecordingEvaluation(Evaluation):
    """An evaluation that records which attributes it is in the middle of evaluating."""

    traces_left = 0

    def __init__(self, now: float | None) -> None:
        super().__init__(now)
        self.entered: list[tuple[Program, ClassAd]] = []

    def enter(self, program: Program, my: ClassAd, target: ClassAd) -> Value:
        self.entered.append((program, my))
        value = super().enter(program, my, target)
        self.entered.pop()
        return value

    def open_attributes(self) -> list[tuple[str, int]]:
        """Return each such attribute, outermost first, as its name and the id of its ad."""
        names: dict[int, dict[int, str]] = {}
        for _, ad in self.entered:
            if id(ad) not in names:
                texts = {name: kept.text for name, kept in ad.items() if isinstance(kept, Expr)}
                names[id(ad)] = {id(PROGRAMS[text]): name for name, text in texts.items() if text in PROGRAMS}
        return [
            (shortened(print_name(names[id(ad)][id(program)])), id(outermost(ad)))
            for program, ad in self.entered
            if id(program) in names[id(ad)]
        ]


def find_fault(attribute: Attribute, my: ClassAd | None, target: ClassAd | None, now: float | None) -> str:
    """Return a phrase that says what the attribute evaluated to, and which part of it is to blame."""
    my, target = my or ClassAd(), target or NO_AD
    recording = _RecordingEvaluation(now)
    try:
        if isinstance(attribute, Expr):
            recording.settled(PROGRAMS[attribute.text].code(my, target, recording))
    except AbortError as error:
        return _why_aborted(recording, str(error))
    except (RecursionError, OverflowError):
        return _why_aborted(recording, "it is nested too deeply, or a number in it is too large")
    try:
        evaluation = _RecordingEvaluation(now)
        return _blame(take_step(attribute_tree(attribute), my, target, "", evaluation), evaluation)
    except ParseError as error:
        return f"ERROR because the expression does not parse: {error}"
    except (AbortError, RecursionError):
        return f"{_kind(evaluate(attribute, my, target, now))}, from an expression too large to retrace"


def _why_aborted(recording: _RecordingEvaluation, reason: str) -> str:
    inside = recording.open_attributes()
    for attribute in inside:
        if inside.count(attribute) > 1:
            return f"a circular reference through {attribute[0]}"
    return f"ERROR because {reason}" + (f", in {inside[0][0]}" if inside else "")


def _kind(value: Value) -> str:
    if isinstance(value, Special):
        return value.name
    return next(words for kind, words in _KINDS if isinstance(value, kind))


def _blame(step: Step, evaluation: Evaluation) -> str:
    """Follow the bad value down to the part that it came from."""
    kind = _kind(step.value)
    while True:
        try:
            parts = list(inner_steps(step, evaluation))
        except ParseError as error:
            return f"{kind} because {step} does not parse: {error}"
        source = _source(step, parts)
        if source is None:
            return _describe(kind, step, parts)
        step = source


def _source(step: Step, parts: list[Step]) -> Step | None:
    if isinstance(step.node, (Name, Select, Parenthesized)) or as_conditional(step.node):
        passed_on = parts and (type(parts[-1].value) is type(step.value))
        return parts[-1] if passed_on else None
    if isinstance(step.node, Call) and not _is_function(step.node.name):
        return None
    for bad in (ERROR, UNDEFINED):
        # Some functions, such as floor, turn UNDEFINED into ERROR.
        if step.value is bad or (step.value is ERROR and isinstance(step.node, Call)):
            for part in parts:
                if part.value is bad:
                    return part
    return None


def _is_function(name: str) -> bool:
    from pybatchd.common.classad.functions import is_function

    return is_function(name)


def _describe(kind: str, step: Step, parts: list[Step]) -> str:
    if not isinstance(step.value, Special):
        return f"{kind}, from {step.holder or step}"
    if isinstance(step.node, (Name, Select)) and step.value is UNDEFINED:
        return f"{kind} because {step} is not defined"
    place = f" in {step.holder}" if step.holder else ""
    if isinstance(step.node, Call) and not _is_function(step.node.name):
        return f"{kind} because there is no function {shortened(print_name(step.node.name))}{place}"
    references = [part for part in map(_ungrouped, parts) if isinstance(part.node, (Name, Select))]
    where = " and ".join(f"{part} is {_kind(part.value)}" for part in references[-3:])
    return f"{kind} from {step}{place}" + (f", where {where}" if where else "")


def _ungrouped(step: Step) -> Step:
    while isinstance(step.node, Parenthesized):
        step = step._replace(node=step.node.inner)
    return step

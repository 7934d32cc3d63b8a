"""Functions that work on expressions rather than on their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.compiler import compile_node, compile_program, constant
from pybatchd.common.classad.evaluation import (
    NO_AD,
    PROGRAMS,
    AbortError,
    Code,
    ContextAd,
    Evaluation,
    Found,
    NestedAd,
    Program,
    find_scoped,
    mismatch,
    target_of,
)
from pybatchd.common.classad.functions.conversions import as_text
from pybatchd.common.classad.functions.registry import FORMS
from pybatchd.common.classad.operators import truth
from pybatchd.common.classad.pattern import Pattern
from pybatchd.common.classad.printer import INDENTED, NATIVE, print_tree, print_value
from pybatchd.common.classad.tracing import Step, attribute_tree, definition, inner_steps, shortened
from pybatchd.common.classad.tree import (
    SCOPE_NAMES,
    Literal,
    Name,
    Node,
    Parenthesized,
    Record,
    Select,
    children,
    scope_of,
)
from pybatchd.common.classad.values import ERROR, UNDEFINED, Expr, ParseError, Special, Value

_PARSING_STEPS_PER_CHARACTER = 4
_DEBUG_LINES = 200
# Indenting can make deeply nested text a thousand times longer.
_LONGEST_INDENTED = 4000


def _eval(arguments: Sequence[Node]) -> Code | None:
    if len(arguments) != 1:
        return None
    source = compile_node(arguments[0])

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        value = source(my, target, evaluation)
        if isinstance(value, Special):
            return ERROR
        text = as_text(evaluation, value)
        evaluation.spend(len(text) * _PARSING_STEPS_PER_CHARACTER)
        return evaluation.enter(PROGRAMS[text], my, target)

    return code


def _unparse(arguments: Sequence[Node]) -> Code | None:
    if len(arguments) != 1 or not isinstance(reference := arguments[0], (Name, Select)):
        return None
    key = print_tree(reference).lower()

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        attribute = my.find(key)
        if attribute is None:
            return ""
        text = print_value(attribute, NATIVE)
        if len(text) <= _LONGEST_INDENTED:
            text = print_value(attribute, INDENTED)
        evaluation.spend(len(text))
        return text

    return code


def _unresolved(arguments: Sequence[Node]) -> Code | None:
    if len(arguments) not in (1, 2) or not isinstance(arguments[0], (Name, Select)):
        return None
    source = compile_node(arguments[1]) if len(arguments) == 2 else None

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        found = definition(arguments[0], my, target, evaluation)
        if found is None:
            return UNDEFINED
        try:
            names = _outside_names(found, evaluation)
            if source is None:
                return ",".join(names)
            text = source(my, target, evaluation)
            return any(map(Pattern(evaluation, text, "i").is_in, names)) if isinstance(text, str) else ERROR
        except ValueError:
            return ERROR

    return code


def _outside_names(start: Found, evaluation: Evaluation) -> list[str]:
    """Return the names that an attribute refers to, directly or not, and that its own ad lacks."""
    outside: dict[str, str] = {}
    followed: set[str] = set()
    known = {*SCOPE_NAMES, "currenttime"}
    pending = [attribute_tree(start.attribute)]
    while pending:
        node = pending.pop()
        scope = scope_of(node) if isinstance(node, Select) else "my"
        if not isinstance(node, (Name, Select)) or scope is None:
            evaluation.spend(3)
            if isinstance(node, Record):
                known.update(name.lower() for name, _ in node.fields)
            pending += children(node)
            continue
        name = node.name if scope in ("my", "target") else print_tree(node)
        evaluation.spend(3 + len(name))
        key = node.name.lower() if scope in ("my", "target") else scope
        found = None if scope == "target" else find_scoped(key, start.my, start.target)
        if found is None and key not in known:
            # Without a TARGET, HTCondor sorts these under their full names.
            prefix = "target." if scope == "target" and start.target is NO_AD else ""
            outside[prefix + name.lower()] = name
        elif found is not None and key not in followed:
            followed.add(key)
            pending.append(attribute_tree(found.attribute))
    return [name for _, name in sorted(outside.items())]


def _in_each_context(counting: bool, arguments: Sequence[Node]) -> Code | None:
    if len(arguments) != 2:
        return None
    written, ads = compile_program(arguments[0]), compile_node(arguments[1])

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        members = ads(my, target, evaluation)
        if not isinstance(members, list):
            return 0 if counting and members is UNDEFINED else mismatch(members)
        program = _program_of(definition(arguments[0], my, target, evaluation)) or written
        values = [
            evaluation.enter(program, *_context(ad, my, target)) if isinstance(ad, ClassAd) else mismatch(ad)
            for ad in evaluation.members(members)
        ]
        return sum(truth(value) is True for value in values) if counting else values

    return code


def _program_of(found: Found | None) -> Program | None:
    """Compile the attribute's definition, since each ad must evaluate that and not the reference to it."""
    if found is None:
        return None
    attribute = found.attribute
    return PROGRAMS[attribute.text] if isinstance(attribute, Expr) else Program(constant(attribute), 1)


def _context(ad: ClassAd, my: ClassAd, target: ClassAd) -> tuple[ClassAd, ClassAd]:
    if isinstance(ad, NestedAd):
        return ContextAd(ad.stored, ad.outer, ad.target), ad.target
    return ad, target_of(ad, my, target)


def _debug(arguments: Sequence[Node]) -> Code | None:
    if len(arguments) != 1:
        return None
    inner = compile_node(arguments[0])

    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        value = inner(my, target, evaluation)
        if Evaluation.debug_sink is not None and evaluation.traces_left:
            evaluation.traces_left -= 1
            _trace(Step(arguments[0], value, my, target, ""), evaluation.clock(), Evaluation.debug_sink)
        return value

    return code


def _trace(step: Step, now: float, sink: Callable[[str], None]) -> None:
    # Tracing has its own evaluation, so that it cannot use up the limits and change the result.
    evaluation = Evaluation(now)
    evaluation.traces_left = 0
    with suppress(AbortError, ParseError, RecursionError):
        for inner in islice(_steps_below(step, evaluation), _DEBUG_LINES):
            sink(_debug_line(inner))
    sink(_debug_line(step))


def _steps_below(step: Step, evaluation: Evaluation) -> Iterator[Step]:
    for inner in inner_steps(step, evaluation):
        yield from _steps_below(inner, evaluation)
        if not isinstance(inner.node, (Literal, Parenthesized)):
            yield inner


def _debug_line(step: Step) -> str:
    value = "a list" if isinstance(step.value, list) else shortened(print_value(step.value))
    return f"{step} --> {value}"


FORMS.update(
    eval=_eval,
    unparse=_unparse,
    unresolved=_unresolved,
    countmatches=partial(_in_each_context, True),
    evalineachcontext=partial(_in_each_context, False),
    debug=_debug,
)

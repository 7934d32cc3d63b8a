"""How built-in functions are declared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.compiler import compile_node
from pybatchd.common.classad.evaluation import Code, Evaluation
from pybatchd.common.classad.tree import Node
from pybatchd.common.classad.values import ERROR, UNDEFINED, Value

# A form compiles a call from its arguments, or gives None if they do not suit the function.
Form: TypeAlias = Callable[[Sequence[Node]], Code | None]
Function = TypeVar("Function", bound=Callable[..., Value])

FORMS: dict[str, Form] = {}

_STEPS_PER_CALL = 5


def always_error(*arguments: Value) -> Value:
    return ERROR


def undefined_first(*arguments: Value) -> Value:
    return UNDEFINED if UNDEFINED in arguments else ERROR


def builtin(
    name: str,
    *types: type,
    optional: int = 0,
    variadic: bool = False,
    otherwise: Callable[..., Value] = always_error,
) -> Callable[[Function], Function]:
    """Register a function that takes the evaluation and then its evaluated arguments.

    Each argument has exactly its type, or any if that is `object`. If not, `otherwise` gives the result.
    The last `optional` arguments may be left out. A function may raise ValueError to give ERROR.
    """

    def register(function: Function) -> Function:
        def form(nodes: Sequence[Node]) -> Code | None:
            if not variadic and not len(types) - optional <= len(nodes) <= len(types):
                return None
            checks = [(index, kind) for index, kind in enumerate(types[: len(nodes)]) if kind is not object]
            return _call(function, list(map(compile_node, nodes)), checks, otherwise)

        FORMS[name.lower()] = form
        return function

    return register


def _call(
    function: Callable[..., Value],
    arguments: list[Code],
    checks: list[tuple[int, type]],
    otherwise: Callable[..., Value],
) -> Code:
    def code(my: ClassAd, target: ClassAd, evaluation: Evaluation) -> Value:
        values = []
        evaluation.steps_left -= _STEPS_PER_CALL
        for argument in arguments:
            value = argument(my, target, evaluation)
            if type(value) is str:
                evaluation.spend_characters(len(value))
            values.append(value)
        for index, kind in checks:
            if type(values[index]) is not kind:
                return otherwise(*values)
        try:
            return function(evaluation, *values)
        except (ValueError, OverflowError):
            return ERROR

    return code

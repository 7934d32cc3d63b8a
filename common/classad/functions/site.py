"""userHome() and userMap(). Map files and home look-ups are not supported, so both give their defaults."""

from __future__ import annotations

from pybatchd.common.classad.evaluation import Evaluation, mismatch
from pybatchd.common.classad.functions.registry import builtin
from pybatchd.common.classad.values import ERROR, UNDEFINED, Value


@builtin("userHome", object, object, optional=1)
def _user_home(evaluation: Evaluation, user: Value, default: Value = "") -> Value:
    if isinstance(default, str) and default:
        return default
    return UNDEFINED if isinstance(user, str) else mismatch(user)


@builtin("userMap", object, object, object, object, optional=2)
def _user_map(
    evaluation: Evaluation, name: Value, user: Value, preferred: Value = UNDEFINED, default: Value = UNDEFINED
) -> Value:
    return ERROR if name is ERROR or user is ERROR else default

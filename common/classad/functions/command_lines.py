"""Functions of a job's arguments and environment."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.splitting import (
    split_arguments,
    split_environment,
    split_old_arguments,
    split_old_environment,
)
from pybatchd.common.classad.evaluation import Evaluation
from pybatchd.common.classad.functions.registry import builtin, undefined_first
from pybatchd.common.classad.values import ERROR, UNDEFINED, Value

_SPECIAL_RUN = re.compile(r"[ \t\r\n']+")
_SPACE = re.compile(r"[ \t\r\n]")
_NAMED_SEPARATORS = tuple("!#$%&*+,-/:;<>?@^`|~\x1f")

Parsed = TypeVar("Parsed")


def _read(evaluation: Evaluation, split: Callable[[str], Parsed], text: Value) -> Parsed:
    if not isinstance(text, str):
        raise ValueError("not a string")
    evaluation.spend(len(text))
    try:
        return split(text)
    except UserError as error:
        raise ValueError(error.problem) from None


def _joined(words: Iterable[str]) -> str:
    """HTCondor quotes only the characters that need it, as in `two' 'words`."""
    return " ".join(
        _SPECIAL_RUN.sub(lambda special: "'" + special[0].replace("'", "''") + "'", word) or "''"
        for word in words
    )


def _environment_text(variables: dict[str, str]) -> str:
    return _joined(f"{name}={value}" for name, value in sorted(variables.items()))


@builtin("argsToList", str, int, optional=1)
def _args_to_list(evaluation: Evaluation, text: str, version: int = 2) -> Value:
    if version not in (1, 2):
        return ERROR
    return [*_read(evaluation, split_arguments if version == 2 else split_old_arguments, text)]


@builtin("listToArgs", list, int, optional=1)
def _list_to_args(evaluation: Evaluation, members: list[Value], version: int = 2) -> Value:
    words = [_read(evaluation, str, member) for member in evaluation.members(members)]
    if version == 2:
        return _joined(words)
    return " ".join(words) if version == 1 and not any(map(_SPACE.search, words)) else ERROR


def _split_old_environment(text: str) -> dict[str, str]:
    """The text may name its separator in its first character."""
    return split_old_environment(text, text[0] if text.startswith(_NAMED_SEPARATORS) else ";")


@builtin("envV1ToV2", str, otherwise=undefined_first)
def _env_v1_to_v2(evaluation: Evaluation, text: str) -> Value:
    return _environment_text(_read(evaluation, _split_old_environment, text))


@builtin("mergeEnvironment", variadic=True)
def _merge_environment(evaluation: Evaluation, *texts: Value) -> Value:
    variables: dict[str, str] = {}
    for text in texts:
        if text is not UNDEFINED:
            variables |= _read(evaluation, split_environment, text)
    return _environment_text(variables)

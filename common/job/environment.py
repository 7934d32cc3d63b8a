"""A job's environment, in HTCondor's two syntaxes.

The attribute `Environment` holds `NAME=value` words, quoted like arguments. `Env` holds the old
syntax, in which semicolons separate the entries and nothing can be quoted.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from pybatchd.common.errors import UserError
from pybatchd.common.job.arguments import join_arguments, split_arguments

if TYPE_CHECKING:
    from pybatchd.common.classad import ClassAd


def job_environment(ad: ClassAd) -> dict[str, str]:
    """The variables that the job asks for. Raises UserError if an entry is malformed."""
    if text := ad.string("Environment"):
        return split_environment(text)
    return split_old_environment(ad.string("Env"))


def split_environment(text: str) -> dict[str, str]:
    return _variables(split_arguments(text))


def split_old_environment(text: str, separator: str = ";") -> dict[str, str]:
    entries = (entry.lstrip(" \t\r") for entry in text.replace("\n", separator).split(separator))
    return _variables(filter(None, entries))


def join_environment(variables: Mapping[str, str]) -> str:
    """The value of `Environment` that stands for these variables."""
    return join_arguments(f"{name}={value}" for name, value in variables.items())


def _variables(entries: Iterable[str]) -> dict[str, str]:
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name or not equals:
            raise UserError(
                f'The environment entry "{entry}" has no {"name" if equals else "equals sign"}.',
                """Write each entry as NAME=value, as in: environment = "A=1 B='two words'".""",
            )
        variables[name] = value
    return variables

"""A job's environment, in HTCondor's two syntaxes.

The attribute `Environment` holds `NAME=value` words, quoted like arguments. `Env` holds the old
syntax, in which semicolons separate the entries and nothing can be quoted.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.job.arguments import join_arguments, split_arguments

if TYPE_CHECKING:
    from pybatchd.common.classad import ClassAd


def job_environment(ad: ClassAd) -> dict[str, str]:
    """Return the variables that the job asks for. Raises UserError if an entry is malformed."""
    if text := ad.string("Environment"):
        return split_environment(text)
    return split_old_environment(ad.string("Env"))


def split_environment(text: str) -> dict[str, str]:
    return _variables(split_arguments(text))


def split_old_environment(text: str, separator: str = ";") -> dict[str, str]:
    entries = (entry.lstrip(" \t\r") for entry in text.replace("\n", separator).split(separator))
    return _variables(filter(None, entries))


def split_delimited_environment(text: str, usual_separator: str = ";") -> dict[str, str]:
    """Parse the old syntax as users write it, where a leading `|` or `;` names the separator."""
    return split_old_environment(text, text[0] if text.startswith(("|", ";")) else usual_separator)


def selected_variables(text: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a `getenv` value copies: all, none, or those that its patterns match."""
    # A single letter, such as N, is more likely the name of a variable.
    everything = parse_truth(text) if len(text) > 1 else None
    if everything is not None:
        return dict(environment) if everything else {}
    patterns = re.findall(r"[^,;\s]+", text.upper())
    barred = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"] * bool(barred)
    # In a list, `true` or `yes` stands for every variable.
    wanted = ["*" if pattern in ("TRUE", "YES") else pattern for pattern in wanted]
    return {
        name: value
        for name, value in environment.items()
        if _matches_any(name, wanted) and not _matches_any(name, barred)
    }


def _matches_any(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern) for pattern in patterns)


def join_environment(variables: Mapping[str, str]) -> str:
    """Return the value of `Environment` that stands for these variables."""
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

"""A job's environment. `Environment` holds it in the new syntax of `base.splitting`, and `Env` in the old."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from pybatchd.common.base.splitting import split_environment, split_old_environment
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.arguments import join_arguments

_LONGEST_REMEMBERED = 2**16
# Clusters that are submitted with `getenv` mostly have the same long text.
_split_recent = lru_cache(maxsize=8)(split_environment)


def job_environment(ad: ClassAd) -> dict[str, str]:
    """Return the variables that the job asks for. Raises UserError if an entry is malformed."""
    if text := ad.string("Environment"):
        return dict(_split_recent(text)) if len(text) <= _LONGEST_REMEMBERED else split_environment(text)
    return split_old_environment(ad.string("Env"))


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
    if not patterns:
        return {}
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

"""Refuses an argument of the wrong type by its name, before it can cause an obscure error further in."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from typing import SupportsFloat

from pybatchd.api.values import plain
from pybatchd.common.base.errors import UserError


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_flag(value: object) -> bool:
    return isinstance(value, int | None) and value in (True, False, None)


def _are_names(value: object) -> bool:
    # Looking into an iterator would use it up.
    return all(map(_is_text, value)) if isinstance(value, Collection) else isinstance(value, Iterable)


# A parameter has the same type in every call that has it. Jobs, counts, times and keywords are checked
# where they are converted.
_KINDS = (
    ("constraint name owner", "text", _is_text),
    ("reason schedd", "text", lambda value: value is None or _is_text(value)),
    ("log path", "a path", _is_path),
    ("home file", "a path", lambda value: value is None or _is_path(value)),
    ("history latest past_holds removed force keep_succeeded desktops", "True or False", _is_flag),
    ("attributes by rerun after", "a name or a list of names", _are_names),
    ("timeout", "a number of seconds", lambda value: isinstance(value, SupportsFloat | None)),
    ("items", "a list of items", lambda value: isinstance(value, Iterable | None)),
)
_KIND_OF = {name: (kind, fits) for names, kind, fits in _KINDS for name in names.split()}


def check_types(arguments: Mapping[str, object]) -> None:
    """Check a call's arguments, as `locals()` gives them at its start."""
    for name, value in arguments.items():
        if name in _KIND_OF:
            kind, fits = _KIND_OF[name]
            if not fits(value if name == "items" else plain(value)):
                raise UserError(f"{name}={value!r:.80} has the wrong type.", f"Give {kind}.")

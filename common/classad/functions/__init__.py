"""The built-in functions. Importing a module here registers its functions."""

from __future__ import annotations

from pybatchd.common.classad.compiler import constant
from pybatchd.common.classad.evaluation import Code
from pybatchd.common.classad.functions import (  # noqa: F401
    clock,
    command_lines,
    conversions,
    lists,
    numbers,
    patterns,
    reflection,
    site,
    string_lists,
    strings,
)
from pybatchd.common.classad.functions.registry import FORMS
from pybatchd.common.classad.tree import Call
from pybatchd.common.classad.values import ERROR


def is_function(name: str) -> bool:
    return name.lower() in FORMS or name.lower() == "ifthenelse"


def compile_call(call: Call) -> Code:
    """An unknown function or a wrong number of arguments gives ERROR, not a syntax error."""
    form = FORMS.get(call.name.lower())
    return (form and form(call.arguments)) or constant(ERROR)

"""The bindings' exceptions, and the refusal of the members that we lack."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import NoPoolError
from pybatchd.rpc.connection import UnreachableError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_is_debugging = False


class HTCondorException(Exception):
    """The only exception that `htcondor2` names. The older module also names its subclasses."""


class HTCondorIOError(HTCondorException, OSError, RuntimeError, ValueError):
    """A daemon or a file cannot be reached."""


class HTCondorLocateError(HTCondorIOError):
    """There is no such daemon."""


class HTCondorValueError(HTCondorException, ValueError, RuntimeError):
    """The request was refused."""


class UnsupportedError(AttributeError, NotImplementedError):
    """It is an AttributeError, so that a program can still test for a member with `hasattr`."""


def refuse(name: str) -> NoReturn:
    raise UnsupportedError(f"{name} is not part of pybatchd's version of HTCondor's bindings.")


def refusing(module: str) -> Callable[[str], NoReturn]:
    """Return the `__getattr__` of a module."""
    return lambda name: refuse(f"{module}.{name}")


class Partial:
    """A class of which we have only some members."""

    def __getattr__(self, name: str) -> Any:
        refuse(f"{type(self).__name__}.{name}")


def enable_debug() -> None:
    """Print each call to the pool on standard error."""
    global _is_debugging
    _is_debugging = True


def translated(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make a function raise the bindings' exceptions in place of ours."""

    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        if _is_debugging:
            print(f"{function.__qualname__}{arguments[1:]} {keywords or ''}", file=sys.stderr)
        try:
            return function(*arguments, **keywords)
        except UserError as error:
            kinds = {NoPoolError: HTCondorLocateError, UnreachableError: HTCondorIOError}
            kind = next((kinds[ours] for ours in kinds if isinstance(error, ours)), HTCondorValueError)
            is_in_file = error.where and not error.where.path.startswith("<")
            raise kind(str(error if is_in_file else error.as_notice()._replace(where=None))) from None

    return call

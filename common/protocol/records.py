"""Records with typed fields, and the check of what arrives from the network or the disk against those types.

`Record` does what `attrs.define` does. It exists because every command sends messages, and importing attrs
and building the message classes with it would double the time that a command takes to start.
"""

from __future__ import annotations

import math
import types
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from typing import Any, Self, TypeVar, dataclass_transform

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.frames import ProtocolError

_Value = TypeVar("_Value")
_Check = Callable[[Any], Any]

_ATTRIBUTE_TYPES = {bool, int, float, str, Expr}
_SCALAR_TYPES: frozenset[type] = frozenset({bool, int, str, bytes, types.NoneType})
# A record's `repr` may reach a log, so it leaves out the fields with these names.
_PRIVATE_FIELDS = frozenset({"ticket", "secret", "login", "environment", "machine_ad"})


def new(factory: Callable[[], _Value]) -> _Value:
    """Declare a field's default that is made anew for each record, as in `names: list[str] = new(list)`."""
    return typing.cast(_Value, factory)


@dataclass_transform()
class Record:
    """A subclass gets `__init__`, `==` and `repr` from its annotations.

    A field is a bool, int, float, str, bytes, enum, ClassAd or record, a list or str-keyed dict of those, or
    one of those `| None`. `vars(record)` gives the fields.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__match_args__ = tuple(cls.__annotations__)  # type: ignore[attr-defined, misc]

    def __init__(self, *values: object, **fields: object) -> None:
        """Only the first record of each class comes here, so a class that is never used costs nothing."""
        initialize = type(self).__init__ = _compile_init(type(self))  # type: ignore[method-assign]
        initialize(self, *values, **fields)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name not in _PRIVATE_FIELDS)
        return f"{type(self).__name__}({', '.join(shown)})"

    def replace(self, **changes: object) -> Self:
        """Return a copy with these fields changed."""
        return type(self)(**vars(self) | changes)


def _compile_init(kind: type) -> Any:
    """Generate the class's `__init__`, which is several times faster than a loop over the fields."""
    defaults = dict(vars(kind))
    parameters, body = ["self"], ["pass"]
    for name in kind.__annotations__:
        default = f"defaults[{name!r}]"
        parameters.append(f"{name}={default}" if name in defaults else name)
        value = f"{name}() if {name} is {default} else {name}" if callable(defaults.get(name)) else name
        body.append(f"self.{name} = {value}")
    scope: dict[str, Any] = {"defaults": defaults}
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", scope)
    scope["__init__"].__qualname__ = kind.__name__
    return scope["__init__"]


def to_record(kind: type[_Value], fields: object) -> _Value:
    """Build a Record or an attrs class from its plain form, checking the type of each field.

    An unknown field raises ProtocolError, because ignoring it could mean ignoring a limit.
    """
    plain_types, checks = _field_checks(typing.cast(type, kind))
    if type(fields) is not dict:
        raise ProtocolError(f"{kind.__name__} is not a map")
    name = ""
    checked = fields.copy()
    try:
        for name, value in fields.items():
            if type(value) not in plain_types[name]:
                checked[name] = checks[name](value)
    except KeyError:
        raise ProtocolError(f"{kind.__name__} has no field {name[:80]!r}") from None
    except ValueError as error:
        raise ProtocolError(f"{kind.__name__}.{name} {str(error)[:200]}") from None
    try:
        return kind(**checked)
    except TypeError as error:
        raise ProtocolError(str(error)) from None


@cache
def _field_checks(kind: type) -> tuple[dict[str, frozenset[type]], dict[str, _Check]]:
    """Return, by field, the scalar types that need no check, and the check for any other value."""
    hints = typing.get_type_hints(kind)
    return (
        {name: _SCALAR_TYPES.intersection(_choices(hint)) for name, hint in hints.items()},
        {name: _check_for(hint) for name, hint in hints.items()},
    )


def _choices(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)


def _check_for(hint: Any) -> _Check:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if len(_choices(hint)) > 1:
        (present,) = (_check_for(argument) for argument in arguments if argument is not types.NoneType)
        return lambda value: None if value is None else present(value)
    if origin is list:
        as_list, member = _exactly(list), _check_for(arguments[0])
        return lambda value: list(map(member, as_list(value)))
    if origin is dict:
        as_dict, key, member = _exactly(dict), _exactly(str), _check_for(arguments[1])
        return lambda value: {key(name): member(each) for name, each in as_dict(value).items()}
    if hint is ClassAd:
        return to_ad
    if hint is float:
        return _to_float
    if issubclass(hint, Enum):
        return typing.cast(_Check, hint)
    if issubclass(hint, Record) or hasattr(hint, "__attrs_attrs__"):
        return partial(to_record, hint)
    return _exactly(hint)


def _exactly(kind: type) -> _Check:
    def check(value: object) -> object:
        if type(value) is not kind:
            raise ValueError(f"is {type(value).__name__}, not {kind.__name__}")
        return value

    return check


def _to_float(value: object) -> float:
    if not isinstance(value, (float, int)) or not math.isfinite(value):
        raise ValueError("is not a finite number")
    return float(value)


def to_ad(value: object) -> ClassAd:
    if (
        type(value) is not dict
        or not _ATTRIBUTE_TYPES.issuperset(map(type, value.values()))
        or bytes in map(type, value)
    ):
        raise ValueError("is not a ClassAd")
    return ClassAd(value)

"""Typed messages: who may send which, and checking what arrives against the annotations."""

from __future__ import annotations

import math
import types
import typing
from collections.abc import Callable
from enum import Enum, StrEnum
from functools import cache
from typing import Any, TypeVar

import attrs

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.frames import Fields, ProtocolError, encode_frame


class Role(StrEnum):
    CLIENT = "client"
    MASTER = "master"
    COLLECTOR = "collector"
    NEGOTIATOR = "negotiator"
    SCHEDD = "schedd"
    SHADOW = "shadow"
    STARTD = "startd"
    STARTER = "starter"
    DAGMAN = "dagman"


class Message:
    """Subclasses are attrs classes under `@sent_by`.

    A field is a bool, int, float, str, bytes, enum, ClassAd or attrs record, a list or str-keyed dict of
    those, or one of those `| None`.
    """

    __slots__ = ()


_Kind = TypeVar("_Kind", bound=type[Message])
_Record = TypeVar("_Record")
_Check = Callable[[Any], Any]

# Each message by name, with the roles that may send it.
SENDERS: dict[str, tuple[type[Message], frozenset[Role]]] = {}
_ATTRIBUTE_TYPES = {bool, int, float, str, Expr}
_SELF_EVIDENT: frozenset[type] = frozenset({bool, int, str, bytes, types.NoneType})


def sent_by(*roles: Role) -> Callable[[_Kind], _Kind]:
    def register(kind: _Kind) -> _Kind:
        if kind.__name__ in SENDERS:
            raise TypeError(f"two messages are named {kind.__name__}")
        SENDERS[kind.__name__] = (kind, frozenset(roles))
        return kind

    return register


def encode(message: Message) -> bytes:
    return encode_frame(type(message).__name__, message)


def decode(kind: str, fields: Fields, sender: Role) -> Message:
    if kind not in SENDERS:
        raise ProtocolError(f"{kind[:80]!r} is not a message that this daemon takes")
    message_type, roles = SENDERS[kind]
    if sender not in roles:
        raise ProtocolError(f"a {sender} may not send {kind}")
    return to_record(message_type, fields)


def to_record(kind: type[_Record], fields: object) -> _Record:
    """Build a message or record from its plain form. An unknown field is refused: it may be a limit."""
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
    """For each field, the types that need no further look, and the check for any other."""
    hints = typing.get_type_hints(kind)
    return (
        {name: _SELF_EVIDENT.intersection(_choices(hint)) for name, hint in hints.items()},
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
        return lambda value: [member(each) for each in as_list(value)]
    if origin is dict:
        as_dict, key, member = _exactly(dict), _exactly(str), _check_for(arguments[1])
        return lambda value: {key(name): member(each) for name, each in as_dict(value).items()}
    if hint is ClassAd:
        return to_ad
    if hint is float:
        return _to_float
    if issubclass(hint, Enum):
        return typing.cast(_Check, hint)
    if attrs.has(hint):
        return lambda value: to_record(hint, value)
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

"""What the fuzzer starts from: whole inputs, and words to splice into them."""

import enum
import re
import types
import typing
from pathlib import Path

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.classad.functions.registry import FORMS
from pybatchd.common.config.declarations import declared
from pybatchd.common.protocol import frames, schema
from pybatchd.common.protocol.records import Record
from pybatchd.common.userlog.events import Event, EventType
from pybatchd.common.userlog.writer import format_event

_SEEDS = Path(__file__).parent / "seeds"
_SOURCE = Path(frames.__file__).parent.parent
_PLAIN = {bool: True, int: 7, float: 1.5, str: "text", bytes: b"\0\xff"}
_ODD_WORDS = [
    "9223372036854775808",
    "1e999",
    "-1",
    "\xa0",
    "\u0130",
    "\u0663",
    "\xb2",
    "\u2028",
    "$(",
    "\\\n",
]


def seeds(target):
    """In a file of seeds, a line of `====` starts the next one."""
    if target == "wire":
        return [frames.pack((name, _example(kind))) for name, kind in schema.MESSAGES.items()]
    found = (_SEEDS / f"{target}.txt").read_bytes().split(b"\n====\n")
    if target == "userlog":
        found = [seed + b"\n" for seed in found]
        found += [format_event(Event(number, 1, 0, 1e9, {})).encode() for number in EventType]
    return found


def words(target):
    if target == "wire":
        return []
    found = list(_ODD_WORDS)
    if target == "classad":
        found += [f"{name}(" for name in FORMS]
    elif target == "config":
        found += [f"\n{setting.name} = " for setting in declared()]
    elif target in ("submit", "dag"):
        # Every word in quotes in the parser's source, which takes in its keywords.
        for path in (_SOURCE / target).rglob("*.py"):
            found += re.findall(r'"([A-Za-z][\w-]{2,40})"', path.read_text("utf-8"))
    return sorted({word.encode() for word in found})


def _example(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _example(arguments[0])
    if origin is list:
        return [_example(arguments[0])]
    if origin is dict:
        return {"key": _example(arguments[1])}
    if hint is ClassAd:
        return {"Cpus": 1, "Name": "x", "Start": Expr("A > 1.5")}
    if issubclass(hint, enum.Enum):
        return next(iter(hint)).value
    if issubclass(hint, Record):
        return {name: _example(each) for name, each in typing.get_type_hints(hint).items()}
    return _PLAIN[hint]

"""ClassAds and expressions with the types and the printed forms of `classad2`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, Self

from pybatchd.api.bindings.errors import Partial
from pybatchd.api.values import plain
from pybatchd.common import classad as ours
from pybatchd.common.classad import formats, tree
from pybatchd.common.classad.parser import tree_of
from pybatchd.common.classad.printer import INDENTED, NATIVE, print_tree, print_value
from pybatchd.common.classad.values import MAX_INTEGER, MIN_INTEGER, AbsTime, RelTime


class ClassAdException(Exception):
    """The only exception that `classad2` names."""


class ClassAdParseError(ClassAdException, ValueError, SyntaxError, RuntimeError):
    """Text is not an ad or an expression."""


class Value(IntEnum):
    Error = 1
    Undefined = 2


def parsed(text: str) -> tree.Node:
    try:
        return tree_of(text)
    except ours.ParseError as error:
        raise ClassAdParseError(f"Unable to parse {text!r:.80}: {error}") from None


class ExprTree(Partial):
    def __init__(self, expr: object = None) -> None:
        text = expr._expr.text if isinstance(expr, ExprTree) else "undefined" if expr is None else str(expr)
        self._expr: ours.Expr = ours.Expr(print_tree(parsed(text)))
        # The ad in which it is evaluated by default. Only the older module has one.
        self._scope: ClassAd | None = None

    def eval(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Any:
        scope = self._scope if scope is None else scope
        converter = ClassAd() if scope is None else scope
        if isinstance(node := parsed(self._expr.text), tree.ListOf):
            # HTCondor leaves a list's members unevaluated.
            return converter._from_tree(node)
        return converter._python(self._evaluate(scope, target))

    def simplify(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Self:
        return type(self)(print_value(self._evaluate(self._scope if scope is None else scope, target)))

    def _evaluate(self, *ads: ClassAd | None) -> ours.Value:
        scope, target = (None if ad is None else ad._ad for ad in ads)
        return ours.evaluate(self._expr, scope, target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and self._expr == other._expr

    def __repr__(self) -> str:
        return print_value(self._expr, NATIVE)

    def __str__(self) -> str:
        return print_value(self._expr, INDENTED)


class ClassAd(Partial, MutableMapping[str, Any]):
    def __init__(self, input: str | Mapping[str, Any] | None = None) -> None:
        self._ad = ours.ClassAd()
        if isinstance(input, str):
            if not isinstance(node := parsed(input), tree.Record):
                raise ClassAdParseError(f"{input!r:.80} is not a ClassAd, such as [a = 1].")
            self._ad.update({name: _attribute_of(field) for name, field in node.fields})
        elif isinstance(input, Mapping):
            self.update(input)
        elif input is not None:
            raise TypeError("a ClassAd is made from a str or a dict.")

    @classmethod
    def _of(cls, ad: ours.ClassAd) -> Self:
        wrapped = cls()
        wrapped._ad = ours.ClassAd(ad.flat())
        return wrapped

    def __getitem__(self, key: str) -> Any:
        attribute = self._ad[_name(key)]
        return self._from_tree(parsed(attribute.text)) if isinstance(attribute, ours.Expr) else attribute

    def __setitem__(self, key: str, value: object) -> None:
        self._ad[_name(key)] = _attribute(value)

    def __delitem__(self, key: str) -> None:
        del self._ad[_name(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._ad, key=lambda name: (len(name), name.lower())))

    def __len__(self) -> int:
        return len(self._ad)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassAd) and self._ad == other._ad

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (print_value(self._ad),)

    def __repr__(self) -> str:
        return print_value(self._ad, NATIVE)

    def __str__(self) -> str:
        return print_value(self._ad, INDENTED)

    def eval(self, attr: str) -> Any:
        return self.lookup(attr).eval(self)

    def lookup(self, attr: str) -> ExprTree:
        return self._expression(ours.unparse(self._ad[_name(attr)]))

    def matches(self, ad: ClassAd) -> bool:
        """Whether the other ad's Requirements hold against this one."""
        return ours.holds(ad._ad.get("Requirements"), ad._ad, self._ad)

    def symmetricMatch(self, ad: ClassAd) -> bool:
        return ours.matches(self._ad, ad._ad)

    def printOld(self) -> str:
        return "".join(formats.format_long(ours.ClassAd({name: self._ad[name]})) for name in self)

    def printJson(self) -> str:
        return json.dumps(formats.to_json(self._ad), indent=2)

    def _expression(self, text: str) -> ExprTree:
        return ExprTree(text)

    def _python(self, value: ours.Value) -> Any:
        if isinstance(value, AbsTime):
            return datetime.fromtimestamp(value.seconds, UTC)
        if isinstance(value, RelTime):
            return float(value.seconds)
        if isinstance(value, list | ours.ClassAd):
            return self._from_tree(parsed(print_value(value)))
        return Value.Undefined if value is ours.UNDEFINED else Value.Error if value is ours.ERROR else value

    def _from_tree(self, node: tree.Node) -> Any:
        match node:
            case tree.Literal(value):
                return self._python(value)
            case tree.ListOf(members):
                return list(map(self._from_tree, members))
            case tree.Record():
                return type(self)(print_tree(node))
            case tree.Call(name, [tree.Literal(str())]) if name.lower() == "abstime":
                return ExprTree(print_tree(node)).eval()
        literal = _attribute_of(node)
        return self._expression(literal.text) if isinstance(literal, ours.Expr) else literal


def _name(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError("the keys of a ClassAd are strings.")
    return key


def _attribute_of(node: tree.Node) -> ours.Attribute:
    return ours.attribute_from(ours.Expr(print_tree(node)))


def _attribute(value: object) -> ours.Attribute:
    match value := plain(value):
        case None | Value():
            return ours.Expr("error" if value is Value.Error else "undefined")
        case bool() | float() | str():
            return value
        case int() if MIN_INTEGER <= value <= MAX_INTEGER:
            return int(value)
        case bytes():
            return value.decode(errors="surrogateescape")
        case ExprTree():
            return ours.attribute_from(value._expr)
        case datetime():
            return ours.Expr(print_value(AbsTime(int(value.timestamp()))))
        case Mapping():
            return ours.Expr(print_value(ClassAd(value)._ad))
        case Iterable():
            return ours.Expr("{ " + ",".join(ours.unparse(_attribute(each)) for each in value) + " }")
    raise TypeError(f"{value!r:.80} cannot be a value in a ClassAd.")


def quote(input: str) -> str:
    return print_value(input, NATIVE)


def unquote(input: str) -> str:
    if not isinstance(text := _attribute_of(parsed(input)), str):
        raise ClassAdParseError(f"{input!r:.80} is not a quoted string.")
    return text

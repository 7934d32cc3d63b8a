"""The ClassAd: attributes under names in any letter case."""

from __future__ import annotations

import math
from collections.abc import ItemsView, Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from pybatchd.common.classad.values import UNDEFINED, Attribute, Expr, Value

if TYPE_CHECKING:
    from collections.abc import Callable

    Evaluate = Callable[[Attribute, "ClassAd | None", "ClassAd | None", float | None], Value]

HIDDEN = Expr("undefined")


@lru_cache(maxsize=256)
def _spellings_of(names: tuple[str, ...]) -> dict[str, str]:
    return {name.lower(): name for name in names}


@cache
def load_evaluator() -> Evaluate:
    from pybatchd.common.classad.evaluator import evaluate

    return evaluate


class ClassAd:
    """A set of named attributes. Names that it lacks are looked up in its parent.

    An ad hides an attribute of its parent by setting it to HIDDEN. That is how a job lacks an attribute
    that its cluster has: `get`, `in` and `flat` then treat the attribute as absent.

    Ads with the same names share one table of spellings until one of them gains or loses a name.
    `stored` holds the ad's own attributes by their spelling; only the evaluator reads it directly.
    """

    __slots__ = ("_shares_spellings", "_spellings", "parent", "stored")

    def __init__(self, mapping: Mapping[str, Attribute] | None = None, parent: ClassAd | None = None) -> None:
        self.parent = parent
        self.stored: dict[str, Attribute] = dict(mapping) if mapping else {}
        self._spellings = _spellings_of(tuple(self.stored))
        self._shares_spellings = True
        if len(self._spellings) != len(self.stored):
            self.stored = {self._spellings[name.lower()]: kept for name, kept in self.stored.items()}

    def get(self, name: str) -> Attribute | None:
        """Return the attribute as it is stored, without evaluating it."""
        attribute = self.stored.get(name)
        if attribute is None:
            attribute = self.find(name.lower())
        if type(attribute) is Expr and attribute.text == HIDDEN.text and self._hides(name.lower()):
            return None
        return attribute

    def _hides(self, key: str) -> bool:
        """Whether an attribute that is set to `undefined` hides one of a parent ad."""
        if self.parent is None:
            return False
        return self.parent.find(key) is not None if key in self._spellings else self.parent._hides(key)

    def find(self, key: str) -> Attribute | None:
        """Like `get`, for a name that is already in lower case. It returns HIDDEN too."""
        ad: ClassAd | None = self
        while ad is not None:
            if key in ad._spellings:
                return ad.stored[ad._spellings[key]]
            ad = ad.parent
        return None

    def __getitem__(self, name: str) -> Attribute:
        attribute = self.stored.get(name)
        if attribute is None and (attribute := self.find(name.lower())) is None:
            raise KeyError(name)
        return attribute

    def __setitem__(self, name: str, attribute: Attribute) -> None:
        if name not in self.stored:
            spellings = self._private_spellings() if self._shares_spellings else self._spellings
            name = spellings.setdefault(name.lower(), name)
        self.stored[name] = attribute

    def __delitem__(self, name: str) -> None:
        if self.pop(name) is None:
            raise KeyError(name)

    def pop(self, name: str) -> Attribute | None:
        """Remove and return the ad's own attribute, if it has one. The parent keeps its own."""
        key = name.lower()
        if key not in self._spellings:
            return None
        return self.stored.pop(self._private_spellings().pop(key))

    def _private_spellings(self) -> dict[str, str]:
        if self._shares_spellings:
            self._spellings = dict(self._spellings)
            self._shares_spellings = False
        return self._spellings

    def update(self, mapping: Mapping[str, Attribute] | ClassAd) -> None:
        stored = self.stored
        for name, attribute in mapping.items():
            if name in stored:
                stored[name] = attribute
            else:
                self[name] = attribute

    def __contains__(self, name: str) -> bool:
        attribute = self.stored.get(name)
        if attribute is None:
            attribute = self.find(name.lower())
        return self.get(name) is not None if type(attribute) is Expr else attribute is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.flat())

    def __len__(self) -> int:
        return len(self.stored if self.parent is None else self.flat())

    def __bool__(self) -> bool:
        return True

    def own(self) -> dict[str, Attribute]:
        """Return a new dict of the ad's own attributes."""
        return dict(self.stored)

    def flat(self) -> dict[str, Attribute]:
        """Return a new dict of the ad's own and inherited attributes."""
        if self.parent is None:
            return dict(self.stored)
        merged = self.parent.flat()
        if self.parent.parent is None:
            overridden = self._spellings.keys() & self.parent._spellings.keys()
            alike = merged | self.stored
            if len(alike) == len(merged) + len(self.stored) - len(overridden):
                for key in overridden:
                    if type(own := alike[self._spellings[key]]) is Expr and own.text == HIDDEN.text:
                        del alike[self._spellings[key]]
                return alike
        for key, name in self._spellings.items():
            inherited = self.parent._spelling(key)
            own = self.stored[name]
            if inherited is not None and type(own) is Expr and own.text == HIDDEN.text:
                merged.pop(inherited, None)
            else:
                merged[name if inherited is None else inherited] = own
        return merged

    def _spelling(self, key: str) -> str | None:
        inherited = None if self.parent is None else self.parent._spelling(key)
        return self._spellings.get(key) if inherited is None else inherited

    def items(self) -> ItemsView[str, Attribute]:
        return self.flat().items()

    def copy(self) -> ClassAd:
        """Return a new ad with the same attributes and the same parent."""
        return ClassAd(self.stored, self.parent)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassAd) and self._typed() == other._typed()

    def _typed(self) -> dict[str, tuple[type, Attribute]]:
        # To Python, 1, 1.0 and True are equal.
        return {name.lower(): (type(attribute), attribute) for name, attribute in self.items()}

    def __repr__(self) -> str:
        return f"ClassAd({self.flat()!r})"

    def evaluate(self, name: str, target: ClassAd | None = None, now: float | None = None) -> Value:
        attribute = self.stored.get(name)
        if attribute is None:
            attribute = self.find(name.lower())
            if attribute is None:
                return UNDEFINED
        return load_evaluator()(attribute, self, target, now) if isinstance(attribute, Expr) else attribute

    # Daemons call these four getters more than anything else, so each skips `evaluate` for a plain value.

    def string(
        self, name: str, default: str = "", *, target: ClassAd | None = None, now: float | None = None
    ) -> str:
        plain = self.stored.get(name) or self.find(name.lower())
        value = self.evaluate(name, target, now) if type(plain) is Expr else plain
        return value if isinstance(value, str) else default

    def integer(
        self, name: str, default: int = 0, *, target: ClassAd | None = None, now: float | None = None
    ) -> int:
        """Evaluate to an integer. As in HTCondor, a real is truncated and a boolean is 0 or 1."""
        if type(plain := self.stored.get(name)) is int or type(plain := self.find(name.lower())) is int:
            return plain
        value = self.evaluate(name, target, now) if type(plain) is Expr else plain
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return int(value)
        return default

    def number(
        self, name: str, default: float = 0.0, *, target: ClassAd | None = None, now: float | None = None
    ) -> float:
        """Evaluate to a float. A boolean is 0 or 1, and NaN, which cannot be sorted, gives the default."""
        plain = self.get(name)
        value = self.evaluate(name, target, now) if type(plain) is Expr else plain
        return float(value) if isinstance(value, (int, float)) and not math.isnan(value) else default

    def boolean(self, name: str, default: bool = False) -> bool:
        """Evaluate to a boolean. A number is true unless it is zero."""
        plain = self.get(name)
        value = self.evaluate(name) if type(plain) is Expr else plain
        return bool(value) if isinstance(value, (int, float)) else default

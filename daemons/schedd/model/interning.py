"""Saves memory on jobs that are submitted one by one, by keeping what they have in common once."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

from pybatchd.common.classad import ClassAd

_MAX_BASES = 256

_Value = TypeVar("_Value", bound=Hashable)
_recent = lru_cache(maxsize=1024)(lambda value: value)


def interned(value: _Value) -> _Value:
    """Return an equal value that was seen recently, if there is one, so that this copy can be freed."""
    return cast(_Value, _recent(value))


class AdInterner:
    """Remembers recent cluster ads, so that similar ones can inherit from them."""

    def __init__(self) -> None:
        self._bases: dict[tuple[object, ...], ClassAd] = {}

    def intern(self, ad: ClassAd) -> ClassAd:
        """Return an equal ad. For a cluster of one job, it holds only its differences from an earlier ad."""
        attributes = ad.own()
        if attributes.get("TotalSubmitProcs") != 1:
            return ClassAd(attributes)
        kind = (attributes.get("User"), *attributes)
        if base := self._bases.get(kind):
            pairs = zip(attributes.items(), base.stored.values(), strict=True)
            # The types are compared too, because 1, 1.0 and True are equal in Python.
            own = {name: mine for (name, mine), its in pairs if mine != its or type(mine) is not type(its)}
            if len(own) <= len(attributes) // 3:
                return ClassAd(own, base)
        if len(self._bases) >= _MAX_BASES:
            self._bases.clear()
        base = self._bases[kind] = ClassAd(attributes)
        return ClassAd({}, base)

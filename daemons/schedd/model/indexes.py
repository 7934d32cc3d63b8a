"""An index lists items by key, in the order in which they were added. It keeps no key without items."""

from __future__ import annotations

from typing import TypeVar

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


class Index(dict[_Key, dict[_Item, None]]):
    def add(self, key: _Key, item: _Item) -> None:
        self.setdefault(key, {})[item] = None

    def discard(self, key: _Key, item: _Item) -> None:
        if items := self.get(key):
            items.pop(item, None)
            if not items:
                del self[key]

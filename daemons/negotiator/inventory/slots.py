"""The slots of the pool, as the collector reports them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from pybatchd.common.classad import ClassAd, Expr, referenced_closure
from pybatchd.common.job.resources import resource_names

Amounts = dict[str, float]

_UNAVAILABLE_STATES = ("Claimed", "Preempting", "Matched", "Drained")
_ALWAYS_READ = ("requirements", "rank", "slotweight")
_VOLATILE = re.compile(r"\bcurrenttime\b|\b(?:\w*time|random|eval)\s*\(", re.IGNORECASE)


def is_volatile(expressions: Iterable[Expr]) -> bool:
    """Whether one of them may give another value later, with no ad having changed."""
    return any(_VOLATILE.search(expression.text) for expression in expressions)


def is_enough(have: Mapping[str, float], need: Mapping[str, float]) -> bool:
    # Fractions of a concurrency limit do not add up exactly.
    return all(amount <= have.get(name, 0) + 1e-9 for name, amount in need.items())


def add(amounts: Mapping[str, float], more: Iterable[Mapping[str, float]]) -> Amounts:
    total = dict(amounts)
    for each in more:
        for name in total:
            total[name] += each.get(name, 0)
    return total


def take(free: Amounts, need: Mapping[str, float]) -> None:
    for name, amount in need.items():
        free[name] = max(free.get(name, 0) - amount, 0)


def weight_of(slot: ClassAd) -> float:
    weight = slot.number("SlotWeight", -1, now=0)
    return weight if 0 <= weight < 1e12 else max(slot.integer("Cpus"), 0)


class SlotView(NamedTuple):
    """What certain jobs can see of a slot, apart from its resources."""

    # Equal for slots that those jobs cannot tell apart.
    signature: str
    # Lower-case names that the slot's side of the match may look up in a job.
    reads: frozenset[str]
    is_volatile: bool


class ClaimUsage(NamedTuple):
    """All that the accounts need to know of a claim."""

    submitter: str
    weight: float
    schedd: str
    preempted_for: str


class Slot:
    def __init__(self, name: str, ad: ClassAd, startd: str) -> None:
        self.name = name
        self.ad = ad
        self.startd = startd
        self.is_partitionable = ad.boolean("PartitionableSlot")
        self.parent = ad.string("ParentSlot")
        self.amounts: Amounts = {resource: max(ad.integer(resource), 0) for resource in resource_names(ad)}
        self.weight = weight_of(ad)
        state = ad.string("State")
        self.is_claimed = not self.is_partitionable and state != "Unclaimed" and bool(ad.string("RemoteUser"))
        self.is_on_offer = not (self.is_claimed or self.parent or state in _UNAVAILABLE_STATES)
        self.submitter = ad.string("RemoteUser")
        self.schedd = ad.string("RemoteScheddName")
        self.match = ad.string("MatchId")
        self.current_rank = ad.number("CurrentRank", math.inf)
        self.is_recalled = ad.boolean("Recalled")
        self.preempted_for = ad.string("PreemptingUser")
        # Claims are numbered in the order in which they were first seen.
        self.serial = 0
        self._outlines: dict[frozenset[str], SlotView] = {}
        self._with_gpus: dict[str, Slot] = {}

    @property
    def share(self) -> ClaimUsage:
        return ClaimUsage(self.submitter, self.weight, self.schedd, self.preempted_for)

    def having(self, amounts: Mapping[str, float]) -> ClassAd:
        """The ad as it would be with these resources."""
        return ClassAd(amounts, parent=self.ad)

    def with_gpus_of(self, child: Slot) -> Slot:
        """As it would be with a dynamic slot's GPUs among its available ones."""
        lists = (slot.ad.get("AvailableGPUs") for slot in (self, child))
        members = (each.text.strip()[1:-1].strip() for each in lists if isinstance(each, Expr))
        text = "{" + ", ".join(filter(None, members)) + "}"
        if text not in self._with_gpus:
            ad = ClassAd({"AvailableGPUs": Expr(text)}, parent=self.ad)
            self._with_gpus[text] = Slot(self.name, ad, self.startd)
        return self._with_gpus[text]

    def outline(self, names: frozenset[str]) -> SlotView:
        """`names` are those that the jobs and the negotiator's policies read."""
        if names not in self._outlines:
            self._outlines[names] = _outliner(names).outline(self)
        return self._outlines[names]


class _Outliner:
    """Most slots look like the one before them, and then get the very same outline."""

    def __init__(self, names: frozenset[str]) -> None:
        self._names = [*names, *_ALWAYS_READ]
        self._reached: list[str] = []
        self._last: tuple[object, SlotView] | None = None

    def outline(self, slot: Slot) -> SlotView:
        if self._last is None or self._last[0] != self._looks(slot):
            resources = [name.lower() for name in slot.amounts]
            self._reached = sorted(referenced_closure(slot.ad, self._names).difference(resources))
            self._last = self._looks(slot), self._draw(slot, resources)
        return self._last[1]

    def _looks(self, slot: Slot) -> object:
        values = list(map(slot.ad.find, self._reached))
        formulas = [each for each in map(slot.ad.get, slot.amounts) if isinstance(each, Expr)]
        # To Python 1, 1.0 and True are equal, but not to `=?=`.
        return slot.is_partitionable, list(slot.amounts), formulas, values, list(map(type, values))

    def _draw(self, slot: Slot, resources: list[str]) -> SlotView:
        seen = {name: value for name in self._reached if (value := slot.ad.find(name)) is not None}
        expressions = [value for value in seen.values() if isinstance(value, Expr)]
        requests = frozenset(f"request{name}" for name in resources)
        return SlotView(
            repr((slot.is_partitionable, resources, seen)),
            requests.union(*(expression.references for expression in expressions)),
            is_volatile(expressions),
        )


_outliner = lru_cache(maxsize=256)(_Outliner)


class Inventory:
    def __init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        # How many claims there are of each kind.
        self.shares: Counter[ClaimUsage] = Counter()
        self.last_serial = 0
        # Rises whenever a slot that suited no job before may do so now.
        self.version = 0

    def put(self, name: str, ad: ClassAd, startd: str) -> Slot:
        slot, before = Slot(name, ad, startd), self.slots.get(name)
        if before and before.is_claimed and slot.is_claimed and before.match == slot.match:
            slot.serial = before.serial
            # This ad may have crossed the recall.
            slot.is_recalled |= before.is_recalled
        elif slot.is_claimed:
            slot.serial = self.last_serial = self.last_serial + 1
        self._count(before, -1)
        self._count(slot, 1)
        self.slots[name] = slot
        self.version += 1
        return slot

    def drop(self, name: str) -> None:
        self._count(self.slots.pop(name, None), -1)
        self.version += 1

    def clear(self) -> None:
        self.slots.clear()
        self.shares.clear()

    def has_claim(self, name: str, ad: ClassAd) -> bool:
        """Whether the ad shows a claim that is known already."""
        slot = self.slots.get(name)
        return slot is not None and slot.is_claimed and slot.match == ad.get("MatchId")

    def claims(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.is_claimed]

    def weight(self) -> float:
        return sum(slot.weight for slot in self.slots.values())

    def _count(self, slot: Slot | None, change: int) -> None:
        if slot and slot.is_claimed:
            share = slot.share
            self.shares[share] += change
            if not self.shares[share]:
                del self.shares[share]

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
    """Return whether an expression may change its value although no ad changes."""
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


def withhold(free: Amounts, need: Mapping[str, float]) -> None:
    """Take what is free of `need`. Unlike with `take`, an overdrawn amount stays negative."""
    for name, amount in need.items():
        free[name] -= max(min(amount, free[name]), 0)


def weight_of(slot: ClassAd) -> float:
    weight = slot.number("SlotWeight", -1, now=0)
    return weight if 0 <= weight < 1e12 else max(slot.integer("Cpus"), 0)


class SlotView(NamedTuple):
    """What an autocluster's jobs can see of a slot, apart from its resources."""

    # The signature is equal for slots that those jobs cannot tell apart.
    signature: str
    # Lower-case names that the slot's side of the match may look up in a job.
    reads: frozenset[str]
    is_volatile: bool


class ClaimUsage(NamedTuple):
    """What accounting needs to know of a claim."""

    submitter: str
    weight: float
    schedd: str
    preempted_for: str


class Slot:
    """A slot's ad, with the attributes that matching reads already evaluated."""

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
        self._views: dict[frozenset[str], SlotView] = {}
        self._with_gpus: dict[str, Slot] = {}

    @property
    def usage(self) -> ClaimUsage:
        return ClaimUsage(self.submitter, self.weight, self.schedd, self.preempted_for)

    def having(self, amounts: Mapping[str, float]) -> ClassAd:
        """Return the ad as it would be with these resources."""
        return ClassAd(amounts, parent=self.ad)

    def with_gpus_of(self, child: Slot) -> Slot:
        """Return this slot as it would be if its dynamic slot `child` gave its GPUs back."""
        lists = (slot.ad.get("AvailableGPUs") for slot in (self, child))
        members = (each.text.strip()[1:-1].strip() for each in lists if isinstance(each, Expr))
        text = "{" + ", ".join(filter(None, members)) + "}"
        if text not in self._with_gpus:
            ad = ClassAd({"AvailableGPUs": Expr(text)}, parent=self.ad)
            self._with_gpus[text] = Slot(self.name, ad, self.startd)
        return self._with_gpus[text]

    def view(self, names: frozenset[str]) -> SlotView:
        """Return what can be seen of the slot through `names`, which jobs and policies read."""
        if names not in self._views:
            self._views[names] = _view_maker(names).view(self)
        return self._views[names]


class _ViewMaker:
    """Makes slot views. Most slots look like the previous one, and then share its view."""

    def __init__(self, names: frozenset[str]) -> None:
        self._names = [*names, *_ALWAYS_READ]
        self._reached: list[str] = []
        self._last: tuple[object, SlotView] | None = None

    def view(self, slot: Slot) -> SlotView:
        if self._last is None or self._last[0] != self._fingerprint(slot):
            resources = [name.lower() for name in slot.amounts]
            self._reached = sorted(referenced_closure(slot.ad, self._names).difference(resources))
            self._last = self._fingerprint(slot), self._make(slot, resources)
        return self._last[1]

    def _fingerprint(self, slot: Slot) -> object:
        values = list(map(slot.ad.find, self._reached))
        formulas = [each for each in map(slot.ad.get, slot.amounts) if isinstance(each, Expr)]
        # To Python 1, 1.0 and True are equal, but not to `=?=`.
        return slot.is_partitionable, list(slot.amounts), formulas, values, list(map(type, values))

    def _make(self, slot: Slot, resources: list[str]) -> SlotView:
        seen = {name: value for name in self._reached if (value := slot.ad.find(name)) is not None}
        expressions = [value for value in seen.values() if isinstance(value, Expr)]
        requests = frozenset(f"request{name}" for name in resources)
        return SlotView(
            repr((slot.is_partitionable, resources, seen)),
            requests.union(*(expression.references for expression in expressions)),
            is_volatile(expressions),
        )


_view_maker = lru_cache(maxsize=256)(_ViewMaker)


class Inventory:
    """All slots by name, with a count of the claims on them."""

    def __init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        # Equal claims are counted together, so that a round need not add up every claim.
        self.claim_counts: Counter[ClaimUsage] = Counter()
        self.last_serial = 0

    def put(self, name: str, ad: ClassAd, startd: str) -> Slot:
        slot, before = Slot(name, ad, startd), self.slots.get(name)
        if before and before.is_claimed and slot.is_claimed and before.match == slot.match:
            slot.serial = before.serial
            # The startd may have sent this ad before it got our recall.
            slot.is_recalled |= before.is_recalled
        elif slot.is_claimed:
            slot.serial = self.last_serial = self.last_serial + 1
        self._count(before, -1)
        self._count(slot, 1)
        self.slots[name] = slot
        return slot

    def drop(self, name: str) -> None:
        self._count(self.slots.pop(name, None), -1)

    def clear(self) -> None:
        self.slots.clear()
        self.claim_counts.clear()

    def has_claim(self, name: str, ad: ClassAd) -> bool:
        """Return whether the ad shows a claim that is already known."""
        slot = self.slots.get(name)
        return slot is not None and slot.is_claimed and slot.match == ad.get("MatchId")

    def claims(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.is_claimed]

    def weight(self) -> float:
        return sum(slot.weight for slot in self.slots.values())

    def validate(self) -> None:
        claims = self.claims()
        assert self.claim_counts == Counter(claim.usage for claim in claims), "claims are miscounted"
        assert all(name == slot.name for name, slot in self.slots.items())
        serials = {claim.serial for claim in claims}
        assert len(serials) == len(claims) and all(0 < serial <= self.last_serial for serial in serials)

    def _count(self, slot: Slot | None, change: int) -> None:
        if slot and slot.is_claimed:
            usage = slot.usage
            self.claim_counts[usage] += change
            if not self.claim_counts[usage]:
                del self.claim_counts[usage]

"""Slots summed up by machine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

# A partitionable slot's ad has only what is left of it, so the sum over all slots is the whole.
RESOURCES = {"cpus": "Cpus", "memory": "Memory", "gpus": "GPUs"}

_MAX_MACHINES = 200
_MAX_SLOTS = 500
# Machines are sorted in this order, so those that need attention come first.
_STATES = ("resting", "draining", "owner", "busy", "idle")


def is_in_use(slot: ClassAd) -> bool:
    return slot.string("State") in ("Claimed", "Preempting")


def amounts(slots: Sequence[ClassAd], name: str) -> tuple[int, int]:
    """Return how much of a resource is in use, and how much there is."""
    used = sum(slot.integer(name) for slot in slots if is_in_use(slot))
    return used, sum(slot.integer(name) for slot in slots)


def describe_machines(slots: Sequence[ClassAd], search: str) -> Json:
    machines = _by_machine(slots)
    states = {name: _state(own) for name, own in machines.items()}
    found = [name for name in machines if search.lower() in name.lower() or search.lower() == states[name]]
    found.sort(key=lambda name: (_STATES.index(states[name]), name))
    return {
        "machines": [_machine(name, machines[name]) for name in found[:_MAX_MACHINES]],
        "found": len(found),
        "total": len(machines),
    }


def describe_machine(pool: PoolClient, name: str) -> Json:
    own = _by_machine(pool.slots()).get(name)
    if own is None:
        raise NotFoundError("the pool has no such machine at present.")
    # Sorting by length first puts slot1_2 before slot1_10.
    own.sort(key=lambda slot: (len(slot.string("Name")), slot.string("Name")))
    # Only the jobs of our own schedd have pages.
    schedd = ""
    with contextlib.suppress(UserError), pool.connect("schedd") as connection:
        schedd = connection.name
    slots = [_slot(slot) for slot in own[:_MAX_SLOTS]]
    return {**_machine(name, own), "slots": slots, "total": len(own), "schedd": schedd}


def _by_machine(slots: Iterable[ClassAd]) -> dict[str, list[ClassAd]]:
    machines: dict[str, list[ClassAd]] = {}
    for slot in slots:
        machines.setdefault(slot.string("Machine") or slot.string("Name"), []).append(slot)
    return machines


def _state(slots: Sequence[ClassAd]) -> str:
    if any(slot.string("RestReason") for slot in slots):
        return "resting"
    if any(slot.boolean("Draining") or slot.string("State") == "Drained" for slot in slots):
        return "draining"
    if any(map(is_in_use, slots)):
        return "busy"
    return "owner" if all(slot.string("State") == "Owner" for slot in slots) else "idle"


def _machine(name: str, slots: Sequence[ClassAd]) -> Json:
    resting = next((slot for slot in slots if slot.string("RestReason")), slots[0])
    return {
        "name": name,
        "state": _state(slots),
        "rest_reason": resting.string("RestReason"),
        "desktop_problem": slots[0].string("DesktopProblem"),
        "rest_until": resting.integer("RestUntil"),
        "system": f"{slots[0].string('OpSys').title()} {slots[0].string('Arch').lower()}".strip(),
        "load": slots[0].number("TotalLoadAvg"),
        "jobs": sum("JobId" in slot for slot in slots),
        **{key: amounts(slots, attribute) for key, attribute in RESOURCES.items()},
    }


def _slot(slot: ClassAd) -> Json:
    return {
        "name": slot.string("Name").partition("@")[0],
        "state": slot.string("State"),
        "activity": slot.string("Activity"),
        "since": slot.integer("EnteredCurrentActivity"),
        "job": slot.string("JobId"),
        "schedd": slot.string("RemoteScheddName"),
        "user": slot.string("RemoteUser"),
        **{key: slot.integer(attribute) for key, attribute in RESOURCES.items()},
    }

"""The pool's machines, and draining and resuming them."""

from __future__ import annotations

from collections import Counter

from pybatchd import __version__
from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.machine import CancelDrain, DrainMachine, DrainSpeed
from pybatchd.common.protocol.messages.members import MemberRow, QueryHosts
from pybatchd.common.protocol.messages.pool_use import MachineSummary, QueryMachines, QuerySlots, QueryTotals
from pybatchd.hosts.startd_orders import ask_startd, host_of
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient, as_json
from pybatchd.web.wording import counted

ACTIONS = ("drain", "resume")
SPEEDS = {
    DrainSpeed.GRACEFUL.value: "After any retirement time",
    DrainSpeed.QUICK.value: "Now, with time to save",
    DrainSpeed.FAST.value: "Kill them at once",
}

_MAX_SLOTS = 500
_MAX_OTHER_HOSTS = 100
_MAX_NAMED = 5
_SLOT_NAMES = """Name State Activity EnteredCurrentActivity Cpus Memory GPUs JobId RemoteUser
    RemoteScheddName""".split()


def describe_machines(pool: PoolClient, search: str) -> Json:
    summaries, hosts = pool.ask("collector", QueryMachines(search)), _hosts(pool)
    words = search.lower().split()
    listed = {each.name for each in summaries.machines}
    # A stopped host has no ads, and a submit host has no slots.
    others = [
        host
        for host in hosts.values()
        if host.name not in listed
        and (host.state != "connected" or host.role in ("submit", "central"))
        and all(word in f"{host.name} {host.role} {host.state}".lower() for word in words)
    ]
    return {
        "found": summaries.found,
        "total": summaries.total,
        "machines": [_machine(each, hosts) for each in summaries.machines],
        "others": list(map(vars, others[:_MAX_OTHER_HOSTS])),
        "others_found": len(others),
        "version": next((each.version for each in hosts.values() if each.role == "central"), __version__),
    }


def describe_machine(pool: PoolClient, name: str) -> Json:
    machine, slots = _find(pool, name), _slots(pool, name)
    # Sorting by length first puts slot1_2 before slot1_10.
    slots.sort(key=lambda slot: (len(slot.string("Name")), slot.string("Name")))
    return {
        **_machine(machine, _hosts(pool)),
        "slots": [_slot(slot) for slot in slots[:_MAX_SLOTS]],
        "total": len(slots),
        "schedd": pool.schedd_among(pool.ask("collector", QueryTotals()).schedds),
        "may_drain": pool.visitor.is_administrator,
    }


def plan(pool: PoolClient, name: str, action: str) -> Json:
    """Return the text and the fields of the dialog for an action."""
    machine = _find(pool, name)
    if action == "resume":
        ended = {"paused": "the pause that the person at the machine asked for", "resting": "its rest"}
        reason = f" ({machine.reason})" * bool(machine.reason)
        return {
            "question": f"Resume {name}?",
            "detail": f"This ends {ended.get(machine.state, 'its drain')}{reason}. "
            f"Its {counted(machine.cpus.total, 'core')} can take jobs again.",
            "fields": [],
            "query": {"drain": machine.drain},
        }
    users = Counter(slot.string("RemoteUser") for slot in _slots(pool, name) if "JobId" in slot)
    named = [f"{count:,} of {user}" for user, count in users.most_common(_MAX_NAMED)]
    named += [f"those of {len(users) - _MAX_NAMED:,} more users"] * (len(users) > _MAX_NAMED)
    jobs = (
        f"It runs {counted(users.total(), 'job')} now: {', '.join(named)}. "
        "A job that is evicted returns to its queue, and starts over unless it has a checkpoint."
    )
    return {
        "question": f"Drain {name}?",
        "detail": f"Its {counted(machine.cpus.total, 'core')} will take no job until it is resumed, "
        f"also after a restart. {jobs if users else 'It runs no job now.'}",
        "fields": [
            {"name": "reason", "label": "Reason", "placeholder": "by user"},
            {"name": "speed", "label": "Evict jobs", "options": list(SPEEDS.items())},
        ],
        "query": {},
    }


def act(pool: PoolClient, name: str, request: DrainMachine | CancelDrain) -> str:
    """Send the order as `pydrain` does. The daemons refuse it unless the visitor is the administrator."""
    host, machine = host_of(pool.target, _find(pool, name).name)
    ask_startd(pool.target, host, request.replace(machine=machine))
    return f"{name} is draining." if isinstance(request, DrainMachine) else f"{name} takes jobs again."


def _find(pool: PoolClient, name: str) -> MachineSummary:
    for machine in pool.ask("collector", QueryMachines(name=name)).machines if name else ():
        return machine
    raise NotFoundError("the pool has no such machine at present.")


def _slots(pool: PoolClient, name: str) -> list[ClassAd]:
    return pool.ask("collector", QuerySlots(name, _SLOT_NAMES)).ads


def _hosts(pool: PoolClient) -> dict[str, MemberRow]:
    return {each.name: each for each in pool.ask("collector", QueryHosts()).members}


def _machine(machine: MachineSummary, hosts: dict[str, MemberRow]) -> Json:
    host = hosts.get(machine.name)
    health = host.health if host and host.health != "ok" else ""
    return {**as_json(machine), "version": host.version if host else "", "health": health}


def _slot(slot: ClassAd) -> Json:
    return {
        "name": slot.string("Name").partition("@")[0],
        "state": slot.string("State"),
        "activity": slot.string("Activity"),
        "since": slot.integer("EnteredCurrentActivity"),
        "job": slot.string("JobId"),
        "schedd": slot.string("RemoteScheddName"),
        "user": slot.string("RemoteUser"),
        "cpus": slot.integer("Cpus"),
        "memory": slot.integer("Memory"),
    }

"""The schedds and jobs that the negotiator sets aside, for `pystatus -rejected`."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from pybatchd.common.protocol.messages.collector import MAX_REJECTIONS, Rejection
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.schedds import ScheddTable
from pybatchd.daemons.negotiator.inventory.slots import Inventory
from pybatchd.daemons.negotiator.matching.round_state import Host, find_hosts
from pybatchd.daemons.runtime.events import Log, Now

_MAX_REASON_LENGTH = 500
# A fault of the job itself shows on any machine.
_HOSTS_ASKED = 8


class RejectionList:
    def __init__(self) -> None:
        self.is_reported = False
        self._listed: dict[tuple[str, str, str], Rejection] = {}

    @property
    def rejections(self) -> list[Rejection]:
        return list(self._listed.values())

    def update(self, schedds: ScheddTable, inventory: Inventory, timeout_s: float, now: Now) -> list[Log]:
        unchecked = [group for group in schedds.groups() if not group.is_checked]
        if unchecked and (hosts := find_hosts(inventory).values()):
            for group in unchecked:
                group.is_checked, group.fault = True, _find_fault(group, hosts, now.wall)
        found = [("Scheduler", name, reason) for name, reason in schedds.troubles(now.steady, timeout_s)]
        found += [
            ("Job", f"cluster {group.place[1]} of {group.submitter}", group.fault[:_MAX_REASON_LENGTH])
            for group in schedds.groups()
            if group.fault
        ]
        before = self._listed
        self._listed = {key: before.get(key) or Rejection(*key, now.wall) for key in found[:MAX_REJECTIONS]}
        self.is_reported &= before.keys() == self._listed.keys()
        return [
            Log("set_aside", {"type": kind, "name": name, "reason": reason}, is_warning=True)
            for kind, name, reason in self._listed
            if (kind, name, reason) not in before
        ]


def _find_fault(group: Autocluster, hosts: Iterable[Host], wall: float) -> str | None:
    if any(group.kind.judge(host.emptied, host.capacity, wall) for host in hosts):
        return None
    faults = (group.kind.find_fault(host.slot, host.capacity, wall) for host in islice(hosts, _HOSTS_ASKED))
    return next(filter(None, faults), None)

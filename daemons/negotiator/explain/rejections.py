"""The schedds and jobs that the negotiator cannot serve, for `pystatus -rejected`."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from pybatchd.common.protocol.messages.collector import MAX_REJECTIONS, Rejection
from pybatchd.daemons.negotiator.inventory.match_cache import RepresentativeJob
from pybatchd.daemons.negotiator.inventory.schedds import ScheddTable
from pybatchd.daemons.negotiator.inventory.slots import Inventory
from pybatchd.daemons.negotiator.matching.round_state import Machine, find_machines
from pybatchd.daemons.runtime.events import Log, Now

_MAX_REASON_LENGTH = 500
# An error in the job's own ad shows against any machine, so a few are enough.
_MACHINES_TRIED = 8


class RejectionList:
    """The current rejections. `is_reported` is cleared whenever the collector's copy is outdated."""

    def __init__(self) -> None:
        self.is_reported = False
        self._listed: dict[tuple[str, str, str], Rejection] = {}

    @property
    def rejections(self) -> list[Rejection]:
        return list(self._listed.values())

    def update(self, schedds: ScheddTable, inventory: Inventory, timeout_s: float, now: Now) -> list[Log]:
        """Rebuild the list, and return a log event for each new entry."""
        unchecked = [autocluster for autocluster in schedds.autoclusters() if not autocluster.is_checked]
        if unchecked and (machines := find_machines(inventory).values()):
            for autocluster in unchecked:
                autocluster.is_checked = True
                autocluster.fault = _find_fault(autocluster.job, machines, now.wall)
        found = [("Scheduler", name, reason) for name, reason in schedds.problems(now.steady, timeout_s)]
        found += [
            ("Job", f"cluster {each.order[1]} of {each.submitter}", each.fault[:_MAX_REASON_LENGTH])
            for each in schedds.autoclusters()
            if each.fault
        ]
        before = self._listed
        self._listed = {key: before.get(key) or Rejection(*key, now.wall) for key in found[:MAX_REJECTIONS]}
        self.is_reported &= before.keys() == self._listed.keys()
        return [
            Log("rejected", {"type": kind, "name": name, "reason": reason}, is_warning=True)
            for kind, name, reason in self._listed
            if (kind, name, reason) not in before
        ]


def _find_fault(job: RepresentativeJob, machines: Iterable[Machine], wall: float) -> str | None:
    if any(job.try_match(each.emptied, each.capacity, wall) for each in machines):
        return None
    faults = (job.find_fault(each.slot, each.capacity, wall) for each in islice(machines, _MACHINES_TRIED))
    return next(filter(None, faults), None)

"""The schedds and jobs that the negotiator cannot serve, for `pystatus -rejected`."""

from __future__ import annotations

from itertools import islice

from pybatchd.common.protocol.messages.collector import MAX_REJECTIONS, Rejection
from pybatchd.daemons.negotiator.inventory.schedds import ScheddTable
from pybatchd.daemons.runtime.events import Log, Now

_MAX_REASON_LENGTH = 500


class RejectionList:
    """The current rejections. `is_reported` is cleared whenever the collector's copy is outdated."""

    def __init__(self) -> None:
        self.is_reported = False
        self._listed: dict[tuple[str, str, str], Rejection] = {}

    @property
    def rejections(self) -> list[Rejection]:
        return list(self._listed.values())

    def update(self, schedds: ScheddTable, timeout_s: float, now: Now) -> list[Log]:
        """Rebuild the list, and return a log event for each new entry."""
        found = [("Scheduler", name, reason) for name, reason in schedds.problems(now.steady, timeout_s)]
        found += [
            ("Job", f"cluster {each.order[1]} of {each.submitter}", fault[:_MAX_REASON_LENGTH])
            for schedd in schedds
            for each, fault in islice(schedd.faults.items(), MAX_REJECTIONS)
        ]
        before = self._listed
        self._listed = {key: before.get(key) or Rejection(*key, now.wall) for key in found[:MAX_REJECTIONS]}
        self.is_reported &= before.keys() == self._listed.keys()
        return [
            Log("rejected", {"type": kind, "name": name, "reason": reason}, is_warning=True)
            for kind, name, reason in self._listed
            if (kind, name, reason) not in before
        ]

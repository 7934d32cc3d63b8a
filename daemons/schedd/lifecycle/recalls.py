"""Making holds, removals, edits and suspensions exact while jobs run in bundles.

We do not know what has become of a run that was not announced: it may be waiting, running or over. So a
request about such a job waits while its bundle is recalled. Then each of those runs has ended, is returned or
is announced, and the request is served. Meanwhile the job's submitter gets only announced runs.
"""

from __future__ import annotations

import attrs

from pybatchd.common.job.contact import LOST_HOST
from pybatchd.common.job.run_state import WAITING_FOR_SLOT
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors, LiveBundle
from pybatchd.daemons.schedd.model import QueueEntry, StepContext

# A host that has not answered by then is named in the answer. Its runs stay assigned until their lease ends.
_PATIENCE_S = 5.0


@attrs.define
class _Recall:
    request: Message
    deadline: float
    bundles: list[LiveBundle] = attrs.Factory(list)
    submitters: set[str] = attrs.Factory(set)


@attrs.define
class Recalls:
    """The requests that wait for their jobs' bundles to be recalled."""

    _context: StepContext
    _executors: Executors
    _by_peer: dict[Peer, _Recall] = attrs.Factory(dict)

    def must_wait(self, peer: Peer, request: Message, jobs: list[QueueEntry]) -> bool:
        """Recall the bundles in which these jobs wait, and return whether the request must wait for that."""
        recall = self._by_peer.pop(peer, None)
        if recall is None or recall.request is not request:
            recall = _Recall(request, self._context.now.steady + _PATIENCE_S)
        waiting = [(job, job.run.bundle) for job in jobs if job.run and job.run.state in WAITING_FOR_SLOT]
        recall.bundles = list(dict.fromkeys(self._executors.bundles[bundle.name] for _, bundle in waiting))
        for live in recall.bundles:
            self._executors.recall(live.bundle)
        if self._is_over(recall):
            return False
        recall.submitters.update(job.submitter for job in jobs)
        self._by_peer[peer] = recall
        self._context.wake_by(recall.deadline)
        return True

    def is_waiting_for(self, submitter: str) -> bool:
        return any(submitter in recall.submitters for recall in self._by_peer.values())

    def disconnected(self, peer: Peer) -> None:
        self._by_peer.pop(peer, None)

    def ready(self) -> list[tuple[Peer, Message]]:
        """Return the requests that need wait no longer. Serve each again, and then call `finish`."""
        for recall in self._by_peer.values():
            self._context.wake_by(recall.deadline)
        return [(peer, recall.request) for peer, recall in self._by_peer.items() if self._is_over(recall)]

    def finish(self, peer: Peer) -> None:
        """Drop a request that was served again, unless it has begun to wait for further bundles."""
        if peer in self._by_peer and self._is_over(self._by_peer[peer]):
            del self._by_peer[peer]

    def _is_over(self, recall: _Recall) -> bool:
        connected = (live for live in recall.bundles if live.bundle.executor in self._executors.peers)
        return self._context.now.steady >= recall.deadline or not any(
            each.has_waiting_runs for each in connected
        )


def silent_host_notes(jobs: list[QueueEntry]) -> list[str]:
    """Return notes on the hosts that are out of contact, or have not answered the recall of a bundle."""
    runs = [(job, job.run) for job in jobs if job.run]
    lost = {job.ad.string(LOST_HOST) for job, _ in runs} - {""}
    silent = {run.bundle.executor for _, run in runs if run.state in WAITING_FOR_SLOT} | lost
    if not silent:
        return []
    names = ", ".join(sorted(silent)[:10])
    remedy = " They are given up when their lease ends, or at once by `pyvacate -force`." * bool(lost)
    return [f"No answer came from {names}. Jobs that were already sent there may still run.{remedy}"]

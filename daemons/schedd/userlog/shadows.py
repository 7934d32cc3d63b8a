"""The connected shadows, and the spools and notifications that wait for one."""

from __future__ import annotations

from collections import deque

from pybatchd.common.protocol.messages.shadow import DropSpools, Notify
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_table import Queue

_MOST_NOTIFICATIONS = 1000


class Shadows:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.peers: dict[str, Peer] = {}
        # Not stored: a shadow lists its spools whenever it connects.
        self.spools_to_drop: dict[str, list[str]] = {}
        self.notifications: dict[str, deque[Notify]] = {}

    def connected(self, peer: Peer) -> None:
        self.peers[peer.dialled] = peer

    def disconnected(self, peer: Peer) -> None:
        if self.peers.get(peer.dialled) is peer:
            del self.peers[peer.dialled]

    def drop_spool(self, job: Job) -> None:
        self.spools_to_drop.setdefault(self._queue.worker_of("shadow", job), []).append(str(job.id))

    def notify(self, job: Job, notice: Notify) -> None:
        name = self._queue.worker_of("shadow", job)
        self.notifications.setdefault(name, deque(maxlen=_MOST_NOTIFICATIONS)).append(notice)

    def settle(self) -> None:
        for name in [name for name in self.notifications if name in self.peers]:
            for notice in self.notifications.pop(name):
                self._queue.send(self.peers[name], notice)
        for name in sorted(self.spools_to_drop.keys() & self.peers.keys()):
            self._queue.send(self.peers[name], DropSpools(self.spools_to_drop.pop(name)))

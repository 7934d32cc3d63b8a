"""The connected shadows, and the spools that wait for one."""

from __future__ import annotations

import attrs

from pybatchd.common.protocol.messages.shadow import DropSpools
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import QueueEntry, StepContext


@attrs.define
class Shadows:
    """Each shadow's connection and waiting messages, by the shadow's name."""

    _context: StepContext
    peers: dict[str, Peer] = attrs.Factory(dict)
    # These are not stored, because a shadow lists its spools whenever it connects.
    spools_to_drop: dict[str, list[str]] = attrs.Factory(dict)

    def connected(self, peer: Peer) -> None:
        self.peers[peer.dialled] = peer

    def disconnected(self, peer: Peer) -> None:
        if self.peers.get(peer.dialled) is peer:
            del self.peers[peer.dialled]

    def drop_spool(self, job: QueueEntry) -> None:
        self.spools_to_drop.setdefault(self._context.worker_of("shadow", job), []).append(str(job.id))

    def settle(self) -> None:
        for name in sorted(self.spools_to_drop.keys() & self.peers.keys()):
            self._context.send(self.peers[name], DropSpools(self.spools_to_drop.pop(name)))

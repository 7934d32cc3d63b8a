"""A schedd's or startd's connections to the shadows and starters that it needs."""

from __future__ import annotations

import trio

from pybatchd.common.pool.home import Home
from pybatchd.common.pool.worker_names import kind_of, owner_of, worker_name
from pybatchd.common.protocol.messages.workers import KillWorker, WorkersWanted
from pybatchd.daemons.runtime.named_tasks import NamedTasks
from pybatchd.daemons.runtime.net.link import Link, Session
from pybatchd.daemons.runtime.net.network import Network


def running_starters(home: Home) -> list[str]:
    """Return the names of a system pool's running starters. There is one for each owner."""
    return list(filter(home.pid, (worker_name("starter", owner, True) for owner in home.owners())))


class WorkerLinks:
    """Keeps a connection to each wanted worker, and tells the master which ones to run."""

    def __init__(self, network: Network, nursery: trio.Nursery) -> None:
        self._network = network
        self._linked = NamedTasks(nursery)
        self._master: Link | None = None
        self._has_asked = False

    def keep(self, names: frozenset[str], session: Session) -> None:
        if names == self._linked.names:
            return
        self._linked.keep_exactly(names, lambda name: self._stay_linked(name, session))
        self._has_asked = self._has_asked or any(map(owner_of, names))
        self._ask_master()

    def kill(self, name: str) -> None:
        if self._master:
            self._master.send(KillWorker(name))

    def attach_master(self, link: Link) -> None:
        self._master = link
        self._ask_master()

    def _ask_master(self) -> None:
        if self._master and self._has_asked:
            self._master.send(WorkersWanted(sorted(self._linked.names)))

    async def _stay_linked(self, name: str, session: Session) -> None:
        async def serve_if_genuine(link: Link) -> None:
            # A worker runs under its owner's account, so the owner could make it claim any role.
            if link.peer.role == kind_of(name):
                await session(link)

        await self._network.stay_linked(name, serve_if_genuine)

"""What the modelled schedd and startd share: each keeps connections to its shadows and starters."""

from pybatchd.common.pool.worker_names import kind_of, owner_of
from simulation.network import Process


class WorkerKeeper(Process):
    _workers = frozenset()

    def keep_workers(self, names):
        self.host.master.want(self.name, names)
        self.link_to_exactly(names, self._workers)
        self._workers = names

    def find_starters(self):
        return [name for name in self.host.processes if kind_of(name) == "starter" and owner_of(name)]

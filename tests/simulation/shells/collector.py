"""The collector's shell, modelled without sockets, files or threads."""

from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.collector.core import Collector
from simulation.network import Process


class CollectorShell(Process):
    role = Role.COLLECTOR

    def __init__(self, host, name):
        super().__init__(host, name)
        self.core = Collector(lifetime_s=900)

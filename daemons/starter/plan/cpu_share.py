"""Works out a run's share of the processors from its slot and the host's settings."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.config import Config
from pybatchd.common.platform.job_process import CpuShare


class CpuSettings(NamedTuple):
    """The host's settings for the CPU affinity and priority of jobs."""

    binds_cores: bool = False
    niceness: int = 0

    @classmethod
    def read(cls, config: Config) -> CpuSettings:
        return cls(config.boolean("ASSIGN_CPU_AFFINITY"), config.integer("JOB_RENICE_INCREMENT"))

    def share_for(self, slot: ClassAd | None) -> CpuShare:
        """Return a run's CPU share. A job without a slot counts as one core and keeps its priority."""
        if slot is None:
            return CpuShare()
        cores = slot.string("CpuCores").split() if self.binds_cores else ()
        return CpuShare(max(slot.integer("Cpus"), 1), tuple(map(int, cores)), self.niceness)

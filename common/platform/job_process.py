"""The types that describe a job's process and its measurements, on either system."""

import os
import threading
from collections.abc import Mapping
from typing import NamedTuple

# Under cgroup v2 the whole starter may be inside a job's cgroup while it starts that job. Any other process
# that the starter creates must be created under this lock, or it could be taken for part of the job.
SPAWN_LOCK = threading.Lock()


class Command(NamedTuple):
    # The first is the program's absolute path.
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    stdin: int
    stdout: int
    stderr: int
    # Soft limits in bytes, for "stack" and "core". A negative one is unlimited.
    limits: Mapping[str, int] = {}


class CpuShare(NamedTuple):
    """How a job competes for the host's processors."""

    # The job's weight against other jobs, in cores.
    cpus: float = 1.0
    # The job is bound to these positions in the list of usable cores, which wraps around. Empty means all.
    cores: tuple[int, ...] = ()
    # From 0 to 19, as for `nice`. It also lowers the job's disk priority.
    niceness: int = 0


def cores_at(positions: tuple[int, ...]) -> list[int]:
    """Return the system's numbers for these positions in the list of cores that this process may use."""
    import psutil

    usable = sorted(psutil.Process(os.getpid()).cpu_affinity())
    return sorted({usable[position % len(usable)] for position in positions})


class Reading(NamedTuple):
    user_cpu_s: float
    system_cpu_s: float
    memory_kib: int
    peak_memory_kib: int
    processes: int
    is_over_limit: bool
    # The kernel killed one of its processes for going over the limit.
    was_killed_for_memory: bool = False


class FamilyEndedError(Exception):
    """The family was killed before its job started."""

"""What goes into a job's container and what comes out of it, on either system."""

from typing import NamedTuple


class Command(NamedTuple):
    # The first is the program's absolute path.
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    stdin: int
    stdout: int
    stderr: int


class Reading(NamedTuple):
    user_cpu_s: float
    system_cpu_s: float
    memory_kib: int
    peak_memory_kib: int
    processes: int
    is_over_limit: bool


class ContainerEndedError(Exception):
    """The container was killed before its job started."""

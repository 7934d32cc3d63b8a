"""What all benchmarks share: a throw-away pool, and ratios to a reference that runs in turn with it."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from typing import NamedTuple

from support.pool import Pool

SLOTS = 8
# Between two single jobs: long enough for any scheduler to have come to rest.
IDLE_PAUSE_S = 0.1


class Row(NamedTuple):
    work: str
    result: str
    target: str
    # None if it was not measured, or has no target.
    is_met: bool | None


def not_installed(work, peer):
    return Row(work, f"{peer} is not installed", "", None)


class Ratios(NamedTuple):
    """Ours over the reference's, once for each round, and the median of each side."""

    ratios: list
    ours: float
    reference: float

    @property
    def median(self):
        return statistics.median(self.ratios)

    def __str__(self):
        digits = 2 if self.median < 3 else 1 if self.median < 30 else 0
        return f"{self.median:.{digits}f} ({min(self.ratios):.{digits}f} to {max(self.ratios):.{digits}f})"


def beside(ours, references, rounds):
    """Our ratios to each of the named references. Every round runs them all, and then ours."""
    results = [({name: run() for name, run in references.items()}, ours()) for _ in range(rounds)]
    return {
        name: Ratios(
            [our / theirs[name] for theirs, our in results],
            statistics.median(our for _, our in results),
            statistics.median(theirs[name] for theirs, _ in results),
        )
        for name in references
    }


def in_turn(ours, reference, rounds):
    return beside(ours, {"only": reference}, rounds)["only"]


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


@contextlib.contextmanager
def running_pool(config=""):
    """The default configuration, but for 8 slots."""
    with tempfile.TemporaryDirectory() as folder:
        pool = Pool(folder)
        pool.configure(f"NUM_CPUS = {SLOTS}", name="00-machine")
        try:
            yield pool.start(config)
        finally:
            pool.close()


def xargs_rate(count, program="/bin/true", argument="x"):
    command, lines = ["xargs", f"-P{SLOTS}", "-n1", program], f"{argument}\n".encode() * count
    return count / seconds(lambda: subprocess.run(command, input=lines, check=True))

"""What all benchmarks share: a throw-away pool, and ratios to a reference that runs in turn with it."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from typing import NamedTuple

from support.pool import Pool

SLOTS = 8


class Row(NamedTuple):
    work: str
    result: str
    target: str
    is_met: bool


class Ratios(NamedTuple):
    """Ours over the reference's, once for each round, and the median of each side."""

    ratios: list
    ours: float
    reference: float

    @property
    def median(self):
        return statistics.median(self.ratios)

    def __str__(self):
        return f"{self.median:.2f} ({min(self.ratios):.2f} to {max(self.ratios):.2f})"


def in_turn(ours, reference, rounds):
    pairs = [(reference(), ours()) for _ in range(rounds)]
    references, our_results = zip(*pairs, strict=True)
    return Ratios([b / a for a, b in pairs], statistics.median(our_results), statistics.median(references))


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


def xargs_rate(count):
    command = ["xargs", f"-P{SLOTS}", "-n1", "/bin/true"]
    return count / seconds(lambda: subprocess.run(command, input=b"x\n" * count, check=True))

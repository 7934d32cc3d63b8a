"""The jobs that succeeded in a node that failed, which a resumed DAG can keep."""

from __future__ import annotations

import re
import zlib
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# The jobs of further ranges run again. This keeps the expression in the node's ad small.
MAX_RANGES = 200

# To HTCondor, which may read our rescue files, this line is a comment.
_LINE = re.compile(r"^# SUCCEEDED (\S+) (\d{1,10}-\d{1,10}(?:,\d{1,10}-\d{1,10})*) ([0-9a-f]{8})\s*$", re.M)


class KeptJobs(NamedTuple):
    """Some ProcIds of a node, with a checksum of the items that those jobs were made from."""

    ranges: tuple[range, ...]
    checksum: int

    @classmethod
    def of(cls, procs: Iterable[int], items: Sequence[int]) -> KeptJobs:
        ranges: list[range] = []
        for proc in sorted(procs):
            is_next = bool(ranges) and ranges[-1].stop == proc
            ranges.append(range(ranges.pop().start if is_next else proc, proc + 1))
        longest = sorted(ranges, key=len, reverse=True)[:MAX_RANGES]
        kept = tuple(sorted(longest, key=lambda each: each.start))
        return cls(kept, _checksum(kept, items))

    @property
    def jobs(self) -> int:
        return sum(map(len, self.ranges))

    def fits(self, items: Sequence[int]) -> bool:
        """Whether these ProcIds still stand for the items that they stood for when the jobs ran."""
        return self.checksum == _checksum(self.ranges, items)

    def condition(self) -> str:
        return " || ".join(f"(ProcId >= {each.start} && ProcId < {each.stop})" for each in self.ranges)

    def line(self, node: str) -> str:
        ranges = ",".join(f"{each.start}-{each.stop - 1}" for each in self.ranges)
        return f"# SUCCEEDED {node} {ranges} {self.checksum:08x}\n"


def item_checksums(items: Iterable[str]) -> Sequence[int]:
    return array("I", (zlib.crc32(item.encode("utf-8", "surrogateescape")) for item in items))


def read_kept_jobs(rescue_text: str) -> dict[str, KeptJobs]:
    """Return the jobs that a rescue file lists, by node."""
    kept = {}
    for node, ranges, checksum in _LINE.findall(rescue_text):
        bounds = (each.split("-") for each in ranges.split(",")[:MAX_RANGES])
        kept[node] = KeptJobs(tuple(range(int(a), int(b) + 1) for a, b in bounds), int(checksum, 16))
    return kept


def _checksum(ranges: Iterable[range], items: Sequence[int]) -> int:
    checksum = 0
    for procs in ranges:
        checksum = zlib.crc32(array("I", items[procs.start : procs.stop]), checksum)
    return checksum

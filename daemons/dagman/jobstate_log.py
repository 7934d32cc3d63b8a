"""JOBSTATE_LOG: a line for each event of each node, in HTCondor's format."""

from __future__ import annotations

import os
import time
from collections import Counter

from pybatchd.common.dag import Dag
from pybatchd.daemons.dagman.node_events import NO_ID, NodeEvent
from pybatchd.daemons.dagman.out_file import append_to

_FIELDS = 7


class JobstateLog:
    """Appends events to the file. A restarted manager reads the file first, and adds only what it lacks."""

    def __init__(self, path: str, dag: Dag, manager: int) -> None:
        self._path = path
        self._dag = dag
        self._start = f"INTERNAL *** DAGMAN_STARTED {manager}.0 ***"
        self._last_sequence = 0
        # By node: the sequence number of each attempt, and the latest job.
        self._sequences: dict[str, list[int]] = {}
        self._last_job: dict[tuple[str, int], str] = {}
        self._written: Counter[tuple[str, int, str, str]] = Counter()

    def begin(self) -> None:
        if os.path.isfile(self._path):
            self._read()
        self._append([self._start])

    def record(self, events: list[NodeEvent], is_replay: bool) -> None:
        lines = []
        for event in events:
            if not event.name or event.name.startswith("HOLD"):
                continue
            name = self._dag.nodes[event.node].name
            sequence, subject = self._sequence(name, event.attempt), event.subject
            if event.name == "SUBMIT":
                self._last_job[name, sequence] = subject
            elif event.name.startswith("POST"):
                subject = self._last_job.get((name, sequence), NO_ID)
            if self._written.get(key := (name, sequence, event.name, subject)):
                self._written[key] -= 1
            else:
                lines.append(f"{name} {event.name} {subject} - - {sequence}")
        if is_replay:
            self._written.clear()
        self._append(lines)

    def end(self, exit_code: int) -> None:
        self._append([f"INTERNAL *** DAGMAN_FINISHED {exit_code} ***"])

    def _read(self) -> None:
        is_this_run = False
        with open(self._path, encoding="utf-8", errors="surrogateescape") as file:
            for line in file:
                is_this_run |= self._start in line
                words = line.split()
                if len(words) != _FIELDS or not (words[-1].isdecimal() and len(words[-1]) < 20):
                    continue
                _, name, event, subject, _, _, number = words
                self._last_sequence = max(self._last_sequence, sequence := int(number))
                if is_this_run:
                    self._written[name, sequence, event, subject] += 1
                    if sequence not in self._sequences.setdefault(name, [])[-1:]:
                        self._sequences[name].append(sequence)

    def _sequence(self, name: str, attempt: int) -> int:
        sequences = self._sequences.setdefault(name, [])
        while len(sequences) <= attempt:
            self._last_sequence += 1
            sequences.append(self._last_sequence)
        return sequences[attempt]

    def _append(self, lines: list[str]) -> None:
        if lines:
            now = int(time.time())
            append_to(self._path, "".join(f"{now} {line}\n" for line in lines))

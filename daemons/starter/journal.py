"""Records what has run of each bundle, so that the next starter can report it if this one dies.

Each bundle has a file: a header with the StartBundle, then an entry before each run's program starts and one
with its result. Nothing is synced, so after a reboot every run without a result counts as possibly started.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from pybatchd.common.platform.clock import steady_time
from pybatchd.common.platform.user_files import write_all
from pybatchd.common.protocol.frames import FrameReader, FrameTooLargeError, ProtocolError, encode_frame
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, RunsEnded, StartBundle
from pybatchd.common.protocol.records import to_record
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.starter.runs import Bundle

# The computed time of the boot moves a little whenever the clock is adjusted.
_SAME_BOOT_WITHIN_S = 5.0


class Journal:
    """Threads share it. If the disk is full, jobs run without it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Bundle, int] = {}
        # The bundles whose files could not be written.
        self._given_up: set[Bundle] = set()
        self._opening = threading.Lock()

    def open(self, bundle: Bundle) -> None:
        with self._opening:
            if bundle in self._files or bundle in self._given_up:
                return
            try:
                file = self._create(self._path(bundle))
            except OSError:
                self._given_up.add(bundle)
                return
            header = {"role": bundle.controller.role, "booted_at": _booted_at(), "start": bundle.start}
            self._append(bundle, file, "bundle", header)
            self._files[bundle] = file

    def note_start(self, bundle: Bundle, run: str) -> None:
        # The slot's thread can reach a new bundle before the shell has been told to open it.
        if bundle not in self._files:
            self.open(bundle)
        self._write(bundle, "start", {"run": run, "at": time.time()})

    def note_result(self, bundle: Bundle, report: RunEnded) -> None:
        self._write(bundle, "result", vars(report) | {"usage": vars(report.usage)})

    def delete(self, bundle: Bundle) -> None:
        file = self._files.pop(bundle, None)
        self._given_up.discard(bundle)
        with contextlib.suppress(OSError):
            if file is not None:
                os.close(file)
            if not bundle.keeps_journal:
                os.unlink(self._path(bundle))

    def recover(self) -> Iterator[tuple[Role, StartBundle, RunsEnded]]:
        """Yield the bundles that an earlier starter left, with what became of their runs."""
        for path in sorted(self._folder.glob("*")):
            try:
                yield _read(path)
            except (OSError, ProtocolError, KeyError, TypeError, ValueError):
                with contextlib.suppress(OSError):
                    path.unlink()

    def _create(self, path: str) -> int:
        """Create a journal file. The folder is made only if it is missing, to save a call for each bundle."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
        try:
            return os.open(path, flags, 0o600)
        except FileNotFoundError:
            self._folder.mkdir(0o700, exist_ok=True)
            return os.open(path, flags, 0o600)

    def _write(self, bundle: Bundle, kind: str, fields: object) -> None:
        if bundle in self._files and bundle not in self._given_up:
            self._append(bundle, self._files[bundle], kind, fields)

    def _append(self, bundle: Bundle, file: int, kind: str, fields: object) -> None:
        try:
            write_all(file, encode_frame(kind, fields))
        except (OSError, FrameTooLargeError):
            # A journal with gaps would deny that runs started. Without one, all count as possibly started.
            self._given_up.add(bundle)
            with contextlib.suppress(OSError):
                os.ftruncate(file, 0)

    def _path(self, bundle: Bundle) -> str:
        name = bundle.start.bundle.encode("utf-8", "surrogatepass")
        return f"{self._folder}{os.sep}{hashlib.blake2b(name, digest_size=12).hexdigest()}"


def _booted_at() -> float:
    return time.time() - steady_time()


def _read(path: Path) -> tuple[Role, StartBundle, RunsEnded]:
    reader = FrameReader()
    reader.feed(path.read_bytes())
    first = reader.next_frame()
    if first is None:
        raise ValueError("the journal has no header")
    header = first[1]
    start = to_record(StartBundle, header["start"])
    is_complete = abs(header["booted_at"] - _booted_at()) < _SAME_BOOT_WITHIN_S
    started_at = {} if is_complete else dict.fromkeys((run.run for run in start.runs), path.stat().st_mtime)
    results = {}
    # A reboot may leave anything at the end of the file.
    with contextlib.suppress(ProtocolError):
        for kind, fields in iter(reader.next_frame, None):
            if kind == "start":
                started_at[fields["run"]] = fields["at"]
            else:
                results[fields["run"]] = to_record(RunEnded, fields)
    outcome = RunsEnded(start.bundle, [])
    for name in (run.run for run in start.runs):
        if name in results:
            outcome.ended.append(results[name])
        elif name in started_at or start.is_announced:
            reason = "The starter ended while it had the job."
            lost = RunEnded(
                name, RunOutcome.LOST, time.time(), reason=reason, started_at=started_at.get(name, 0.0)
            )
            outcome.ended.append(lost)
        else:
            outcome.returned.append(name)
    return Role(header["role"]), start, outcome

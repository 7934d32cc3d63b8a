"""The progress of a command's transfers, for a terminal."""

from __future__ import annotations

import time

from pybatchd.common.protocol.messages.transfer import Piece
from pybatchd.terminal.progress import Bar, Bars, show_bytes


class TransferProgress:
    """Shows one bar for the jobs, and one for the current file if its size is known."""

    def __init__(self, bars: Bars, title: str, jobs: int) -> None:
        self._bars = bars
        self._jobs = Bar(title, 0, jobs)
        self._file: Bar | None = None
        self._moved_bytes = 0
        self._started_at = time.monotonic()

    def begin_file(self, name: str, size: int) -> None:
        self._file = Bar(name, 0, size, is_bytes=True)

    def count(self, piece: Piece) -> None:
        self._moved_bytes += len(piece.data)
        if self._file:
            self._file = self._file._replace(done=self._file.done + len(piece.data))
        self._draw()

    def end_job(self) -> None:
        self._jobs, self._file = self._jobs._replace(done=self._jobs.done + 1), None
        self._draw()

    def _draw(self) -> None:
        if self._bars.is_due:
            rate = self._moved_bytes / max(time.monotonic() - self._started_at, 1e-3)
            jobs = self._jobs._replace(note=f"{show_bytes(self._moved_bytes)} at {show_bytes(rate)}/s")
            self._bars.draw(
                {"jobs": jobs} | ({(jobs.done, self._file.title): self._file} if self._file else {})
            )

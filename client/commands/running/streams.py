"""pyrun's input and output: lines of stdin as they come, and jobs' files as they grow."""

from __future__ import annotations

import contextlib
import io
import json
import os
import queue
import threading
from typing import BinaryIO

from pybatchd.common.base.errors import Location, UserError

MAX_LINE_CHARACTERS = 2**17
_LINES_AHEAD = 1000
_BLOCK_BYTES = 2**20


class InputLines:
    """The lines of stdin. A thread reads them, so that a slow writer delays neither jobs nor output."""

    def __init__(self) -> None:
        self.has_ended = False
        self._lines: queue.Queue[str | UserError | None] = queue.Queue(_LINES_AHEAD)
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def has_more(self) -> bool:
        """Whether `take` has something to read without waiting."""
        return not self._lines.empty()

    def take(self, most: int, wait_s: float) -> list[str]:
        """Return up to `most` lines that are not empty, waiting at most `wait_s` for the first."""
        lines: list[str] = []
        with contextlib.suppress(queue.Empty):
            while len(lines) < most and not self.has_ended:
                line = self._lines.get(timeout=0 if lines else wait_s)
                if isinstance(line, UserError):
                    raise line
                self.has_ended = line is None
                lines += [line] if line else []
        return lines

    def _read(self) -> None:
        try:
            self._pass_lines_on()
        except (OSError, UnicodeError) as error:
            self._lines.put(UserError(f"cannot read standard input: {error}."))
        self._lines.put(None)

    def _pass_lines_on(self) -> None:
        # This avoids sys.stdin, because Python needs its lock in order to exit.
        with open(0, "rb", closefd=False) as raw:
            # Only a BOM counts. Without one, the output of `find -print0` would look like UTF-16 too.
            is_wide = json.detect_encoding(raw.peek(2)[:2]) == "utf-16"
            text = io.TextIOWrapper(
                raw, encoding="utf-16" if is_wide else "utf-8-sig", errors="surrogateescape"
            )
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line := line.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                    problem = f"The line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
                    self._lines.put(
                        UserError(problem, "Put the data in a file.", Location("<stdin>", number))
                    )
                    return
                self._lines.put(line)


class Relay:
    """Copies what a job adds to a file. With `by_line`, several jobs' lines do not mix."""

    def __init__(self, sink: BinaryIO, by_line: bool) -> None:
        self._sink = sink
        self._by_line = by_line
        self._path: str | None = None
        self._offset = 0

    def copy(self, files: list[str]) -> bool:
        """Copy new output, and return whether the job restarted. `files` has one file a run, oldest first."""
        has_restarted = False
        for path in files:
            if path != self._path:
                has_restarted |= self._path is not None
                self.finish()
                self._path = path
        if self._path:
            self._copy_rest(self._path, whole_lines=self._by_line)
        return has_restarted

    def finish(self) -> None:
        if self._path:
            self._copy_rest(self._path, whole_lines=False)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)
        self._path, self._offset = None, 0

    def _copy_rest(self, path: str, whole_lines: bool) -> None:
        try:
            size = os.stat(path).st_size
        except FileNotFoundError:
            return
        if size <= self._offset:
            return
        with open(path, "rb") as file:
            file.seek(self._offset)
            while block := file.read(min(size - self._offset, _BLOCK_BYTES)):
                end = block.rfind(b"\n") + 1 if whole_lines else len(block)
                if not end and len(block) < _BLOCK_BYTES:
                    break
                self._offset += self._sink.write(block[: end or None])
                file.seek(self._offset)
        self._sink.flush()

"""Turns the signals that end a command into an exception, but never in the middle of a submit."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


class Signals:
    def __init__(self) -> None:
        self._is_deferring = False
        self._pending = 0
        for number in signal.Signals:
            # A signal that nohup has set to be ignored stays ignored.
            if number.name in _ENDING and signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Delay the first signal until the end of the block. A second signal interrupts at once."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        if number := self._pending:
            self._pending = 0
            raise Interrupted(number)

    def _on_signal(self, number: int, _: object) -> None:
        if not self._is_deferring or self._pending:
            raise Interrupted(number)
        self._pending = number

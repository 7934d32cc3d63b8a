"""SIGCONT, which Slurm sends to every process of a job before its SIGTERM. Windows has none."""

import signal
from collections.abc import Callable


def on_sigcont(note: Callable[[], None]) -> None:
    """Call `note` on each SIGCONT. It may run between any two steps of the main thread."""
    if number := getattr(signal, "SIGCONT", None):
        signal.signal(number, lambda *_: note())

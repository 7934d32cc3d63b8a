"""The signal state that a program expects to start with."""

import signal


def restore_default_signals() -> None:
    """Python ignores these two, and an ignored signal stays ignored across exec."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)

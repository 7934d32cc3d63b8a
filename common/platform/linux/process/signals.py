"""Signals, as a job's ad names them."""

import signal

SOFT_STOP = int(signal.SIGTERM)


def signal_number(name: object) -> int | None:
    """Return the number for `SIGTERM`, `term`, `15` or 15, or None if this system has no such signal."""
    text = str(name).strip().upper()
    if text.isascii() and text.isdigit():
        return int(text) if len(text) < 4 and 0 < int(text) < signal.NSIG else None
    known = signal.Signals.__members__.get(text if text.startswith("SIG") else f"SIG{text}")
    return None if known is None else int(known)

"""Signals, as a job's ad names them. Windows has none, so all but KILL are the same request to stop."""

SOFT_STOP = 15
KILL = 9


def signal_number(name: object) -> int | None:
    """Return KILL for `SIGKILL`, `kill`, `9` or 9, and SOFT_STOP for any other name or number."""
    if not isinstance(name, str | int):
        return None
    return KILL if str(name).strip().upper() in ("SIGKILL", "KILL", str(KILL)) else SOFT_STOP

"""Telling a process from every other that has had, or will have, its pid."""

import os

_START_TIME_FIELD = 19


def process_identity(pid: int) -> str | None:
    """Return text that identifies the process for ever, or None if it has ended or is hidden from us."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as status, open("/proc/sys/kernel/random/boot_id", "rb") as boot:
            fields, boot_id = status.read().rpartition(b")")[2].split(), boot.read().decode("ascii").strip()
    except OSError:
        return None
    return None if fields[0] in (b"Z", b"X") else f"{boot_id}/{int(fields[_START_TIME_FIELD])}"


def is_hidden(pid: int) -> bool:
    """Return whether another account has that pid, on a host that hides other accounts' processes."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError) and not os.access(f"/proc/{pid}/stat", os.R_OK)
    return False

"""Telling a process from every other that has had, or will have, its pid."""

from pybatchd.common.platform.windows.api.process_handles import TO_WATCH, ProcessHandle


def process_identity(pid: int) -> str | None:
    """Return text that identifies the process for ever, or None if it has ended or is hidden from us."""
    try:
        with ProcessHandle(pid, TO_WATCH) as process:
            return None if process.wait(0) else str(process.ticks()[0])
    except ProcessLookupError:
        return None


def is_hidden(pid: int) -> bool:
    """Return False. Every account may watch a daemon, so a process that we cannot open is not one."""
    return False

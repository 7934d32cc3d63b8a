"""Keeps what a fuzzed file names inside a scratch folder, and bounds the work on each input.

An audit hook cannot be taken back, so this is for a process of its own.
"""

import contextlib
import errno
import os
import signal
import sys

from pybatchd.common.config.declarations import SHIPPED

MAX_CPU_SECONDS = 10
MAX_MEMORY_MB = 1024

_REFUSED = ("subprocess.", "socket.", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system")
# How many of the event's first arguments are paths.
_READING = {"open": 1, "os.listdir": 1, "os.scandir": 1}
_WRITING = {
    **dict.fromkeys(("os.chmod", "os.chown", "os.mkdir", "os.remove", "os.rmdir", "os.truncate"), 1),
    **dict.fromkeys(("os.link", "os.rename", "os.symlink"), 2),
}


class TooSlow(BaseException):
    """This does not derive from Exception, so that no parser can catch it as bad input."""


class Confinement:
    """A refusal is a PermissionError, as the system would raise. Only `stat` and imports reach outside."""

    def __init__(self, scratch):
        self._scratch = os.path.realpath(scratch)
        self._shipped = os.path.realpath(SHIPPED)
        self._is_on = False
        os.chdir(self._scratch)
        sys.addaudithook(self._audit)
        signal.signal(signal.SIGPROF, _interrupt)

    @contextlib.contextmanager
    def applied(self):
        self._is_on = True
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._is_on = False

    def _audit(self, event, arguments):
        if not self._is_on:
            return
        if event.startswith(_REFUSED):
            raise PermissionError(errno.EACCES, "Fuzzed input may not run or reach anything")
        count = _READING.get(event) or _WRITING.get(event)
        if not count or sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
            return
        writes = event in _WRITING or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        folders = (self._scratch,) if writes else (self._scratch, self._shipped)
        for path in arguments[:count]:
            if isinstance(path, int) or not _is_inside(os.path.realpath(os.fsdecode(path or ".")), folders):
                raise PermissionError(errno.EACCES, "Outside the scratch folder")


def _is_inside(path, folders):
    return any(os.path.commonpath([path, folder]) == folder for folder in folders)


def _interrupt(*_):
    raise TooSlow(f"one input took more than {MAX_CPU_SECONDS} s of CPU")

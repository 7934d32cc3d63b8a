"""A command on a pseudo-terminal, as a person would run it."""

import contextlib
import os
import re
import select
import subprocess

from support.waiting import wait_until

_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    def __init__(self, pool, *command):
        self._ours, theirs = os.openpty()
        self.raw = b""
        self.process = subprocess.Popen(
            # The terminal must be the session's own for Ctrl-C to reach it.
            ["setsid", "--ctty", *map(str, command)],
            cwd=pool.work,
            env={**pool.environment, "TERM": "xterm", "COLUMNS": "100", "LINES": "40", "LC_ALL": "C.UTF-8"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        # pytest shows this only for a test that failed.
        print(_CONTROL_SEQUENCE.sub("", self.raw.decode(errors="replace"))[-3000:])

    @property
    def text(self):
        """All that it has shown so far."""
        with contextlib.suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self.raw += os.read(self._ours, 2**16)
        return _CONTROL_SEQUENCE.sub("", self.raw.decode(errors="replace"))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text), f"the terminal to show {pattern!r}")

    def exit_status(self):
        wait_until(lambda: (self.text, self.process.poll())[1] is not None, "the command to exit")
        assert "Traceback" not in self.text
        return self.process.returncode

"""A temporary pool. A keeper process owns it, so that it is removed even if the calling process is killed."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import HOME_VARIABLE, Home

Setting = str | int | float

_READY = b"ready\n"
_SETTING_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_PYMASTER = "import sys; from pybatchd.commands.pymaster import main; sys.exit(main())"


class TemporaryPool:
    def __init__(self, settings: Mapping[str, Setting]) -> None:
        text = "".join(_line(name, str(value)) for name, value in settings.items())
        self.home = Home(tempfile.mkdtemp(prefix="pybatchd-"))
        self.home.create()
        (self.home.config_folder / "50-temporary.conf").write_text(text, encoding="utf-8")
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(self.home.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def wait_until_ready(self) -> None:
        assert self._keeper.stdout
        if (line := self._keeper.stdout.readline()) != _READY:
            message = (line + self._keeper.stdout.read()).decode(errors="replace").strip()
            raise UserError(f"the temporary pool did not start: {message}")

    def close(self) -> None:
        # A forked child may hold the pipe open, so closing it is not enough.
        self._keeper.communicate(b"\n")


def _line(name: str, text: str) -> str:
    if not _SETTING_NAME.fullmatch(name) or "\n" in text or "\r" in text or text.rstrip().endswith("\\"):
        raise UserError(f"{name}={text!r} is not a setting.", "Give a name and one line of text.")
    return f"{name} = {text}\n"


def _keep(folder: str) -> None:
    """Run the keeper: start the pool, wait until the caller closes it or dies, and then remove it."""

    def pymaster(*words: str) -> subprocess.CompletedProcess[bytes]:
        command = [sys.executable, "-P", "-c", _PYMASTER, *words]
        environment = {**os.environ, HOME_VARIABLE: folder}
        return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        started = pymaster("start")
        with contextlib.suppress(OSError):
            os.write(sys.stdout.fileno(), started.stderr if started.returncode else _READY)
        if not started.returncode:
            sys.stdin.buffer.read(1)
    finally:
        pymaster("stop", "--fast")
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _keep(sys.argv[1])

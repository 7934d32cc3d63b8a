"""Commands that must run when a job ends, even if its starter dies first, such as `docker rm`."""

from __future__ import annotations

import contextlib
import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pybatchd.common.platform.job_process import SPAWN_LOCK
from pybatchd.common.platform.pool_folders import PoolFolders

_PATIENCE_S = 20.0
# Podman fails the first time if it has yet to notice that the container was killed.
_TRIES = 2


class Cleanup:
    def __init__(
        self, home: PoolFolders, name: str, command: list[str], environment: Mapping[str, str]
    ) -> None:
        self._note = _folder(home) / name
        self._command = command
        self._environment = dict(environment)

    def record(self) -> None:
        """Record the command, so that the next starter runs it if we die. Raises OSError."""
        self._note.parent.mkdir(0o700, exist_ok=True)
        self._note.write_text(json.dumps([self._command, self._environment]), encoding="utf-8")

    def carry_out(self) -> None:
        """Run the command. If the command fails, the next starter tries it again."""
        for _ in range(_TRIES):
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                run_quietly(self._command, self._environment)
                self._note.unlink(missing_ok=True)
                return


def carry_out_recorded(home: PoolFolders, user_id: int) -> None:
    """Run the commands that a dead starter recorded.

    Only this user's records count, because they hold commands.
    """
    for note in _folder(home).glob("*"):
        try:
            if note.lstat().st_uid == user_id:
                Cleanup(home, note.name, *json.loads(note.read_bytes())).carry_out()
        except (OSError, ValueError, TypeError):
            # The record was never finished, so no container was started after it.
            note.unlink(missing_ok=True)


def run_quietly(command: list[str], environment: Mapping[str, str]) -> bytes:
    """Run a command, and return its output. Raises OSError or SubprocessError."""
    quiet = subprocess.DEVNULL
    with SPAWN_LOCK:
        process = subprocess.Popen(
            command, env=environment, cwd="/", stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
        )
    with process:
        try:
            output, _ = process.communicate(timeout=_PATIENCE_S)
        finally:
            process.kill()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return output


def _folder(home: PoolFolders) -> Path:
    return home.worker_folder / "cleanups"

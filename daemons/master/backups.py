"""Backs the pool up to BACKUP_DIR at intervals, in a process of its own."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Callable

import structlog
import trio

from pybatchd.common.config import Config
from pybatchd.common.platform.json_files import write_json
from pybatchd.common.pool.control.health import backup_problem, backup_problem_file
from pybatchd.common.pool.home import Home

_LOOK_INTERVAL_S = 1.0
_RETRY_PAUSE_S = 60.0
_TIME_TO_CLEAN_UP_S = 5.0
log = structlog.get_logger()


async def keep_backing_up(home: Home, current_config: Callable[[], Config]) -> None:
    """Run the program that writes a backup if one is due. It says how long to wait for the next."""
    due_at, last_terms = 0.0, None
    while True:
        await trio.sleep(_LOOK_INTERVAL_S)
        config = current_config()
        folder, interval_s = config.text("BACKUP_DIR") or "", config.number("BACKUP_INTERVAL")
        if (folder, interval_s) == last_terms and (not folder or trio.current_time() < due_at):
            continue
        last_terms, problem, wait_s = (folder, interval_s), "", min(interval_s, _RETRY_PAUSE_S)
        if folder:
            terms = [folder, str(interval_s), str(config.integer("MAX_BACKUPS"))]
            command = [sys.executable, "-P", "-m", "pybatchd.hosts.backups", *terms]
            try:
                wait_s = float(await _run(command, config.number("BACKUP_TIMEOUT")))
            except trio.TooSlowError:
                problem = f"it did not finish within BACKUP_TIMEOUT, and was stopped. {folder} may hang."
            except (OSError, ValueError) as error:
                problem = str(error)
        due_at = trio.current_time() + wait_s
        if problem != backup_problem(home):
            if problem:
                log.warning("backup_failed", reason=problem)
            with contextlib.suppress(OSError):
                write_json(backup_problem_file(home), problem)


async def _run(command: list[str], timeout_s: float) -> str:
    """Return the program's last word, or raise OSError with its output if it fails.

    `trio.run_process` would wait for ever for a process that a dead mount keeps from dying.
    """
    process = await trio.lowlevel.open_process(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert process.stdout
    async with process.stdout:
        try:
            with trio.fail_after(timeout_s):
                words = b"".join([part async for part in process.stdout]).decode("utf-8", "replace").split()
                status = await process.wait()
        finally:
            process.terminate()
            with trio.CancelScope(deadline=trio.current_time() + _TIME_TO_CLEAN_UP_S, shield=True):
                await process.wait()
            process.kill()
    if status or not words:
        raise OSError(" ".join(words) or f"it ended with status {status}")
    return words[-1]

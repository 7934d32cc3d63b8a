"""Writes reports of daemons' failures, and runs the hook that receives them."""

from __future__ import annotations

import contextlib
import os
from datetime import UTC, datetime
from pathlib import Path

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.atomic_write import open_draft
from pybatchd.common.platform.detached import describe_exit, start_detached
from pybatchd.common.platform.json_files import read_tail
from pybatchd.common.platform.ownership import give_file
from pybatchd.common.pool.control.master_status import report_folder, reports_of
from pybatchd.common.pool.control.processes import output_file
from pybatchd.common.pool.control.system_pool import environment_for, service_account
from pybatchd.common.pool.home import Home

HOOK_TIMEOUT_S = 30.0
MAX_OUTPUT_BYTES = 2**20
_LOG_LINES = 20
log = structlog.get_logger()


def write_report(home: Home, daemon: str, pid: int | None, cause: str, most_kept: int) -> Path:
    now = datetime.now(UTC)
    log_file = home.log_file(daemon)
    lines = (read_tail(Path(f"{log_file}.1")) + read_tail(log_file)).splitlines()[-_LOG_LINES:]
    text = [
        f"The {daemon}{f' (pid {pid})' if pid else ''} {cause}.",
        f"Time: {now.astimezone():%Y-%m-%d %H:%M:%S %z}",
        "\nIts error output:",
        read_tail(output_file(home, daemon)).rstrip() or "(none)",
        f"\nThe last lines of {log_file}:",
        *(lines or ["(none)"]),
    ]
    report_folder(home).mkdir(mode=0o755, exist_ok=True)
    earlier = reports_of(home, daemon)
    for old in earlier[: max(0, len(earlier) + 1 - most_kept)]:
        old.unlink(missing_ok=True)
    path = report_folder(home) / f"{daemon}-{now:%Y%m%dT%H%M%S.%fZ}.txt"
    with open_draft(path, is_private=True) as file:
        file.write(("\n".join(text) + "\n").encode("utf-8", "surrogateescape"))
    if home.is_system:
        # The hook reads it under the service account.
        give_file(path, service_account(home).uid)
    return path


def trim_output(home: Home, daemon: str) -> None:
    """Empty an overgrown output file, and keep its end beside it. The daemon goes on appending to it."""
    path = output_file(home, daemon)
    with contextlib.suppress(OSError):
        if path.stat().st_size > MAX_OUTPUT_BYTES:
            tail = read_tail(path)
            os.truncate(path, 0)
            Path(f"{path}.1").write_text(tail, encoding="utf-8")


async def run_hook(home: Home, command: list[str]) -> None:
    trim_output(home, "hook")
    try:
        account = service_account(home) if home.is_system else None
        environment = environment_for(home, account) if account else os.environ
        hook = start_detached(command, home.path, environment, output_file(home, "hook"), account)
    except (OSError, ValueError, UserError) as error:
        log.warning("hook_failed", reason=str(error))
        return
    with hook:
        try:
            with trio.move_on_after(HOOK_TIMEOUT_S):
                await trio.lowlevel.wait_readable(hook.fileno())
        finally:
            hook.kill_group()
        await trio.lowlevel.wait_readable(hook.fileno())
        if status := hook.exit_status():
            log.warning("hook_failed", reason=f"it {describe_exit(status)}")

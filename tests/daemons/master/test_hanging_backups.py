"""A backup that never ends is stopped and reported, and the next one is made."""

import sys

import trio

from pybatchd.common.config import load_config
from pybatchd.common.pool.control.health import backup_problem
from pybatchd.common.pool.home import Home
from pybatchd.daemons.master import backups
from support.waiting import wait_until


def test_a_backup_that_hangs_and_ignores_sigterm_is_reported_and_followed_by_another(tmp_path, monkeypatch):
    (home := Home(tmp_path / "pool")).create()
    settings = f"BACKUP_DIR = {tmp_path}\nBACKUP_INTERVAL = 1\nBACKUP_TIMEOUT = 1\n"
    (home.config_folder / "backups.conf").write_text(settings)
    config, program = load_config(home.path, "MASTER"), tmp_path / "program"
    program.write_text("#!/bin/sh\ntrap '' TERM\nexec sleep 600\n")
    program.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(program))
    monkeypatch.setattr(backups, "_TIME_TO_CLEAN_UP_S", 0.1)

    async def main():
        with trio.fail_after(30):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(backups.keep_backing_up, home, lambda: config)
                await trio.to_thread.run_sync(wait_until, lambda: "BACKUP_TIMEOUT" in backup_problem(home))
                program.write_text("#!/bin/sh\necho 900\n")
                await trio.to_thread.run_sync(wait_until, lambda: not backup_problem(home))
                nursery.cancel_scope.cancel()

    trio.run(main)

"""The master's duties on a desktop: running root's input helper, and having jobs evicted before sleep."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from pathlib import Path

import structlog
import trio

from pybatchd.common.config import Config
from pybatchd.common.platform.account import SUPERUSER_ID
from pybatchd.common.platform.detached import describe_exit
from pybatchd.common.platform.owner_activity import input_helper_command
from pybatchd.common.platform.ownership import provide_folder
from pybatchd.common.pool.control.desktop import input_folder, reads_idle_time
from pybatchd.common.pool.control.system_pool import service_account
from pybatchd.common.pool.home import Home
from pybatchd.daemons.master.events import Sleeping
from pybatchd.daemons.runtime.logs import RepeatedWarning
from pybatchd.daemons.runtime.named_tasks import NamedTasks

_HELPER_RESTART_S = 0.5
_SLEEP_RETRY_S = 30.0
# Of the time that sleep waits, this much is kept for killing jobs and telling their schedds.
_SLEEP_MARGIN_S = 2.0
log = structlog.get_logger()


class DesktopDuties:
    """Runs the input helper and the watch for sleep, if the startd's configuration needs them."""

    def __init__(self, home: Home, nursery: trio.Nursery, post: Callable[[Sleeping], None]) -> None:
        self._home = home
        self._post = post
        self._tasks = NamedTasks(nursery)
        self._duties = {"input": self._run_input_helper, "sleep": self._watch_sleep}
        self._evicted = trio.Event()

    def configure(self, startd_config: Config | None) -> None:
        """Start and stop the duties. `startd_config` is None on a host without a startd."""
        wanted = set()
        if startd_config and reads_idle_time(startd_config):
            wanted.add("input")
        if startd_config and startd_config.boolean("EVICT_BEFORE_SLEEP"):
            wanted.add("sleep")
        self._tasks.keep_exactly(wanted, lambda name: self._duties[name]())

    def allow_sleep(self) -> None:
        self._evicted.set()

    async def _run_input_helper(self) -> None:
        folder, failure = input_folder(self._home), RepeatedWarning("input_helper_failed")
        while command := input_helper_command(folder):
            try:
                self._provide(folder)
                failure.log(await self._run_until_exit(command))
            except OSError as error:
                failure.log(str(error))
            await trio.sleep(_HELPER_RESTART_S)

    async def _run_until_exit(self, command: list[str]) -> str:
        # The helper ends when its pipe closes, so it cannot outlive a master that is killed.
        helper = await trio.lowlevel.open_process(command, stdin=subprocess.PIPE)
        assert helper.stdin
        log.info("input_helper_started", pid=helper.pid)
        try:
            return f"it {describe_exit(await helper.wait())}"
        finally:
            helper.kill()
            with trio.move_on_after(1, shield=True):
                await helper.stdin.aclose()
                await helper.wait()

    def _provide(self, folder: Path) -> None:
        """Create the folder so that only root can write to it, and only the startd's account can read it."""
        group = service_account(self._home).gid if self._home.is_system else SUPERUSER_ID
        provide_folder(folder, SUPERUSER_ID, group, 0o750)

    async def _watch_sleep(self) -> None:
        from pybatchd.common.platform.sleep import watch_sleep

        warn = RepeatedWarning("sleep_not_delayed").log
        while True:
            try:
                await watch_sleep(self._evict, self._wake, warn)
            except OSError as error:
                warn(f"the system does not announce sleep: {error.strerror or error}")
            finally:
                self._post(Sleeping(None))
            await trio.sleep(_SLEEP_RETRY_S)

    async def _evict(self, delay_s: float) -> None:
        log.info("preparing_for_sleep", seconds=delay_s)
        self._evicted = trio.Event()
        self._post(Sleeping(max(delay_s - _SLEEP_MARGIN_S, delay_s / 4)))
        await self._evicted.wait()
        log.info("ready_for_sleep")

    def _wake(self) -> None:
        log.info("woke")
        self._post(Sleeping(None))

"""A throw-away pool on Windows."""

import sys

from pybatchd.common.platform.detached import start_detached
from pybatchd.common.platform.process_identity import process_identity
from pybatchd.common.pool.control.processes import find, kill_and_wait, live_daemons
from support.pool import Pool
from support.waiting import wait_until


class WindowsPool(Pool):
    def __init__(self, folder):
        super().__init__(folder)
        self.environment["PYTHONIOENCODING"] = "utf-8"

    def start_alone(self, daemon):
        address_file = self.home.lock_file(daemon).with_suffix(".address")
        address_file.unlink(missing_ok=True)
        command = [sys.executable, "-m", f"pybatchd.daemons.{daemon}"]
        output = self.home.log_folder / f"{daemon}.stderr"
        with start_detached(command, self.home.path, self.environment, output) as process:
            wait_until(lambda: address_file.exists() or process.wait(0), f"the {daemon} to listen")
            assert not process.wait(0), f"the {daemon} exited"

    def close(self):
        self.stop_if_running()
        leftovers = list(live_daemons(self.home))
        for daemon in leftovers:
            kill_and_wait(self.home, daemon)
        return leftovers if self._was_supervised else []

    def kill(self, daemon):
        with wait_until(lambda: find(self.home, daemon), f"a {daemon} to kill") as process:
            process.kill()
            assert process.wait(60)

    def daemon_pids(self):
        return list(live_daemons(self.home).values())

    def is_alive(self, pid):
        return process_identity(pid) is not None

    def wait_for_file(self, name):
        return wait_until(lambda: self.read(name), f"the job to write {name}")

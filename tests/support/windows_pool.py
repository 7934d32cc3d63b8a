"""A throw-away pool on Windows."""

from pybatchd.common.control.processes import find, live_daemons
from pybatchd.common.platform.birthmarks import birthmark
from support.pool import Pool
from support.waiting import wait_until


class WindowsPool(Pool):
    def __init__(self, folder):
        super().__init__(folder)
        self.environment["PYTHONIOENCODING"] = "utf-8"

    def kill(self, daemon):
        with wait_until(lambda: find(self.home, daemon), f"a {daemon} to kill") as process:
            process.kill()
            assert process.wait(60)

    def daemon_pids(self):
        return list(live_daemons(self.home).values())

    def is_alive(self, pid):
        return birthmark(pid) is not None

    def wait_for_file(self, name):
        return wait_until(lambda: self.read(name), f"the job to write {name}")

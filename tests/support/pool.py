"""A throw-away pool of real daemons, driven as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.rpc.connect import connect
from support.waiting import PATIENCE_S, wait_until

SCRIPTS = Path(sysconfig.get_path("scripts"))
# Every process that a test starts inherits it, so the test can find its own leftovers and no others.
_MARK = "PYBATCHD_TEST_FOLDER"


class Pool:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.home = Home(self.folder / "home")
        self.home.create()
        self.work = self.folder / "work"
        self.work.mkdir(exist_ok=True)
        self.environment = {
            **os.environ,
            "PYBATCHD_HOME": str(self.home.path),
            "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}",
            _MARK: str(self.folder),
        }
        self._lone_daemons = []
        self._was_supervised = False
        self.configure("NUM_CPUS = 4\nMEMORY = 4096\nCONTAINER_RUNTIMES =", name="00-machine")

    def configure(self, text, name="50-test"):
        (self.home.config_folder / f"{name}.conf").write_text(textwrap.dedent(text) + "\n", encoding="utf-8")

    def write(self, name, text):
        """A file in the user's folder. One that starts with `#!` is executable."""
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(text).lstrip("\n")
        path.write_text(text, encoding="utf-8")
        if text.startswith("#!"):
            path.chmod(0o755)
        return path

    def read(self, name):
        """The text of a file in the user's folder, empty until it exists."""
        path = self.work / name
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def run(self, command, *arguments, status=0, stdin=None, timeout_s=2 * PATIENCE_S):
        """Run a command in the user's folder, and check its exit status unless that is None."""
        result = subprocess.run(
            [SCRIPTS / command, *map(str, arguments)],
            cwd=self.work,
            env=self.environment,
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout_s,
            check=False,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert status in (None, result.returncode), (result.returncode, result.stdout, result.stderr)
        return result

    @contextlib.contextmanager
    def in_background(self, command, *arguments):
        """Run a command during the block, and wait for it to succeed afterwards."""
        with ThreadPoolExecutor(1) as executor:
            result = executor.submit(self.run, command, *arguments)
            yield
            result.result()

    def start(self, config=None):
        if config is not None:
            self.configure(config)
        self.run("pymaster", "start")
        return self

    def start_alone(self, daemon):
        """One daemon with no master. Returns its process once it listens."""
        process = subprocess.Popen(
            [sys.executable, "-m", f"pybatchd.daemons.{daemon}"],
            cwd=self.home.path,
            env=self.environment,
            stdin=subprocess.DEVNULL,
        )
        self._lone_daemons.append(process)

        def listens():
            assert process.poll() is None, f"the {daemon} exited"
            connections = psutil.Process(process.pid).net_connections()
            address = self.home.address(daemon)
            return any(c.status == psutil.CONN_LISTEN and c.laddr == address for c in connections)

        wait_until(listens, f"the {daemon} to listen")
        return process

    def kill(self, daemon):
        """`kill -9`. Returns once that process is gone."""
        pid = wait_until(lambda: self.home.pid(daemon), f"a {daemon} to kill")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: self.home.pid(daemon) != pid, f"the {daemon} to die")
        return pid

    @contextlib.contextmanager
    def paused(self, daemon):
        pid = self.home.pid(daemon)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def submit(self, text):
        """Submit a description and return its first cluster."""
        self.write("job.sub", text)
        return int(self.run("pysubmit", "-terse", "job.sub").stdout.partition(".")[0])

    def queue(self, *ids):
        return self._jobs(ids, history=False)

    def history(self, *ids):
        return self._jobs(ids, history=True)

    def job(self, job_id):
        """Its ad, wherever it is."""
        return (self.queue(job_id) or self.history(job_id))[0]

    def wait_for_status(self, job_id, status):
        return wait_until(
            lambda: (ad := self.job(job_id))["JobStatus"] == status and ad, f"job {job_id} to be {status!r}"
        )

    def wait_for_history(self, job_id):
        return wait_until(lambda: self.history(job_id), f"job {job_id} to leave the queue")[0]

    def wait_for_empty_queue(self, timeout_s=PATIENCE_S):
        def is_empty():
            with connect(self.home, "schedd") as schedd:
                return not schedd.ask(QueryJobs(Selection(), projection=["ProcId"], limit=1)).jobs

        wait_until(is_empty, "an empty queue", timeout_s)

    def daemons(self):
        """The rows of `pymaster status`, by name."""
        return {row["name"]: row for row in json.loads(self.run("pymaster", "status", "--json").stdout)}

    def log(self, daemon):
        """The whole lines of a daemon's log, as dicts."""
        path = self.home.log_file(daemon)
        lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def processes(self):
        """All that is alive of this pool: daemons, commands and jobs."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get(_MARK) == str(self.folder)
                if process.pid != os.getpid() and (
                    is_ours or Path(process.cwd()).is_relative_to(self.folder)
                ):
                    found.append(process)
        return [process for process in found if process.pid != os.getpid()]

    def stop_if_running(self):
        if self.home.pid("master") is not None:
            self._was_supervised = True
            self.run("pymaster", "stop", "--fast")

    def close(self):
        """Stop the pool, and return what should have gone with it but had to be killed."""
        try:
            self.stop_if_running()
            for process in self._lone_daemons:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=10)
        finally:
            leftovers = self._kill_leftovers()
        return leftovers if self._was_supervised else []

    def _kill_leftovers(self):
        killed = []
        while processes := self.processes():
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    killed.append(process.cmdline())
                    process.kill()
            assert len(killed) < 10_000, f"cannot kill {killed[-1]}"
        for process in self._lone_daemons:
            process.wait()
        return killed

    def _jobs(self, ids, history):
        query = QueryJobs(Selection(list(map(str, ids))), history=history)
        with connect(self.home, "schedd") as schedd:
            return [job for page in schedd.pages(query) for job in page.jobs]

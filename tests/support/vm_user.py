"""An ordinary account in the guest of `dev.py vm`, which submits jobs and reads their ads."""

import json
import re
import subprocess
import textwrap
from pathlib import Path

from support.waiting import PATIENCE_S, wait_until

PYTHON = "/opt/pybatchd/bin/python"


def shell(script, *prefix):
    command = [*prefix, "bash", "-ec", f"PATH=/opt/pybatchd/bin:$PATH\n{textwrap.dedent(script)}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert result.returncode == 0 and "Traceback" not in result.stderr, (script, result.stdout, result.stderr)
    return result.stdout


def cgroup_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text(encoding="utf-8").strip().removeprefix("0::")


class User:
    def __init__(self, name):
        shell(f"id {name} || useradd --create-home --shell /bin/bash {name}")
        self.name = name
        self.uid = int(shell(f"id -u {name}"))
        self.folder = Path("/home", name)
        self._preamble = "cd"

    def use_personal_pool(self):
        """Point all later commands at a new folder, and return it."""
        self._preamble = "cd; export PYBATCHD_HOME=~/pool"
        self.run("rm -rf pool jobs.log; mkdir -p pool/config.d")
        return self.folder / "pool"

    def run(self, script):
        """Run it outside any session."""
        return shell(f"{self._preamble}\n{script}", "runuser", "-u", self.name, "--")

    def log_in_and_run(self, script):
        """Run it in a session of logind's, which ends afterwards."""
        return shell(f"{self._preamble}\n{script}", "runuser", "-l", self.name, "--", "-c", 'exec "$0" "$@"')

    def submit(self, script, lines=""):
        """Submit a job that runs this shell script, and return its cluster."""
        name = f"job{len(list(self.folder.glob('job*.sh')))}"
        (self.folder / f"{name}.sh").write_text(f"#!/bin/sh\n{textwrap.dedent(script)}\n", encoding="utf-8")
        (self.folder / f"{name}.sh").chmod(0o755)
        description = f"executable = {name}.sh\nlog = jobs.log\nshould_transfer_files = NO\n{lines}\nqueue\n"
        (self.folder / f"{name}.sub").write_text(description, encoding="utf-8")
        return int(self.run(f"pysubmit -terse {name}.sub").partition(".")[0])

    def outcome(self, cluster):
        """Wait until the job has completed or is held, and return its ad."""
        # Reading the log is far cheaper under emulation than running a command again and again.
        ending = re.compile(rf"^(005|012) \(0*{cluster}\.", re.MULTILINE)
        event = wait_until(lambda: ending.search(self.wait_for_file("jobs.log")), f"job {cluster} to end")[1]
        command = f"{'pyhistory' if event == '005' else 'pyq'} -json {cluster}"
        return wait_until(lambda: json.loads(self.run(command) or "[]"), f"the ad of job {cluster}")[0]

    def wait_for_file(self, name):
        path = self.folder / name
        return wait_until(lambda: path.exists() and path.read_text(encoding="utf-8").strip(), name)

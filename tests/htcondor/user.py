"""One user at one folder, who does not care which of the two systems answers."""

import re
import subprocess
import textwrap
import time

from support.events import events_by_job
from support.waiting import wait_until

LOG = "jobs.log"
DAG_LOG = "flow.dag.dagman.log"
PATIENCE_S = 100
IDLE, RUNNING, REMOVED, COMPLETED, HELD, SUSPENDED = 1, 2, 3, 4, 5, 7
EXECUTE, EVICTED, TERMINATED, ABORTED, FROZEN, THAWED, HOLD = 1, 4, 5, 9, 10, 11, 12

# Marks its start, and ends when the file `go` exists. Both are in the folder that it is given.
WAITER = """
    #!/bin/sh
    for signal in TERM USR1 USR2 INT; do trap "echo $signal >> $1/signals; exit 3" $signal; done
    echo started >> $1/starts
    while [ ! -e $1/go ]; do sleep 0.3; done
"""


class User:
    def __init__(self, prefix, folder):
        """`prefix` turns `submit` into a command's name: `condor_` or `py`."""
        self.prefix = prefix
        self.folder = folder
        self.written = {}
        self.names = {}
        self.commands = []
        self.snapshots = []

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self.written[name] = text = textwrap.dedent(text).lstrip("\n")
        path.write_text(text, encoding="utf-8")
        if text.startswith("#!"):
            path.chmod(0o755)

    def script(self, name, body):
        self.write(name, "#!/bin/sh\n" + textwrap.dedent(body).lstrip("\n") + "\n")

    def read(self, name):
        path = self.folder / name
        return path.read_text("utf-8", "replace") if path.exists() else ""

    def call(self, command, *arguments):
        """Run a command whose output is not compared."""
        return subprocess.run(
            [self.prefix + command, *arguments],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE_S,
            check=False,
        )

    def run(self, command, *arguments):
        """Run a command, and keep its exit code and output for the comparison."""
        result = self.call(command, *arguments)
        self.commands.append(([command, *arguments], result.returncode, result.stdout, result.stderr))
        return result

    def submit(self, name, text, *flags, queue="queue"):
        """Returns the id of the first job."""
        self.write(f"{name}.sub", f"log = {self.folder / LOG}\n{textwrap.dedent(text)}\n{queue}\n")
        return self._name(name, self.run("submit", *flags, f"{name}.sub"))

    def submit_waiter(self, name, text=""):
        self.write("waiter.sh", WAITER)
        return self.submit(
            name, f"executable = waiter.sh\narguments = {self.folder}\n{textwrap.dedent(text)}"
        )

    def submit_dag(self, name, *flags):
        return self._name(name, self.run("submit_dag", *flags, "flow.dag"))

    def vacate(self, job):
        """The one command with another name: `pyvacate` also does the work of `condor_vacate_job`."""
        assert self.call("vacate" if self.prefix == "py" else "vacate_job", job).returncode == 0

    def wait_for_lines(self, name, count=1):
        wait_until(lambda: self.read(name).count("\n") >= count, f"{count} lines in {name}", PATIENCE_S)

    def wait_for_event(self, job, *numbers, count=1):
        def have_come():
            events = events_by_job(self.read(LOG) + self.read(DAG_LOG)).get(job, [])
            return sum(event in numbers for event in events) >= count

        wait_until(have_come, f"event {numbers} of job {job}", PATIENCE_S)

    def wait_for_start(self, job, count=1):
        """For a job of `submit_waiter`: until it can take signals, and the pool knows that it runs."""
        self.wait_for_lines("starts", count)
        self.wait_for_event(job, EXECUTE, count=count)

    def wait_for_executions(self, count):
        """For the nodes of a DAG, whose ids we are not told."""
        wait_until(lambda: self.read(LOG).count("Job executing") >= count, f"{count} starts", PATIENCE_S)

    def wait_for_end(self, job):
        self.wait_for_event(job, TERMINATED, ABORTED)

    def wait_for_output(self, expected, *command):
        def is_printed():
            if self.call(*command).stdout.split() == expected.split():
                return True
            time.sleep(0.5)  # Dozens of users ask at once.
            return False

        wait_until(is_printed, f"{command} to print {expected!r}", PATIENCE_S)

    def look_at(self, job, status, moment):
        """Keep the job's ad, once it has that status."""
        self.wait_for_output(str(status), "q", job, "-af", "JobStatus")
        self.snapshots.append((moment, self.call("q", job, "-json").stdout))

    def remove_when_held(self, job):
        self.wait_for_event(job, HOLD)
        self.look_at(job, HELD, "held")
        self.call("rm", job)

    def _name(self, name, result):
        found = re.search(r"submitted to cluster (\d+)|^(\d+)\.0 - ", result.stdout, re.MULTILINE)
        assert found, result
        cluster = found[1] or found[2]
        self.names[cluster] = name
        return f"{cluster}.0"

"""Running DAGs on a test pool."""

import re

from support.waiting import wait_until

# Notes its arguments in ran.txt. Then waits for the file `gate`, if it names one, and exits with `code`.
STEP_SCRIPT = """
    #!/bin/sh
    echo "$*" >> ran.txt
    code=0
    for word in "$@"; do
        case $word in
            gate=?*) while [ ! -e "${word#gate=}" ]; do sleep 0.02; done ;;
            code=?*) code=${word#code=} ;;
        esac
    done
    [ "$code" = 0 ] || echo "$1 went wrong" >&2
    exit "$code"
"""
STEP_JOB = """
    executable = step.sh
    arguments = $(JOB) $(words)
    error = $(JOB).err
    should_transfer_files = NO
    queue $(jobs:1)
"""


class Dags:
    """The user's folder has step.sh and step.sub, whose arguments VARS `words` adds to."""

    def __init__(self, pool):
        self.pool = pool
        pool.write("step.sh", STEP_SCRIPT)
        pool.write("step.sub", STEP_JOB)

    def start(self, text=None, *flags):
        """Submit flow.dag, and return its manager's cluster."""
        if text is not None:
            self.pool.write("flow.dag", text)
        output = self.pool.run("pysubmit_dag", *flags, "flow.dag").stdout
        return int(re.search(r"1 job\(s\) submitted to cluster (\d+)\.", output)[1])

    def run(self, text=None, *flags):
        """Run it to its end, and return the manager's ad."""
        return self.pool.wait_for_history(self.start(text, *flags))

    def lines(self):
        return self.pool.read("ran.txt").splitlines()

    def ran(self):
        """The first word of every job and script so far, in the order of their starts."""
        return [line.split()[0] for line in self.lines()]

    def wait_for(self, *names):
        wait_until(lambda: set(names) <= set(self.ran()), f"{names} to start")

    def open_gate(self, name="go"):
        self.pool.write(name, "")

    def out(self):
        """The lines of flow.dag.dagman.out, without their stamps."""
        return [line[18:] for line in self.pool.read("flow.dag.dagman.out").splitlines()]

    def done_in(self, rescue_file):
        return re.findall(r"^DONE (\S+)", (self.pool.work / rescue_file).read_text("utf-8"), re.M)

    def jobs_of(self, manager):
        """The finished node jobs, without scripts, in the order of their submits."""
        ads = [ad for ad in self.pool.history() if ad.get("DAGManJobId") == manager and "DAGScript" not in ad]
        return sorted(ads, key=lambda ad: (ad["ClusterId"], ad["ProcId"]))

    def queued(self, node):
        """Wait for the node's job to be in the queue."""
        return wait_until(
            lambda: [
                ad for ad in self.pool.queue() if ad.get("DAGNodeName") == node and "DAGScript" not in ad
            ],
            f"a job of {node}",
        )[0]

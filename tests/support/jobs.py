"""Jobs whose progress a test controls."""

import psutil

from support.waiting import wait_until

# Notes its run, waits for a file named `go`, and exits with its argument.
GATED = """
#!/bin/sh
echo $$ >> runs
while [ ! -e go ]; do sleep 0.05; done
exit ${1:-0}
"""


def submit_gated(pool, lines=""):
    pool.write("gated.sh", GATED)
    return pool.submit(f"executable = gated.sh\nlog = job.log\n{lines}\nqueue\n")


def wait_for_runs(pool, count=1):
    """The pids of the gated runs so far, once there are that many."""
    wait_until(lambda: pool.read("runs").count("\n") >= count, f"{count} runs")
    return [int(pid) for pid in pool.read("runs").split()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

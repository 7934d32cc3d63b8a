"""A plain `mpirun`, of Open MPI and of MPICH, across hosts that share no files."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from support.hosts import WITHOUT_STARTD
from support.namespaces import wired_hosts
from support.waiting import wait_until

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).resolve().parents[3] / "docs/examples/mpi"
AS_ROOT = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
# Each rank says where it is, and waits for a file in its own node's sandbox.
RANK = """
    #!/bin/sh
    [ . -ef "$_CONDOR_SCRATCH_DIR" ] && echo "$_CONDOR_PROCNO $FROM_SCRIPT $HOME" > "rank.$_CONDOR_PROCNO"
    until [ -e go ]; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    # Open MPI splits paths at spaces, so the pools' folders have one.
    with wired_hosts(tmp_path_factory.mktemp("mpi hosts"), ("central", "one", "two")) as hosts:
        hosts[0].start(WITHOUT_STARTD)
        for worker in hosts[1:]:
            worker.configure("NUM_CPUS = 2")
            hosts[0].admit(worker)
        yield hosts


@pytest.fixture(params=["openmpi", "mpich"])
def submit(request, hosts, tmp_path):
    """Submits the manual's example with further lines. This implementation's `mpirun` is first on PATH."""
    if not (mpirun := shutil.which(f"mpirun.{request.param}")):
        pytest.skip(f"{request.param} is not installed")
    central = hosts[0]
    shutil.rmtree(central.work)
    shutil.copytree(EXAMPLE, central.work)
    subprocess.run([f"mpicc.{request.param}", "-o", "sum", "sum.c"], cwd=central.work, check=True)
    (tmp_path / "mpirun").write_text(f'#!/bin/sh\nexec {mpirun} "$@"\n', encoding="utf-8")
    (tmp_path / "mpirun").chmod(0o755)
    central.write("rank", RANK)

    def submit(*lines):
        lines = (f'environment = "{AS_ROOT} PATH={tmp_path}:{os.defpath}"', *lines)
        flags = [word for line in lines for word in ("-append", line)]
        return central.run("pysubmit", "-terse", "sum.sub", *flags).stdout.partition(".")[0]

    yield submit
    print(central.read("sum.0.err"))
    central.run("pyrm", "-all", status=None)


def ranks_on(worker):
    """The ranks' shells, without the copies that they make of themselves in order to run `sleep`."""
    parents = {}
    for process in worker.processes():
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[1:] == ["./rank"] and process.name() == "rank":
                parents[process.pid] = process.ppid()
    return [pid for pid, parent in parents.items() if parent not in parents]


def start_ranks(hosts, submit, script):
    cluster = submit(f"shell = {script}", "transfer_input_files = rank")
    wait_until(lambda: [len(ranks_on(worker)) for worker in hosts[1:]] == [2, 2], "two ranks on each host")
    return cluster


def test_the_manuals_example_starts_one_rank_for_each_core_of_each_node(hosts, submit):
    assert hosts[0].result(submit(), "ExitCode") == ["0"]
    expected = [f"rank {rank} on node {rank // 2}: sum 6" for rank in range(4)]
    assert sorted(hosts[0].read("sum.0.out").splitlines()) == expected


def test_no_rank_outlives_a_killed_mpirun_while_the_job_goes_on(hosts, submit):
    script = "mpirun ./rank & until [ -e stop ]; do sleep 0.1; done; kill -9 $!; sleep 600"
    cluster = start_ranks(hosts, submit, script)
    hosts[0].run("pyssh_to_job", cluster, "touch stop")
    wait_until(lambda: not any(map(ranks_on, hosts[1:])), "the ranks to end")
    assert hosts[0].run("pyq", cluster, "-af", "JobStatus").stdout == "2\n"


def test_ranks_run_in_their_own_sandboxes_and_outlive_the_schedd_and_a_startd(hosts, submit):
    central = hosts[0]
    cluster = start_ranks(hosts, submit, "FROM_SCRIPT=set HOME=/tmp mpirun ./rank")
    central.kill("schedd")
    hosts[1].kill("startd")
    for node in (1, 0):
        central.run("pyssh_to_job", "-auto-retry", f"{cluster}.0.{node}", "touch go", status=None)
    assert central.result(cluster, "ExitCode", "NumJobStarts") == ["0", "1"]
    assert [central.read(f"rank.{node}") for node in (0, 1)] == ["0 set /tmp\n", "1 set /tmp\n"]


def test_the_manual_shows_the_example_that_is_tested():
    page = (EXAMPLE.parents[1] / "parallel.md").read_text(encoding="utf-8")
    assert (EXAMPLE / "sum.sub").read_text(encoding="utf-8") in page

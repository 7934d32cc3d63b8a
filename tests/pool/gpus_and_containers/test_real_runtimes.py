"""Jobs in an image that the tests build, under real Apptainer and Podman."""

import contextlib
import shutil
import socket
import subprocess
from typing import NamedTuple

import psutil
import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.pool import Pool
from support.runs import is_gone
from support.terminal import Terminal
from support.waiting import wait_until

pytestmark = pytest.mark.slow


class Host(NamedTuple):
    pool: Pool
    image: str
    missing_image: str
    # This lists the containers that the runtime has on record.
    listed: object

    def submit(self, script, lines=""):
        self.pool.write("job.sh", f"#!/bin/sh\n{script}\n")
        job = "executable = job.sh\noutput = out\nerror = err\ndocker_network_type = none"
        return self.pool.submit(f"{job}\n{self.image}\n{lines}\nqueue")

    def run(self, script, lines=""):
        return self.pool.wait_for_history(self.submit(script, lines))

    def start_sleeper(self, script=""):
        """A job, and the process that it has sent into a session of its own."""
        cluster = self.submit(f"setsid sleep 86399 &\n{script}\nwait")
        return cluster, wait_until(self.sleeper, "the job's process")

    def sleeper(self):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get("_CONDOR_JOB_IWD") == str(self.pool.work)
                if is_ours and process.cmdline() == ["sleep", "86399"]:
                    return process
        return None


def with_apptainer(pool, image_folder):
    pool.environment |= {"APPTAINER_CACHEDIR": str(pool.folder / "cache")}
    (pool.work / "images").mkdir()
    build = ["apptainer", "--silent", "build", pool.work / "images" / "tiny.sif", image_folder]
    subprocess.run(build, env=pool.environment, check=True)
    missing = "container_image = /absent.sif\ntransfer_container = false"
    return Host(pool, "container_image = images/tiny.sif", missing, list)


def with_podman(pool, image_folder):
    """Its images and records are the test's own."""
    store = pool.folder / "podman"
    options = f"--root={store}/root --runroot={store}/run --tmpdir={store}/tmp --storage-driver=vfs"
    # Root would otherwise ask for limits above those that a CI machine allows.
    settings = pool.write(
        "containers.conf", '[containers]\ndefault_ulimits = ["nofile=1024", "nproc=4096"]\n'
    )
    # crun refuses a host that mounts both versions of cgroups, so it gets a view with one.
    inside = 'umount /sys/fs/cgroup/unified 2>/dev/null; exec podman "$@"'
    command = f"unshare --mount sh -c '{inside}' - {options} --events-backend=none"
    podman = pool.write("podman", f'#!/bin/sh\nCONTAINERS_CONF={settings} exec {command} "$@"\n')
    archive = shutil.make_archive(str(pool.folder / "image"), "tar", image_folder)
    subprocess.run([podman, "import", "--quiet", archive, "localhost/tiny"], check=True, capture_output=True)
    pool.configure(f"PODMAN = {podman}\nPODMAN_EXTRA_ARGUMENTS = --pull=never", name="60-podman")

    def listed():
        return subprocess.check_output([podman, "ps", "--all", "--quiet"]).split()

    image = "universe = docker\ndocker_image = localhost/tiny"
    return Host(pool, image, "docker_image = localhost/absent", listed)


@pytest.fixture(scope="module", params=["apptainer-auto", "podman-auto", "podman-tree"])
def host(request, image_folder, short_folder):
    runtime, tracking = request.param.split("-")
    if not shutil.which(runtime):
        pytest.skip(f"{runtime} is not installed")
    pool = Pool(short_folder())
    host = {"apptainer": with_apptainer, "podman": with_podman}[runtime](pool, image_folder)
    try:
        pool.start(f"CONTAINER_RUNTIMES = {runtime}\nCONTAINER_PROBE_DELAY = 0\nJOB_TRACKING = {tracking}")
        tried = wait_until(lambda: [line for line in pool.log("startd") if "working" in line], "the trial")
        assert tried[0]["working"] == [runtime], tried[0]["problems"]
        yield host
    finally:
        leftovers = pool.close()
    assert (leftovers, host.listed()) == ([], [])


@pytest.mark.parametrize("lines", ["", "should_transfer_files = YES\ncontainer_target_dir = /srv/job"])
def test_a_job_runs_in_the_image_with_its_files_and_environment(host, lines):
    host.pool.write("in", "given\n")
    script = (
        'cat /etc/image - > made; echo "$1|$WORDS|$OMP_NUM_THREADS|$(pwd)"; touch $HOME/a $TMPDIR/b && exit 7'
    )
    job = """input = in\narguments = "'a b'"\nenvironment = "WORDS='$(DOLLAR)(id) x,y'"\nrequest_cpus = 2"""
    ended = host.run(script, f"{job}\n{lines}")
    assert ended["ExitCode"] == 7, host.pool.read("err")
    assert host.pool.read("made") == "tiny\ngiven\n"
    assert host.pool.read("out") == f"a b|$(id) x,y|2|{'/srv/job' if lines else host.pool.work}\n"
    (host.pool.work / "made").unlink()


def test_a_job_is_suspended_whole_and_then_removed_with_its_soft_signal(host):
    pool = host.pool
    script = "trap 'echo asked > last; exit' TERM; while true; do echo x >> ticks; usleep 20000; done"
    cluster, sleeper = host.start_sleeper(script)
    wait_until(lambda: pool.read("ticks"), "the job to work")
    pool.run("pysuspend", cluster)
    pool.wait_for_status(cluster, JobStatus.SUSPENDED)
    ticks = pool.read("ticks")
    # Waiting for another job to finish lets some time pass.
    pool.wait_for_history(pool.submit("executable = /bin/sleep\narguments = 0.3\nqueue"))
    assert pool.read("ticks") == ticks
    pool.run("pycontinue", cluster)
    wait_until(lambda: pool.read("ticks") != ticks, "the job to go on")
    pool.run("pyrm", cluster)
    pool.wait_for_history(cluster)
    assert pool.read("last") == "asked\n"
    assert is_gone(sleeper) and host.listed() == []


def test_a_job_over_its_memory_is_held(host):
    script = "dd if=/dev/zero bs=300M count=1 | sleep 600"
    held = host.pool.wait_for_status(host.submit(script, "request_memory = 64"), JobStatus.HELD)
    assert held["HoldReasonCode"] == HoldCode.JOB_OUT_OF_RESOURCES
    assert host.listed() == []


def test_a_missing_image_holds_the_job_with_the_runtimes_words(host):
    cluster = host.pool.submit(f"executable = /bin/true\n{host.missing_image}\nqueue")
    held = host.pool.wait_for_status(cluster, JobStatus.HELD)
    assert "could not start the job" in held["HoldReason"] and "absent" in held["HoldReason"]


def test_no_container_outlives_its_starter(host):
    # Only the first run lasts.
    cluster, sleeper = host.start_sleeper("[ -e again ] && exit; touch again")
    wait_until((host.pool.work / "again").exists, "the job to work")
    host.pool.kill("starter")
    host.pool.wait_for_history(cluster)
    assert is_gone(sleeper) and host.listed() == []


def test_a_missing_program_holds_the_job(host):
    job = f"executable = /bin/absent\ndocker_network_type = none\n{host.image}\nqueue"
    held = host.pool.wait_for_status(host.pool.submit(job), JobStatus.HELD)
    assert held["HoldReasonCode"] == HoldCode.FAILED_TO_CREATE_PROCESS, held["HoldReason"]


def test_a_job_has_room_in_tmp_and_in_shared_memory(host):
    script = """
        for folder in /tmp /dev/shm; do dd if=/dev/zero of=$folder/large bs=1M count=80 || exit; done
        stat -f -c %T /tmp"""
    assert host.run(script, "request_memory = 300")["ExitCode"] == 0, host.pool.read("err")
    assert host.pool.read("out") != "tmpfs\n"


@pytest.mark.parametrize("host", ["podman-tree"], indirect=True)
def test_podman_looks_on_docker_hub_for_a_short_name_that_the_host_lacks(host):
    job = "executable = /bin/true\ndocker_network_type = none\ncontainer_image = docker://{}\nqueue"
    assert host.pool.wait_for_history(host.pool.submit(job.format("tiny")))["ExitCode"] == 0
    held = host.pool.wait_for_status(host.pool.submit(job.format("org/absent")), JobStatus.HELD)
    assert "docker.io/org/absent" in held["HoldReason"]


def test_pyrun_runs_a_program_of_the_image_with_its_input(host):
    settings = [
        word for line in [*host.image.split("\n"), "docker_network_type=none"] for word in ("-set", line)
    ]
    script = "sleep 0.1; cat /etc/image -; grep -c ^ProcId $_CONDOR_JOB_AD"
    assert (
        host.pool.run("pyrun", *settings, "--", "sh", "-c", script, stdin="given\n").stdout
        == "tiny\ngiven\n1\n"
    )


def test_a_shell_enters_the_jobs_container_and_a_port_reaches_its_own_network(host):
    cluster, sleeper = host.start_sleeper("echo mine > /tmp/note; nc -l -p 7000 -e echo hello &")
    line = "cat /etc/image /tmp/note -; ps | grep -c 'sleep 8639[9]'; ls job.sh; exit 3"
    result = host.pool.run("pyssh_to_job", "-auto-retry", cluster, line, stdin="\x10\x11in\n", status=3)
    assert result.stdout == "tiny\nmine\n\x10\x11in\n1\njob.sh\n"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Terminal(host.pool, "pyssh_to_job", "-L", f"{port}:7000", cluster) as terminal:
        terminal.type("stty size\n")
        terminal.wait_for("24 80")
        with socket.create_connection(("127.0.0.1", port)) as caller:
            assert caller.recv(9) == b"hello\n"
        host.pool.run("pyrm", cluster)
        assert terminal.exit_status() != 0
    host.pool.wait_for_history(cluster)
    assert is_gone(sleeper) and not host.listed()


def test_an_interactive_job_gives_a_shell_in_its_image(host):
    host.pool.write("job.sub", f"{host.image}\ndocker_network_type = none\nqueue")
    result = host.pool.run("pysubmit", "-interactive", "job.sub", stdin="cat /etc/image\n")
    assert result.stdout.splitlines()[1:] == ["tiny"]
    assert not [job for job in host.pool.queue() if job.get("InteractiveJob")]

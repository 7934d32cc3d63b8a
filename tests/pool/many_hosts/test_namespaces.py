"""Hosts with a network stack each and no folder in common, on a switch that the test can unplug."""

import os
import shlex
import shutil
import subprocess

import psutil
import pytest

from support.hosts import WITHOUT_STARTD, lines
from support.pool import SCRIPTS, Pool
from support.waiting import wait_until

pytestmark = pytest.mark.slow

NAMES = ("central", "one", "two")
# Ends when its host's gate opens, and says where it ran.
JOB = """
    #!/bin/sh
    gate="$_CONDOR_SCRATCH_DIR"
    while [ "$(basename "$gate")" != home ]; do gate=$(dirname "$gate"); done
    touch "$gate/../started-$1"
    while [ ! -e "$gate/../gate-$1" ]; do sleep 0.1; done
    basename "$(dirname "$gate")"
    touch "$gate/../ended-$1"
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Host(Pool):
    def __init__(self, folder, prefix, number):
        super().__init__(folder)
        self.name, self.space, self.switch = folder.name, f"{prefix}-{folder.name}", f"{prefix}-switch"
        self.configure(f"FULL_HOSTNAME = {self.name}\nDEAD_CONNECTION_TIMEOUT = 3", name="10-host")
        self._number = number

    def wire_up(self):
        ip("-n", self.switch, "link", "add", self.name, "type", "veth", "peer", "eth0", "netns", self.space)
        ip("-n", self.switch, "link", "set", self.name, "up")
        self.plug(True)
        for device in ("lo", "eth0"):
            ip("-n", self.space, "link", "set", device, "up")
        self.move_to(self._number)

    def move_to(self, number):
        ip("-n", self.space, "address", "flush", "dev", "eth0")
        ip("-n", self.space, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")

    def plug(self, is_plugged):
        """Its link stays up, so its packets just vanish."""
        ip(
            "-n",
            self.switch,
            "link",
            "set",
            self.name,
            *(("master", "bridge0") if is_plugged else ("nomaster",)),
        )

    def run(self, command, *arguments, **options):
        others = [self.folder.parent / name for name in NAMES if name != self.name]
        hide = "".join(f"mount -t tmpfs none {shlex.quote(str(other))} && " for other in others)
        inside = [
            f"--net=/run/netns/{self.space}",
            "unshare",
            "--mount",
            "sh",
            "-c",
            f'{hide}exec "$@"',
            "sh",
        ]
        return super().run(shutil.which("nsenter"), *inside, SCRIPTS / command, *arguments, **options)

    def has(self, mark):
        return (self.folder / mark).exists()

    def result(self, cluster, *names):
        return wait_until(
            lambda: self.run("pyhistory", cluster, "-af", *names).stdout.split(), "the job to end"
        )


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "nsenter", "unshare"))):
        pytest.skip("needs root, iproute2 and util-linux")
    folder, prefix = tmp_path_factory.mktemp("spaces"), f"pybatchd-{os.getpid()}"
    hosts = [Host(folder / name, prefix, number) for number, name in enumerate(NAMES, start=1)]
    spaces, running = [], []
    try:
        try:
            for space in (hosts[0].switch, *(host.space for host in hosts)):
                ip("netns", "add", space)
                spaces.append(space)
            ip("-n", hosts[0].switch, "link", "add", "bridge0", "up", "type", "bridge")
            for host in hosts:
                host.wire_up()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.decode().strip()}")
        running = hosts
        central, one, two = hosts
        central.start(WITHOUT_STARTD)
        for host, role in ((one, "execute"), (two, "submit")):
            host.run(
                "pymaster",
                "join",
                "-",
                stdin=central.run("pymaster", "invite", "--role", role, "--may-act-as-me").stdout,
            )
        yield hosts
    finally:
        leftovers = [process for host in reversed(running) for process in host.close()]
        for space in spaces:
            ip("netns", "delete", space)
    assert leftovers == []


def start_job(submitter, worker, name, lease_s=600):
    submitter.write("job.sh", JOB)
    text = f"executable = job.sh\narguments = {name}\noutput = {name}.out\nlog = {name}.log\n"
    cluster = submitter.submit(f"{text}job_lease_duration = {lease_s}\nqueue")
    wait_until(lambda: "Job executing" in submitter.read(f"{name}.log"), "the job to start")
    wait_until(lambda: worker.has(f"started-{name}"))
    return cluster


def finish(worker, name):
    (worker.folder / f"gate-{name}").touch()


def state_of(central, name):
    return next(row.split()[2:4] for row in lines(central, "pymaster", "hosts") if row.startswith(name))


def test_an_execute_host_listens_on_loopback_alone_and_a_submit_host_has_one_open_port(hosts):
    def open_ports(host):
        sockets = host.run(shutil.which("ss"), "-Hltn").stdout.splitlines()
        return sum(not row.split()[3].startswith("127.0.0.1:") for row in sockets)

    assert [open_ports(host) for host in hosts] == [2, 0, 1]


def test_a_partition_shorter_than_the_lease_costs_nothing(hosts):
    central, one, two = hosts
    cluster = start_job(two, one, "short")
    one.plug(False)
    finish(one, "short")
    wait_until(
        lambda: one.has("ended-short") and state_of(central, "one")[0] == "away", "the cut to be noticed"
    )
    one.plug(True)
    assert two.result(cluster, "NumJobStarts", "ExitCode") == ["1", "0"]
    assert two.read("short.out") == "one\n"


def test_a_job_outlives_new_addresses_of_both_its_hosts(hosts):
    central, one, two = hosts
    cluster = start_job(two, one, "moved")
    one.move_to(12)
    two.move_to(13)
    finish(one, "moved")
    assert two.result(cluster, "NumJobStarts", "ExitCode") == ["1", "0"]
    wait_until(lambda: state_of(central, "one") == ["connected", "10.77.0.12"])
    assert "10.77.0.13" in central.run("pyq", "-name", "two").stdout


def test_after_a_longer_partition_the_job_is_rerun_and_only_that_result_counts(hosts):
    central, one, two = hosts
    cluster = start_job(two, one, "long", lease_s=5)
    one.plug(False)
    finish(one, "long")
    wait_until(lambda: one.has("ended-long"))
    central.configure("")
    central.run("pyreconfig")
    wait_until(lambda: central.has("started-long"), "the second run")
    one.plug(True)
    wait_until(
        lambda: (
            state_of(central, "one")[0] == "connected" and not any(one.home.execute_folder.glob("*/job.sh"))
        )
    )
    assert two.read("long.out") == ""
    finish(central, "long")
    assert two.result(cluster, "NumJobStarts") == ["2"]
    assert two.read("long.out") == "central\n"
    wait_until(lambda: "Job terminated" in two.read("long.log"))
    assert two.read("long.log").count("Job terminated.") == 1


def test_a_large_file_is_relayed_by_the_schedd_in_bounded_memory_while_it_still_answers(hosts):
    two = hosts[2]
    size = 400 * 2**20
    with (two.work / "large").open("wb") as file:
        file.truncate(size)
    schedd = psutil.Process(two.home.pid("schedd"))
    before = peak = schedd.memory_info().rss
    text = (
        "executable = /usr/bin/stat\narguments = -c %s large\ntransfer_input_files = large\noutput = size\n"
    )
    cluster = two.submit(f'{text}job_lease_duration = 5\nrequirements = Machine == "one"\nqueue')

    def is_done():
        nonlocal peak
        peak = max(peak, schedd.memory_info().rss)
        return two.read("size")

    assert wait_until(is_done) == f"{size}\n"
    assert two.result(cluster, "NumJobStarts") == ["1"]
    assert peak - before < 32 * 2**20

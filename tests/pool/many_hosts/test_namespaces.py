"""Jobs across network namespaces: partitions, new addresses and large files."""

import shutil

import psutil
import pytest

from support.hosts import WITHOUT_STARTD
from support.namespaces import finish, start_job, state_of, wired_hosts
from support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with wired_hosts(tmp_path_factory.mktemp("spaces"), ("central", "one", "two")) as hosts:
        central, one, two = hosts
        central.start(WITHOUT_STARTD)
        central.admit(one)
        central.admit(two, "--role", "submit")
        yield hosts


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

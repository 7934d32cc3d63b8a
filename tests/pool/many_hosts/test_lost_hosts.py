"""A host that is unplugged or stopped, across network namespaces."""

import time

import psutil
import pytest

from support.events import events_by_job
from support.hosts import WITHOUT_STARTD, lines
from support.namespaces import JOB, finish, start_job, state_of, wired_hosts
from support.waiting import wait_until

pytestmark = pytest.mark.slow

PARALLEL = "universe = parallel\nexecutable = node.sh\nlog = nodes.log\nrequest_cpus = 4\nmachine_count = 2\n"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with wired_hosts(tmp_path_factory.mktemp("lost"), ("central", "desk", "node")) as hosts:
        central, desk, _ = hosts
        central.start(WITHOUT_STARTD)
        desk.configure("MAX_JOB_LEASE_DURATION = 600")
        central.admit(desk)
        yield hosts


def events(host, log, cluster):
    return events_by_job(host.read(log)).get(f"{cluster}.0", [])


def test_an_unplugged_host_shows_everywhere_until_it_returns(hosts):
    central, desk, _ = hosts
    central.write("job.sh", JOB)
    cluster = central.submit(
        "executable = job.sh\narguments = back\nlog = back.log\n"
        "job_lease_duration = 3000\nqueue\nhold = true\nqueue"
    )
    wait_until(lambda: 1 in events(central, "back.log", cluster))
    desk.plug(False)
    assert "desk is out of contact, so nothing was sent" in central.run("pydrain", "desk", status=1).stderr
    wait_until(lambda: 22 in events(central, "back.log", cluster), "event 022")

    ad = central.run("pyq", f"{cluster}.0", "-af", "DisconnectedHost", "JobLeaseExpiration").stdout.split()
    # The machine has capped the lease, to which the schedd adds a tenth.
    assert ad[0] == "desk" and 600 < int(ad[1]) - time.time() < 670
    when = time.strftime("%H:%M:%S UTC", time.gmtime(int(ad[1])))
    for flags in ([], ["-nobatch"], ["-run"]):
        assert "contact with desk is lost; runs again at" in central.run("pyq", "-wide", *flags).stdout
    why = " ".join(central.run("pyq", "-why", f"{cluster}.0").stdout.split())
    assert when in why and f"pyvacate -force {cluster}.0" in why and when in central.read("back.log")
    for command in ("pyvacate", "pydrain"):
        assert "desk is out of contact" in central.run(command, "desk", status=1).stderr
        assert "no machine is named dusk" in central.run(command, "dusk", status=1).stderr

    desk.plug(True)
    wait_until(lambda: 23 in events(central, "back.log", cluster), "event 023")
    assert "lost" not in central.run("pyq", "-wide").stdout
    finish(desk, "back")
    wait_until(lambda: 5 in events(central, "back.log", cluster))
    assert events(central, "back.log", cluster) == [0, 1, 22, 23, 5]
    central.run("pyrm", cluster)


def test_a_fast_vacate_says_that_it_failed_and_a_forced_one_reruns_the_job_at_once(hosts):
    central, desk, node = hosts
    cluster = start_job(central, desk, "forced")
    desk.plug(False)
    central.admit(node)
    wait_until(lambda: 22 in events(central, "forced.log", cluster), "event 022")
    refusal = central.run("pyvacate", "-fast", f"{cluster}.0", status=1).stderr
    assert "contact with its host is lost" in refusal and "pyvacate -force" in refusal

    central.run("pyvacate", "-force", "desk")
    wait_until(lambda: node.has("started-forced"), "the second run")
    desk.plug(True)
    wait_until(lambda: not any(desk.home.execute_folder.glob("*/job.sh")), "the first run to be killed")
    finish(node, "forced")
    wait_until(lambda: 5 in events(central, "forced.log", cluster))
    assert events(central, "forced.log", cluster) == [0, 1, 22, 24, 4, 1, 5]
    assert central.read("forced.out") == "node\n"


def test_nodes_on_two_hosts_reach_node_0_and_all_stop_when_one_loses_its_lease(hosts):
    central, desk, node = hosts
    central.write(
        "node.sh",
        """
        #!/bin/bash
        if [ $RANK = 0 ]; then
            exec /usr/bin/python3 -c "import os, socket, time
        server = socket.create_server((os.environ['MASTER_ADDR'], int(os.environ['MASTER_PORT'])))
        print(server.accept()[1][0], server.getsockname()[0], flush=True)
        time.sleep(600)"
        fi
        until exec 3<> /dev/tcp/$MASTER_ADDR/$MASTER_PORT; do sleep 0.1; done
        sleep 600
        """,
    )
    cluster = central.submit(
        f"{PARALLEL}output = peer.$(Node)\nstream_output = true\njob_lease_duration = 4\nqueue"
    )
    assert wait_until(lambda: central.read("peer.0")).split() == ["10.77.0.3", "10.77.0.2"]
    node.plug(False)
    wait_until(lambda: 4 in events(central, "nodes.log", cluster), "the eviction")
    assert events(central, "nodes.log", cluster) == [0, 14, 14, 1, 22, 24, 4]
    assert not any(desk.home.execute_folder.glob("*/node.sh"))
    central.run("pyrm", cluster)
    node.plug(True)
    wait_until(lambda: state_of(central, "node")[0] == "connected")


def test_a_host_that_wakes_past_a_lease_kills_the_old_run_and_none_of_its_daemons_fails(hosts):
    central, desk, node = hosts
    central.run("pydrain", "node")
    cluster = start_job(central, desk, "slept", lease_s=2)
    central.run("pydrain", "-cancel", "node")
    before = {name: row["pid"] for name, row in desk.daemons().items()}
    sleepers = [psutil.Process(pid) for pid in before.values()]
    for process in sleepers:
        process.suspend()
    try:
        wait_until(lambda: node.has("started-slept"), "the second run")
    finally:
        for process in sleepers:
            process.resume()
    wait_until(lambda: not any(desk.home.execute_folder.glob("*/job.sh")), "the first run to be killed")
    finish(node, "slept")
    assert central.result(cluster, "NumJobStarts", "ExitCode") == ["2", "0"]
    assert {name: row["pid"] for name, row in desk.daemons().items()} == before
    wait_until(lambda: "desk" in lines(central, "pystatus", "-af", "Machine"))


def test_a_host_that_stops_leaves_pystatus_at_once(hosts):
    central, desk, _ = hosts
    assert "desk" in lines(central, "pystatus", "-af", "Machine")
    desk.run("pymaster", "stop")
    assert "desk" not in lines(central, "pystatus", "-af", "Machine")

"""Pools whose hosts have only IPv6 addresses, or addresses of both versions."""

import sys

import pytest

from support.hosts import WITHOUT_STARTD, lines
from support.namespaces import IPV4, IPV6, finish, start_job, wired_hosts
from support.waiting import wait_until

pytestmark = pytest.mark.slow
MEET = f"""
    #!{sys.executable}
    import os, socket, time
    place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if os.environ["_CONDOR_PROCNO"] == "0":
        server = socket.create_server(place, family=socket.AF_INET6 if ":" in place[0] else socket.AF_INET)
        print(place[0], server.accept()[1][0])
    else:
        while True:
            try:
                socket.create_connection(place)
                break
            except ConnectionRefusedError:
                time.sleep(0.1)
"""


def meeting_of_two_nodes(submitter):
    submitter.write("meet", MEET)
    text = "universe = parallel\nexecutable = meet\nmachine_count = 2\nrequest_cpus = 2\n"
    text += "output = met.$(Node)\nerror = err.$(Node)\n"
    assert submitter.result(submitter.submit(f"{text}should_transfer_files = YES\nqueue"), "ExitCode") == [
        "0"
    ]
    return sorted(submitter.read("met.0").split())


def test_a_pool_without_ipv4_runs_jobs_of_every_role_and_follows_a_spare_central_host(tmp_path):
    names = ("central", "worker", "desk", "laptop", "spare")
    with wired_hosts(tmp_path, names, dict.fromkeys(names, (IPV6,))) as (
        central,
        worker,
        desk,
        laptop,
        spare,
    ):
        central.start(f"{WITHOUT_STARTD}\nSPARE_CENTRAL_HOSTS = fd77::5")
        assert "open at [fd77::1]:" in central.run("pymaster", "invite").stdout
        for host, options in ((worker, ()), (desk, ("--role", "workstation"))):
            host.configure("NUM_CPUS = 2")
            central.admit(host, *options)
        central.admit(laptop, "--user", "ann")
        assert {name: row["address"] for name, row in central.members().items() if row["address"]} == {
            "central": "fd77::1",
            "worker": "fd77::2",
            "desk": "fd77::3",
        }
        assert meeting_of_two_nodes(desk) == ["fd77::2", "fd77::3"]

        laptop.write("job.sub", 'shell = sleep 600\nrequirements = Machine == "worker"\nqueue')
        entered = laptop.run("pysubmit", "-terse", "-name", "central", "job.sub").stdout.partition(".")[0]
        shell = laptop.run("pyssh_to_job", "-name", "central", "-auto-retry", entered, "echo inside")
        assert shell.stdout == "inside\n"
        laptop.run("pyrm", "-name", "central", entered)

        desk.configure("START = false", name="60-closed")
        desk.run("pyreconfig")
        cluster = start_job(desk, worker, "long")
        backup = spare.folder / "pool.tar"
        central.run("pymaster", "backup", central.folder / "pool.tar")
        backup.write_bytes((central.folder / "pool.tar").read_bytes())
        central.run("pymaster", "stop")
        spare.run("pymaster", "restore", backup)
        wait_until(
            lambda: [spare.members()[name]["state"] for name in ("worker", "desk")] == ["connected"] * 2
        )
        finish(worker, "long")
        assert desk.result(cluster, "ExitCode", "NumJobStarts") == ["0", "1"]
        assert "at [fd77::5]" not in laptop.run("pymaster", "rejoin", "fd77::5").stderr
        assert "worker" in lines(laptop, "pystatus", "-af", "Machine")


def test_a_central_host_with_both_versions_serves_hosts_that_have_either(tmp_path):
    prefixes = {"central": (IPV4, IPV6), "six": (IPV6,)}
    with wired_hosts(tmp_path, ("central", "four", "six"), prefixes) as (central, four, six):
        central.start("NUM_CPUS = 2\nSTART = TARGET.JobUniverse == 11")
        for host in (four, six):
            host.configure(f"NUM_CPUS = {2 if host is six else 1}")
            central.admit(host)
        assert [central.members()[name]["address"] for name in ("four", "six")] == ["10.77.0.2", "fd77::3"]
        for name in ("four", "six"):
            text = f'shell = echo done\noutput = {name}.out\nrequirements = Machine == "{name}"\nqueue'
            assert central.result(central.submit(text), "ExitCode") == ["0"]
            assert central.read(f"{name}.out") == "done\n"
        assert meeting_of_two_nodes(central) == ["fd77::1", "fd77::3"]

"""What a released version stored opens, whole, in this one. The fixtures are never written again."""

import json
import tarfile

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.config import load_config
from pybatchd.common.config.handout import digest_of
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.pool.control.handouts import read_offer, read_verdict
from pybatchd.common.pool.security.membership import SecurityPaths, read_membership
from pybatchd.common.pool.security.tls import member_context
from pybatchd.daemons.dagman.plan import load_plan
from pybatchd.daemons.negotiator.accounting.files import load_holders
from support.jobs import submit_gated, wait_for_runs
from support.pool import Pool
from support.waiting import wait_until


def statuses(jobs):
    return {f"{job['ClusterId']}.{job['ProcId']}": JobStatus(job["JobStatus"]).name for job in jobs}


def test_a_central_host_of_format_2_starts_with_its_jobs_drain_usage_and_members(unpack):
    pool = unpack("central")
    assert load_holders(pool.home.state_folder / "limit-holders.json") == [("central", "licence")]

    pool.start()

    assert statuses(pool.queue(1, 3, 5, "4.3999", "4.4000")) == {
        "1.0": "HELD",
        "3.0": "HELD",
        "4.3999": "IDLE",
        "4.4000": "HELD",
        "5.0": "IDLE",
    }
    assert statuses(pool.history()) == {"2.0": "COMPLETED", "4.4999": "REMOVED"}
    assert job_arguments(pool.job("4.4998")) == ["item", "4998"]
    assert "4999 jobs" in pool.run("pyq", "-allusers", "-totals", 4).stdout.replace(",", "")
    assert wait_until(lambda: pool.run("pystatus", "-af", "DrainReason").stdout, "a slot") == "new disks\n"
    assert "250" in pool.run("pyuserprio", "-allusers").stdout
    members = json.loads(pool.run("pymaster", "hosts", "--json").stdout)
    assert {"worker", "stolen"} <= {each["name"] for each in members}
    assert "revoked" in next(str(each) for each in members if each["name"] == "stolen")
    assert not list(pool.home.path.rglob("*.damaged-*"))


def test_a_dag_of_format_2_resumes_from_its_copy(unpack):
    home = unpack("central").home
    job = ClassAd({"ClusterId": 1, "GlobalJobId": "central#1.0#1798219784"})

    plan = load_plan(home, job, DagOptions("flow.dag"), load_config(str(home.path), "DAGMAN", environment={}))

    assert plan.is_resumed and plan.rescue_to == "flow.dag.rescue001"
    assert [node.name for node in plan.dag.nodes] == ["first", "second"]


def test_a_joined_host_of_format_2_keeps_its_name_keys_and_handout(unpack):
    pool = unpack("worker")

    membership = read_membership(pool.home)

    assert (membership.name, membership.host_role, membership.central_name) == (
        "worker",
        "execute",
        "central",
    )
    assert member_context(membership, SecurityPaths(pool.home)).get_ca_certs()
    assert read_verdict(pool.home) == (digest_of(read_offer(pool.home)), "")
    assert pool.run("pyconfig_val", "CLAIM_WORKLIFE").stdout == "77\n"


@pytest.mark.parametrize("host", ["central", "worker"])
def test_a_backup_has_every_stored_file(unpack, host):
    pool = unpack(host)
    files = (path for path in pool.home.path.rglob("*") if path.is_file())
    stored = {path.relative_to(pool.home.path).as_posix(): path.read_bytes() for path in files}

    pool.run("pymaster", "backup", "pool.tar")

    with tarfile.open(pool.work / "pool.tar") as archive:
        copied = {entry.name: archive.extractfile(entry).read() for entry in archive if entry.isfile()}
    assert copied.keys() == stored.keys()
    # The queue is copied through SQLite, and the restore below reads it.
    assert {name for name in stored if stored[name] != copied[name]} <= {"state/queue.sqlite"}


def test_a_backup_of_a_busy_pool_restores_in_another_folder(pool):
    pool.start("NUM_CPUS = 2")
    pool.run("pyuserprio", "-setfactor", "ann@lab", "250")
    submit_gated(pool, "arguments = 7")
    wait_for_runs(pool)
    pool.submit("executable = /bin/true\nqueue 500")

    pool.run("pymaster", "backup", "pool.tar")

    assert "exists already" in pool.run("pymaster", "backup", "pool.tar", status=1).stderr
    pool.run("pymaster", "stop", "--fast")
    pool.write("go", "")
    restored = Pool(pool.folder / "restored")
    (restored.home.config_folder / "00-machine.conf").unlink()
    try:
        restored.run("pymaster", "restore", pool.work / "pool.tar")
        restored.run("pyqedit", "-constraint", "true", "JobLeaseDuration", "5")
        restored.wait_for_empty_queue()
        assert sorted(job["ExitCode"] for job in restored.history()) == [0] * 500 + [7]
        assert restored.run("pyconfig_val", "NUM_CPUS").stdout == "2\n"
        assert "250" in restored.run("pyuserprio", "-allusers").stdout
    finally:
        restored.close()

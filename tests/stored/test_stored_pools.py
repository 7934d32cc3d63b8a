"""What a released version stored opens, whole, in this one. The fixtures are never written again."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.config import load_config
from pybatchd.common.config.handout import digest_of
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.pool.control.handouts import read_offer, read_verdict
from pybatchd.common.pool.security.membership import SecurityPaths, read_membership
from pybatchd.common.pool.security.tls import member_context
from pybatchd.common.protocol.messages.queue import WatchChildren
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, RunsHere
from pybatchd.common.protocol.messages.shadow import AppendLog
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.dagman.plan import load_plan
from pybatchd.daemons.negotiator.accounting.files import load_holders, load_usage
from support.events import events_by_job
from support.jobs import submit_gated, wait_for_runs
from support.pool import Pool
from support.schedd import ModelSchedd
from support.waiting import wait_until

FORMAT_1 = Path(__file__).parent / "format-1"


def statuses(jobs):
    return {f"{job['ClusterId']}.{job['ProcId']}": JobStatus(job["JobStatus"]).name for job in jobs}


def test_a_queue_of_format_1_opens_with_its_jobs_history_runs_events_keys_and_orders(tmp_path):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state" / "queue.sqlite")) as store:
        store.executescript((FORMAT_1 / "queue.sql").read_text(encoding="utf-8"))
    schedd = ModelSchedd(tmp_path)
    schedd.step()

    assert statuses(schedd.jobs()) == {
        "2.0": "RUNNING",
        "3.0": "HELD",
        "4.0": "IDLE",
        "6.0": "RUNNING",
        "6.1": "IDLE",
    }
    history = schedd.jobs(history=True)
    assert statuses(history) == {"1.0": "COMPLETED", "5.0": "COMPLETED", "7.0": "REMOVED", "7.1": "REMOVED"}
    assert (history[-1]["ExitCode"], history[-1]["Note"]) == (7, "caf\udce9")
    assert schedd.jobs()[-1]["PeriodicRemove"] == Expr("Archived =?= true")
    assert (schedd.submit(key="node").clusters[0].id, schedd.submit().clusters[0].id) == (5, 9)
    (child,) = schedd.ask(schedd.connect(Role.DAGMAN, account="alice"), WatchChildren(4)).children
    assert (child.key, child.exit_code) == ("node", 0)

    run = "submit-adc8f4ac#3.0#1"
    schedd.tell(
        schedd.connect(Role.STARTD, "c"), RunsHere([run]), RunEnded(run, RunOutcome.STOPPED, schedd.time)
    )
    schedd.connect(Role.SHADOW, dialled="shadow")
    events = events_by_job("".join(each.text for each in schedd.sent(AppendLog)))
    assert events == {"1.0": [0, 1, 5], "3.0": [0, 1, 4, 12]}


def test_usage_of_format_1_opens(tmp_path):
    (tmp_path / "usage.json").write_bytes((FORMAT_1 / "usage.json").read_bytes())

    stored, warnings = load_usage(tmp_path / "usage.json", 1_800_000_000)

    account = stored.accounts["alice@lab"]
    assert (account.real_priority, account.factor, warnings) == (3.0, 250.0, [])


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
    with tarfile.open(pool.work / "pool.tar") as archive:
        archive.extraction_filter = lambda entry, _: entry
        archive.extractall(restored.home.path)
    try:
        restored.start().wait_for_empty_queue()
        assert sorted(job["ExitCode"] for job in restored.history()) == [0] * 500 + [7]
        assert restored.run("pyconfig_val", "NUM_CPUS").stdout == "2\n"
        assert "250" in restored.run("pyuserprio", "-allusers").stdout
    finally:
        restored.close()

"""Damage to each file that a pool stores is reported with a remedy, and the file is never overwritten."""

import pytest

from pybatchd.common.job.codes import JobStatus
from support.dags import Dags
from support.waiting import wait_until

TORN = b'[["cen'
# Each file is listed with a few words of its remedy.
DISPENSABLE = {
    "state/startd.json": "drained",
    "state/limit-holders.json": "may be passed",
    "state/usage.json": "from zero",
    "security/revoked.json": "central host",
}


def complaints(pool):
    daemons = ("schedd", "startd", "negotiator", "shadow", "starter", "master")
    return [str(line.get("reason")) for daemon in daemons for line in pool.log(daemon)]


@pytest.mark.parametrize("damage", [TORN, b"[1, 2]"])
def test_files_that_a_pool_can_do_without_are_kept_aside_and_it_starts(unpack, damage):
    pool = unpack("central")
    # With the drain gone, the stored jobs would run.
    pool.configure("START = false")
    for name in DISPENSABLE:
        (pool.home.path / name).write_bytes(damage)

    pool.start()

    for name, way_out in DISPENSABLE.items():
        (aside,) = wait_until(lambda name=name: list(pool.home.path.glob(f"{name}.damaged-*")), name)
        assert aside.read_bytes() == damage
        (told,) = wait_until(lambda a=aside: [each for each in complaints(pool) if a.name in each], name)
        assert way_out in told


@pytest.mark.parametrize(
    ("name", "way_out"),
    [
        ("security/roster.json", "Restore a backup"),
        ("security/authority-key.pem", "Restore a backup"),
        ("security/key.pem", "Restore a backup"),
        ("pool.json", "Restore it"),
    ],
)
def test_the_central_host_does_not_start_without_its_keys_and_members(unpack, name, way_out):
    pool = unpack("central")
    (pool.home.path / name).write_bytes(TORN)

    assert way_out in pool.run("pymaster", "start", status=1).stderr
    assert (pool.home.path / name).read_bytes() == TORN


def test_a_damaged_handout_is_named(unpack):
    pool = unpack("worker")
    (pool.home.path / "handed-out.json").write_bytes(TORN)

    complaint = pool.run("pyconfig_val", "CLAIM_WORKLIFE", status=1).stderr

    assert "handed-out.json is damaged" in complaint and "Delete it" in complaint


def test_a_dag_whose_copy_is_damaged_is_held_and_goes_on_where_it_was_once_that_is_deleted(pool):
    dags = Dags(pool.start())
    nodes = 'JOB a step.sub\nJOB b step.sub\nJOB c step.sub\nVARS b words="gate=go"\n'
    manager = dags.start(f"{nodes}PARENT a CHILD b\nPARENT b CHILD c\n")
    wait_until(lambda: len(dags.lines()) == 2, "the second node")
    (copy,) = pool.home.spool_folder.glob("*/dag.json")
    copy.write_bytes(TORN)

    pool.kill(f"dagman-{manager}")

    reason = pool.wait_for_status(manager, JobStatus.HELD)["HoldReason"]
    assert str(copy) in reason and "delete the copy" in reason
    assert copy.read_bytes() == TORN
    copy.unlink()
    pool.write("go", "")
    pool.run("pyrelease", manager)
    assert pool.wait_for_history(manager)["ExitCode"] == 0
    assert dags.lines() == ["a", "b gate=go", "c"]

"""A system pool's central host is steered from, lost, and restored on a machine with other user ids."""

import json
import shutil

import pytest

from support.namespaces import ip
from support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_a_system_pool_is_restarted_from_its_central_host_and_restored_with_its_owners(network):
    switch, old, new, worker = network
    old.add_users("ann")
    new.add_users("ben", "ann")
    for machine in (old, worker):
        machine.run("pymaster install --no-start --pool-accounts 2")
    old.configure("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD")
    old.run("pymaster start")
    worker.run(old.run("pymaster invite").splitlines()[-1])
    script = "until [ -e /tmp/go ]; do sleep 0.1; done; echo finished"
    cluster = old.submit("ann", script, "output = out", flags="-spool")
    wait_until(lambda: old.run(f"pyq {cluster} -af NumJobStarts") == "1")

    for command in (
        "pymaster status --all",
        "pymaster restart --all",
        "pymaster logs m3",
        "pyconfig_val -name m3 X",
    ):
        assert "administrator" in old.run(command, "ann", status=1)
    logs = old.run("pymaster logs m3")
    assert "/master.log <==" in logs
    assert "/ann@m1/starter.log <==" in logs
    startd = worker.daemons()["startd", None]
    assert "Restarted m3" in old.run("pymaster restart --all")
    assert worker.daemons()["startd", None] != startd
    assert worker.run("systemctl is-active pybatchd") == "active"

    old.configure("BACKUP_DIR = /var/tmp/backups", name="60-backup")
    old.run("pyreconfig")
    (backup,) = wait_until(lambda: list(old.path("/var/tmp/backups").glob("*.tar")))
    shutil.copy(backup, new.path("/root/pool.tar"))
    ip("-n", switch, "link", "set", "m1", "nomaster")
    new.run("useradd --system takes-the-next-id")

    command = new.run("pymaster restore pool.tar").rpartition("on each: ")[2]
    worker.run(command)

    assert [row["state"] for row in json.loads(new.run("pymaster hosts --json"))] == ["connected"] * 2
    assert "FAILED" not in new.run("pymaster doctor")
    worker.run("touch /tmp/go")
    wait_until(lambda: new.run(f"pyq {cluster} -af JobStatus NumJobStarts", "ann") == "4 1")
    new.run(f"pytransfer_data {cluster}", "ann")
    # Ann's home folder, with the key that signed the output's path, stayed on the old machine.
    assert new.read(f"/home/ann/{cluster}.0/stdout") == "finished\n"

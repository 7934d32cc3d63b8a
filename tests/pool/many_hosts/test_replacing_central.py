"""A central host is cut off while it runs, and is restored on another machine. Then it comes back."""

import time

import pytest

from support.hosts import WITHOUT_STARTD, lines
from support.namespaces import finish, start_job, wired_hosts
from support.waiting import wait_until

pytestmark = pytest.mark.slow
NAMES = ("central", "spare", "one", "late", "stolen", "laptop")
# pysubmit raises a shorter lease to this.
LEASE_S = 20


def test_the_pool_goes_on_under_a_restored_central_host_and_refuses_the_old_one(tmp_path):
    with wired_hosts(tmp_path, NAMES) as (old, new, one, late, stolen, laptop):
        old.start(
            f"{WITHOUT_STARTD}\nSPARE_CENTRAL_HOSTS = 10.77.0.99 10.77.0.2\nNETWORK_INTERFACE = 10.77.0.1"
        )
        old.admit(one)
        # The spare machine has served as an execute host.
        new.configure("STARTD.START = false", name="20-idle")
        old.admit(new)
        old.admit(stolen)
        stolen.run("pymaster", "stop")
        old.admit(laptop, "--user", "ann")
        token = lines(old, "pymaster", "invite")[-1].split()[-1]
        # The users' files are on a share that both central hosts see.
        old.work = new.work = tmp_path / "share"
        old.work.mkdir()
        running = start_job(old, one, "running")
        text = f"executable = job.sh\narguments = doubt\njob_lease_duration = {LEASE_S}\nhold = true\nqueue"
        doubtful = old.submit(text)
        old.run("pymaster", "backup", tmp_path / "pool.tar")

        # The backup knows nothing of what follows.
        old.run("pyrelease", doubtful)
        wait_until(lambda: one.has("started-doubt"))
        forgotten = old.submit("executable = /bin/true\nhold = true\nqueue")
        late.configure("START = false")
        late.run("pymaster", "join", token)
        old.run("pymaster", "revoke", "stolen")
        old.plug(False)
        restored_at = time.time()
        new.run("pymaster", "restore", "--force", tmp_path / "pool.tar")

        new.run("pyrelease", doubtful)
        assert "waits out its lease" in new.run("pyq", "-why", doubtful).stdout
        assert new.submit("executable = /bin/true\nhold = true\nqueue") > forgotten
        expected = {"central": "connected", "one": "connected", "late": "connected", "stolen": "revoked"}
        wait_until(lambda: expected.items() <= {n: row["state"] for n, row in new.members().items()}.items())
        assert time.time() - restored_at < 60
        finish(one, "running")
        assert new.result(running, "NumJobStarts", "ExitCode") == ["1", "0"]
        assert new.read("running.out") == "one\n"
        finish(one, "doubt")
        laptop.run("pymaster", "rejoin", "10.77.0.2")
        assert str(running) in laptop.run("pyhistory").stdout

        new.plug(False)
        old.plug(True)
        for host in (one, laptop):
            assert "has replaced" in host.run("pymaster", "rejoin", "10.77.0.1", status=1).stderr
        assert {old.members()[name]["state"] for name in ("one", "late")} == {"away"}
        new.plug(True)
        wait_until(lambda: old.members()["central"]["health"] == "replaced")
        assert "has been replaced" in old.run("pysubmit", "job.sub", status=1).stderr
        wait_until(lambda: new.members()["one"]["state"] == "connected")
        assert int(*new.result(doubtful, "JobCurrentStartDate")) >= restored_at + LEASE_S
        # The old host's stop would otherwise wait for runs that it can no longer reach.
        old.run("pyrm", "-all")
        old.run("pyrm", "-forcex", "-all")

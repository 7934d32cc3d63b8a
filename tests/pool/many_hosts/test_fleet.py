"""The fleet as the central host's administrator sees and steers it, across network namespaces."""

import json
import time

import pytest

from pybatchd import __version__
from support.hosts import WITHOUT_STARTD, lines
from support.namespaces import finish, start_job, wired_hosts
from support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with wired_hosts(tmp_path_factory.mktemp("fleet"), ("central", "one", "two", "fresh")) as hosts:
        central, one, two, _ = hosts
        central.start(WITHOUT_STARTD)
        one.configure("Room = $(FULL_HOSTNAME)-lab\nSTARTD_ATTRS = Room\nSTARTD.MEMORY = 777")
        central.admit(one)
        central.admit(two, "--role", "submit")
        yield hosts


def pids(central):
    rows = json.loads(central.run("pymaster", "status", "--all", "--json").stdout)
    return {(row["host"], row["name"]): row["pid"] for row in rows}


def test_hosts_shows_each_version_last_contact_and_health(hosts):
    central, one, _, _ = hosts
    wait_until(lambda: {row["health"] for row in central.members().values()} == {"ok"})
    for row in central.members().values():
        assert row["version"] == __version__
        assert time.time() - 20 < row["last_contact"] <= time.time()
    one.kill("starter")
    wait_until(lambda: central.members()["one"]["health"] == "starter restarted 1x")


def test_status_logs_and_settings_come_from_the_host_itself(hosts):
    central, one, two, _ = hosts
    found = pids(central)
    assert found["one", "startd"] == one.home.pid("startd")
    assert found["two", "schedd"] == two.home.pid("schedd")
    assert found["central", "collector"] == central.home.pid("collector")

    title, *shown = lines(central, "pymaster", "logs", "one", "master", "--lines", "2")
    assert title == f"==> one:{one.home.log_file('master')} <=="
    assert [json.loads(line) for line in shown] == one.log("master")[-2:]

    assert lines(central, "pyconfig_val", "-name", "one", "Room", "MEMORY") == ["one-lab", "4096"]
    assert lines(central, "pyconfig_val", "-name", "one", "-startd", "MEMORY") == ["777"]
    assert "50-test.conf, line 1" in central.run("pyconfig_val", "-name", "one", "-v", "Room").stdout
    assert "Not defined" in central.run("pyconfig_val", "-name", "two", "Room", status=1).stderr


def test_an_unknown_host_or_daemon_is_named_and_other_hosts_may_not_ask(hosts):
    central, _, two, _ = hosts
    assert 'no host is named "three"' in central.run("pymaster", "logs", "three", status=1).stderr
    assert "is not a daemon" in central.run("pymaster", "logs", "one", "../security/key", status=1).stderr
    for command in (["pymaster", "restart", "--all"], ["pyconfig_val", "-name", "one", "Room"]):
        assert "on the central host" in two.run(*command, status=1).stderr


def test_restart_all_keeps_jobs_and_names_a_host_whose_config_is_broken_as_doctor_does(hosts):
    central, one, two, _ = hosts
    cluster, before = start_job(central, one, "kept"), pids(central)
    two.configure("MAX_JOBS_SUBMITTED = many", name="60-broken")

    result = central.run("pymaster", "restart", "--all", status=1)

    assert "Restarted one" in result.stdout
    assert "two was not seen to restart" in result.stderr
    assert "60-broken.conf:1" in result.stderr
    wait_until(lambda: central.members()["two"]["state"] == "connected")
    changed = {key for key, pid in pids(central).items() if before[key] != pid}
    assert changed >= {("one", "master"), ("one", "startd"), ("central", "schedd")}
    assert not any(host == "two" for host, _ in changed)
    findings = central.run("pymaster", "doctor", status=1).stdout.splitlines()
    assert any(line.split()[:3] == ["FAILED", "config", "two:"] for line in findings)
    two.configure("", name="60-broken")
    finish(one, "kept")
    assert central.result(cluster, "NumJobStarts", "ExitCode") == ["1", "0"]


def test_a_dead_host_is_reported_and_can_be_forgotten(hosts):
    central, _, two, _ = hosts
    assert "two is connected" in central.run("pymaster", "forget", "two", status=1).stderr
    two.plug(False)
    wait_until(lambda: central.members()["two"]["state"] == "away")
    assert central.members()["two"]["version"] == __version__
    assert "it is away, and was last heard" in central.run("pymaster", "status", "--all", status=1).stderr

    central.run("pymaster", "forget", "two")

    assert "two" not in central.members()
    two.plug(True)
    assert "revoked" in two.run("pystatus", status=1).stderr


def test_a_reinstalled_host_takes_its_old_name_and_the_old_key_is_revoked(hosts):
    central, one, _, fresh = hosts
    fresh.configure("FULL_HOSTNAME = one")
    assert "pymaster invite --replace one" in central.admit(fresh).stderr

    central.admit(fresh, "--replace", "one")

    assert {name: row["address"] for name, row in central.members().items()} == {
        "central": "10.77.0.1",
        "one": "10.77.0.4",
    }
    assert "revoked" in one.run("pystatus", status=1).stderr

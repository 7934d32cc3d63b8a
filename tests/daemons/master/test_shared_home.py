"""Several hosts with one home folder, as on NFS. A second host is a set of namespaces."""

import os
import subprocess

import pytest

from pybatchd.common.platform.host import full_hostname
from pybatchd.common.pool.control.processes import live_daemons
from pybatchd.common.pool.home import Home, personal_home
from pybatchd.common.pool.host_record import host_file
from support.pool import Pool
from support.waiting import wait_until

WAITING_JOB = """
    executable = job.sh
    should_transfer_files = YES
    output = out
    queue
"""


@pytest.fixture
def default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PYBATCHD_HOME", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    home = Home(tmp_path / "pybatchd")
    home.create()
    return home


def log_a_claim(home, host):
    (home.log_folder / "startd.log").write_text(f'{{"slot": "slot1_1@{host}"}}\n', encoding="utf-8")


def test_the_default_folder_of_another_host_is_left_to_it(default_folder):
    assert personal_home().path == default_folder.path
    host_file(default_folder.path).write_text("elsewhere\n", encoding="utf-8")
    assert personal_home().path.name == f"pybatchd-{full_hostname()}"


def test_a_folder_without_a_record_belongs_to_the_host_that_ran_its_jobs(default_folder):
    log_a_claim(default_folder, full_hostname())
    assert personal_home().path == default_folder.path
    log_a_claim(default_folder, "elsewhere")
    assert personal_home().path != default_folder.path


def test_a_name_from_the_configuration_does_not_make_a_folder_another_hosts(default_folder):
    log_a_claim(default_folder, "pc-2")
    (default_folder.config_folder / "99-joined.conf").write_text("FULL_HOSTNAME = pc-2\n", encoding="utf-8")
    assert personal_home().path == default_folder.path


def test_a_pool_that_another_host_has_not_stopped_is_left_alone(pool):
    host_file(pool.home.path).write_text("elsewhere\n", encoding="utf-8")
    (pool.home.run_folder / "config.json").write_text('["1", ["schedd"], {}, {}]', encoding="utf-8")
    sandbox = pool.home.execute_folder / "sandbox"
    sandbox.mkdir()
    verbs = [["pymaster", verb] for verb in ("start", "stop", "restart", "status", "doctor")]
    for command in [*verbs, ["pymaster", "backup", "pool.tar"], ["pyreconfig"], ["pyq"]]:
        assert "was started on elsewhere" in pool.run(*command, status=1).stderr
    assert sandbox.exists()
    assert not list(pool.home.run_folder.glob("order.*"))


def test_a_stopped_pool_can_be_started_on_another_host(pool):
    host_file(pool.home.path).write_text("elsewhere\n", encoding="utf-8")
    pool.start()
    assert host_file(pool.home.path).read_text(encoding="utf-8") == f"{full_hostname()}\n"


def on_host(name, pool, script):
    """Run the script on a second host. Every process that it starts ends with it."""
    namespaces = ["unshare", "--uts", "--net", "--pid", "--mount-proc", "--kill-child"]
    script = f"echo {name} > /proc/sys/kernel/hostname; ip link set lo up; {script}"
    environment = {**pool.environment, "XDG_DATA_HOME": str(pool.folder)}
    del environment["PYBATCHD_HOME"]
    return subprocess.Popen(
        [*namespaces, "sh", "-c", script],
        env=environment,
        cwd=pool.work,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("has_record", [True, False])
def test_commands_on_a_second_host_harm_no_job_of_the_first(pool, has_record):
    pool.home.path.rename(pool.folder / "pybatchd")
    pool.home = Home(pool.folder / "pybatchd")
    pool.environment["PYBATCHD_HOME"] = str(pool.home.path)
    pool.start()
    pool.write("job.sh", f"#!/bin/sh\necho a >kept\nuntil [ -e {pool.work}/go ]; do sleep .1; done\ncat kept")
    job = pool.submit(WAITING_JOB)
    wait_until(lambda: list(pool.home.execute_folder.rglob("kept")))
    if not has_record:
        host_file(pool.home.path).unlink()
        (pool.home.log_folder / "startd.log").write_bytes(b"")
    pids = live_daemons(pool.home)

    said, _ = on_host("lab2", pool, "pymaster start && pyrun -- echo second && pymaster stop").communicate()
    assert "second" in said
    assert f"Stopped the pool in {pool.home.path}-lab2." in said
    for name in ("lab2", full_hostname()):
        script = f"export PYBATCHD_HOME={pool.home.path}; pymaster start; pymaster stop --fast; pyq"
        said, _ = on_host(name, pool, script).communicate()
        assert said.count(f"the pool in {pool.home.path} is running on") == 3, said

    pool.write("go", "")
    pool.wait_for_history(job)
    assert pool.read("out") == "a\n"
    assert live_daemons(pool.home) == pids


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_hosts_that_start_at_once_each_get_a_pool(tmp_path):
    pool = Pool(tmp_path)
    hosts = [on_host(f"lab{number}", pool, "pymaster start && pymaster stop") for number in range(3)]
    said = [host.communicate()[0] for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0, 0], said
    owners = {path.read_text(encoding="utf-8") for path in tmp_path.glob("pybatchd*/run/host")}
    assert owners == {"lab0\n", "lab1\n", "lab2\n"}

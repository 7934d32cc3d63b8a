"""The pool under a real systemd."""

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
PATIENT = """
    trap 'echo evicted > evicted; exit 1' TERM
    echo $$ >> starts
    until [ -e go ]; do sleep 0.05; done
"""


def run_patient_job(machine):
    job = machine.submit("ann", PATIENT, "should_transfer_files = NO", "log = log")
    return job, machine.wait_for_text("/home/ann/starts")


def finish_without_a_second_start(machine, job, pid):
    machine.run("touch go", "ann")
    assert machine.wait_for_history(job, "ExitCode NumJobStarts", "ann") == "0 1"
    assert machine.read("/home/ann/starts").split() == [pid]


def test_a_job_runs_on_through_a_hang_a_restart_a_stop_and_an_upgrade(machine, start_service, installation):
    drop_in = "/etc/systemd/system/pybatchd.service.d"
    machine.run(f"mkdir {drop_in}; printf '[Service]\\nWatchdogSec=8\\n' > {drop_in}/quick.conf")
    start_service()
    assert machine.run("systemctl is-enabled pybatchd; systemctl is-active pybatchd") == "enabled\nactive"
    job, pid = run_patient_job(machine)
    first = machine.daemons()

    machine.run(f"kill -STOP {first['master', None]}")
    state = "systemctl show pybatchd -P NRestarts; systemctl is-active pybatchd"
    wait_until(lambda: machine.run(state, status=None) == "1\nactive", "the watchdog's restart")
    assert machine.daemons()["schedd", None] == first["schedd", None]

    machine.configure("NUM_CPUS = many", name="60-mistake")
    machine.run("systemctl reload pybatchd", status=1)
    machine.run("systemctl restart pybatchd")
    assert machine.daemons()["schedd", None] != first["schedd", None]
    machine.run("rm /etc/pybatchd/60-mistake.conf; systemctl reload pybatchd")

    machine.run("systemctl stop pybatchd")
    assert machine.daemons() == {("starter", "ann"): first["starter", "ann"]}
    newer = installation.upgrade()
    machine.run("systemctl start pybatchd")
    assert newer in machine.read("/var/log/pybatchd/service/schedd.log")
    finish_without_a_second_start(machine, job, pid)


def test_a_stopped_service_keeps_a_job_for_its_lease_and_no_longer(machine, start_service):
    start_service()
    machine.submit("ann", PATIENT, "should_transfer_files = NO", "job_lease_duration = 20")
    pid = machine.wait_for_text("/home/ann/starts")
    machine.run("systemctl stop pybatchd")
    assert machine.account_of(pid) == "ann"
    wait_until(lambda: not machine.account_of(pid), "the lease to end")


def test_shutting_the_host_down_evicts_jobs(machine, start_service):
    start_service()
    job, pid = run_patient_job(machine)
    machine.run("systemctl start shutdown.target")
    wait_until(lambda: machine.run("systemctl is-active pybatchd", status=None) == "inactive", "the stop")
    assert machine.read("/home/ann/evicted") == "evicted\n"
    assert f"004 ({job:03}.000.000)" in machine.read("/home/ann/log")
    assert machine.account_of(pid) == ""
    assert "no pool is running" in machine.run("pymaster status", status=1)


def test_uninstalling_keeps_the_queue_unless_told_otherwise(machine, start_service):
    start_service()
    job, pid = run_patient_job(machine)
    machine.run("pymaster uninstall")
    assert machine.account_of(pid) == ""
    assert machine.run("systemctl show pybatchd -P LoadState") == "not-found"
    assert "no service is installed" in machine.run("pymaster uninstall", status=1)

    machine.run("pymaster install")
    assert machine.run("pyq -af ClusterId", "ann") == str(job)

    machine.run("pymaster uninstall --purge")
    places = "/etc /etc/systemd/system /var/lib /var/log"
    assert "pybatchd" not in machine.run(f"ls {places}; cat /etc/passwd /etc/group; ls -R /sys/fs/cgroup")


def test_a_python_that_others_cannot_reach_or_can_change_is_refused(machine):
    parent = machine.prefix.parent
    refusal = machine.run(f"chmod 700 {parent}; pymaster install", status=1)
    assert "other accounts cannot run" in refusal
    refusal = machine.run(f"chmod 755 {parent}; chown ann {parent}; pymaster install", status=1)
    assert f"{parent} can be changed by others than root" in refusal
    assert "pybatchd" not in machine.run("ls /var/lib /etc/systemd/system; cat /etc/passwd")


def test_a_user_makes_a_service_of_a_personal_pool_while_a_job_runs(machine):
    manager = """
        [Service]
        Type=notify
        User=ann
        Delegate=yes
        RuntimeDirectory=ann
        Environment=XDG_RUNTIME_DIR=/run/ann
        ExecStart=/lib/systemd/systemd --user
    """
    machine.path("/etc/systemd/system/ann.service").write_text(manager, encoding="utf-8")
    machine.run("systemctl daemon-reload; systemctl start ann")
    session = "export XDG_RUNTIME_DIR=/run/ann;"
    machine.run("pymaster start", "ann")
    job, pid = run_patient_job(machine)

    machine.run(f"{session} pymaster install --user; systemctl --user restart pybatchd", "ann")
    machine.run(f"{session} pymaster restart; systemctl --user is-active pybatchd", "ann")
    finish_without_a_second_start(machine, job, pid)

    machine.run(f"{session} pymaster uninstall --user", "ann")
    assert machine.run("find .config -name '*.service'", "ann") == ""
    machine.run("pymaster status", "ann", status=1)


def test_a_pool_starts_on_a_full_disk(machine):
    machine.run("mkdir /home/ann/.local; mount -t tmpfs -o size=2m,uid=ann tmpfs /home/ann/.local")
    machine.run("pymaster start", "ann")
    job = machine.submit("ann", "true", "hold = true")
    machine.run("pymaster stop --fast", "ann")
    assert "No space" in machine.run("cp /dev/zero .local/ballast", "ann", status=1)
    machine.run("pymaster start", "ann")
    assert machine.run("pyq -af ClusterId", "ann") == str(job)

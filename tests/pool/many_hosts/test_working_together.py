"""One pool of a central host, an execute host, a second submit host and a remote user."""

import contextlib
import json
import os
import socket

import psutil
import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.pool.security.membership import SecurityPaths
from pybatchd.common.pool.security.tokens import read_token
from pybatchd.common.protocol.messages.runs import BundlesHere
from pybatchd.common.protocol.roles import Role
from support.hosts import Lab, lines
from support.peers import dial_as
from support.waiting import wait_until

WAITS_FOR_FILE = """
    #!/bin/sh
    while [ ! -e "$1" ]; do sleep 0.1; done
    echo done
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.start()
        lab.closed_ports = listening(lab.central)
        lab.worker = lab.join("worker")
        lab.desk = lab.join("desk", "--role", "submit", "--domain", "lab.example")
        lab.laptop = lab.join("laptop", "--user", "ann")
        yield lab


def listening(host):
    found = set()
    for process in host.processes():
        with contextlib.suppress(psutil.Error):
            found |= {tuple(c.laddr) for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
    return found


def start_waiting_job(host, name):
    host.write("wait.sh", WAITS_FOR_FILE)
    cluster = host.submit(f"executable = wait.sh\narguments = {host.work / name}\noutput = {name}.out\nqueue")
    wait_until(lambda: host.job(cluster).get("NumJobStarts"), "the job to start")
    return cluster


def test_both_submit_hosts_run_jobs_on_the_execute_host_with_their_files(lab):
    for host in (lab.central, lab.desk):
        host.write("in.txt", host.folder.name)
        host.write("job.sh", "#!/bin/sh\ntr a-z A-Z < in.txt > result.txt\npwd\n")
        cluster = host.submit("executable = job.sh\ntransfer_input_files = in.txt\noutput = out\nqueue")
        job = host.wait_for_history(cluster)
        assert job["LastRemoteHost"].endswith("@worker")
        assert host.read("result.txt") == host.folder.name.upper()
        assert host.read("out").startswith(str(lab.worker.home.execute_folder))
    assert job["User"].endswith("@lab.example")


def test_only_the_central_and_submit_hosts_gain_a_port(lab):
    def open_ports(host):
        daemons = ("collector", "negotiator", "schedd", "shadow", "startd", "starter")
        return listening(host) - set(map(host.home.address, daemons))

    assert listening(lab.central) - lab.closed_ports == {
        lab.tls_address("collector"),
        lab.tls_address("schedd"),
    }
    assert open_ports(lab.desk) == {lab.desk.home.address("schedd-tls")}
    assert open_ports(lab.worker) == set()


def test_pymaster_hosts_lists_every_host_and_remote_user(lab):
    assert {name: (each["role"], each["state"]) for name, each in lab.members().items()} == {
        "central": ("central", "connected"),
        "worker": ("execute", "connected"),
        "desk": ("submit", "connected"),
        "ann@laptop": ("user", "valid"),
    }
    assert lines(lab.central, "pymaster", "hosts")[2].split()[:3] == ["worker", "execute", "connected"]
    assert "central host" in lab.desk.run("pymaster", "invite", status=1).stderr


def test_commands_find_the_pool_from_everywhere_but_only_read_other_queues(lab):
    cluster = lab.desk.submit("executable = /bin/true\nhold = true\nbatch_name = desks\nqueue")
    for host in (lab.worker, lab.laptop):
        assert "worker" in lines(host, "pystatus", "-af", "Machine")
        assert lines(host, "pyq", "-global", "-af", "JobBatchName") == ["desks"]
    assert lines(lab.central, "pyq", "-pool", "central", "-name", "desk", "-af", "JobBatchName") == ["desks"]
    assert "worker" in lines(lab.central, "pystatus", "-pool", lab.desk.home.path, "-af", "Machine")
    lab.desk.run("pyuserprio")

    assert "central, desk" in lab.desk.run("pyq", "-name", "nobody", status=1).stderr
    assert "does not belong" in lab.desk.run("pystatus", "-pool", "elsewhere", status=1).stderr
    assert "may not send" in lab.central.run("pyrm", "-name", "desk", cluster, status=1).stderr
    assert "may not send EditAccount" in lab.desk.run("pyuserprio", "-resetall", status=1).stderr
    lab.worker.write("job.sub", "executable = /bin/true\nqueue")
    assert "an execute host may not send" in lab.worker.run("pysubmit", "job.sub", status=1).stderr
    lab.desk.run("pyrm", cluster)


def test_a_remote_user_submits_under_the_invited_name_and_fetches_the_output(lab):
    lab.laptop.write("job.sub", "executable = /bin/echo\narguments = hello\noutput = out\nqueue")
    cluster = lab.laptop.run("pysubmit", "-remote", "desk", "-terse", "job.sub").stdout.partition(".")[0]
    assert lab.desk.wait_for_status(cluster, JobStatus.COMPLETED)["User"] == "ann@remote"
    lab.laptop.run("pytransfer_data", "-name", "desk", cluster)
    assert lab.laptop.read("out") == "hello\n"


def test_the_central_host_drains_an_execute_host_that_only_dials_out(lab):
    def is_draining():
        return "true" in lines(lab.central, "pystatus", "-af", "Draining")

    lab.central.run("pydrain", "worker")
    wait_until(is_draining)
    lab.central.run("pydrain", "-cancel", "worker")
    wait_until(lambda: not is_draining())
    assert "check" in lab.central.run("pydrain", "-check", "false", "worker", status=1).stderr


def test_a_job_outlives_restarts_of_every_host_and_the_ports_stay(lab):
    cluster = start_waiting_job(lab.desk, "after-restarts")
    addresses = lab.tls_address("collector"), lab.desk.home.address("schedd-tls")
    for host in (lab.central, lab.desk, lab.worker):
        host.run("pymaster", "restart")
    lab.desk.write("after-restarts", "")
    assert lab.desk.wait_for_history(cluster)["NumJobStarts"] == 1
    assert lab.desk.read("after-restarts.out") == "done\n"
    assert (lab.tls_address("collector"), lab.desk.home.address("schedd-tls")) == addresses


def test_config_is_handed_out_whole_or_not_at_all_below_the_hosts_own(lab):
    def hand_out(text, status=0):
        (lab.central.home.path / "handout.d").mkdir(exist_ok=True)
        (lab.central.home.path / "handout.d" / "site.conf").write_text(text, encoding="utf-8")
        return lab.central.run("pyreconfig", status=status).stderr

    def shown():
        return set(lines(lab.central, "pystatus", "-af", "Room", "int(TotalCpus)"))

    hand_out('Room = "attic"\nSTARTD_ATTRS = Room\nNUM_CPUS = 64')
    wait_until(lambda: shown() == {"attic 4"}, "the handout to take effect")

    said = hand_out('Room = "cellar"\nSTARTD_ATTRS = Room\nDAEMON_REPORT_HOOK = /bin/true', status=1)
    assert "site.conf:3: DAEMON_REPORT_HOOK cannot" in said
    wait_until(lambda: lab.members()["worker"]["config"] == "current", "the last good handout")

    hand_out('Room = "cellar"\nSTARTD_ATTRS = Room\nNUM_SLOTS = 64')
    wait_until(lambda: "the slots need 64 Cpus" in lab.members()["worker"]["config"])
    assert shown() == {"attic 4"}
    assert lines(lab.worker, "pyconfig_val", "Room") == ['"attic"']


def test_hosts_of_one_filesystem_domain_run_jobs_in_place(lab):
    (lab.central.home.path / "handout.d").mkdir(exist_ok=True)
    (lab.central.home.path / "handout.d" / "site.conf").write_text(
        "FILESYSTEM_DOMAIN = nfs", encoding="utf-8"
    )
    lab.central.run("pyreconfig")
    wait_until(lambda: lines(lab.desk, "pyconfig_val", "FILESYSTEM_DOMAIN") == ["nfs"])
    cluster = lab.desk.submit("executable = /bin/pwd\nshould_transfer_files = NO\noutput = where\nqueue")
    assert lab.desk.wait_for_history(cluster)["LastRemoteHost"].endswith("@worker")
    assert lab.desk.read("where") == f"{lab.desk.work}\n"


def test_no_secret_shows_in_a_log_an_ad_or_the_process_list(lab):
    cluster = start_waiting_job(lab.desk, "with-secrets")
    processes = [process for host in lab.hosts for process in host.processes()]
    public = [*lines(lab.central, "pystatus", "-any", "-long"), *lines(lab.desk, "pyq", "-long")]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            public += [*process.cmdline(), *process.environ().values()]
    # Only the startd may ask the starter for a run's secrets, and it asks again after we have.
    with dial_as(Role.STARTD, lab.worker.home, Role.STARTER, "worker") as starter:
        (start,) = starter.expect(BundlesHere).starts
    lab.desk.write("with-secrets", "")
    lab.desk.wait_for_history(cluster)
    public += lines(lab.desk, "pyhistory", "-long")
    public += [path.read_text("utf-8") for host in lab.hosts for path in host.home.log_folder.glob("*.*")]
    public.append(SecurityPaths(lab.central.home).roster.read_text("utf-8"))

    keys = [SecurityPaths(host.home).key.read_text("ascii").splitlines()[1] for host in lab.hosts]
    token_secrets = [read_token(token).secret.hex() for token in lab.tokens]
    secrets = [start.ticket, start.claim, *lab.tokens, *token_secrets, *keys]
    assert all(secrets)
    assert [text for text in public for secret in secrets if secret in text] == []
    assert {os.stat(SecurityPaths(host.home).key).st_mode & 0o777 for host in lab.hosts} == {0o600}


def test_idle_connections_and_half_handshakes_lock_nobody_out(lab):
    with contextlib.ExitStack() as idlers:
        for number in range(300):
            idler = idlers.enter_context(socket.create_connection(lab.tls_address("collector")))
            idler.sendall(b"\x16\x03\x01" * (number % 2))
        assert "worker" in lines(lab.laptop, "pystatus", "-af", "Machine")


def test_a_revoked_user_and_host_are_cut_off_at_once_and_for_good(lab):
    cluster = start_waiting_job(lab.desk, "never")
    assert lab.central.run("pymaster", "revoke", "ann").stderr == ""
    assert lab.central.run("pymaster", "revoke", "worker").stderr == ""

    assert lines(lab.central, "pystatus", "-af", "Machine") == []
    lab.desk.wait_for_status(cluster, JobStatus.IDLE)
    assert "ann@laptop was revoked" in lab.laptop.run("pyq", "-name", "desk", status=1).stderr

    lab.central.kill("collector")
    refusal = lab.worker.run("pystatus", status=1).stderr
    assert "worker was revoked" in refusal
    assert "pymaster invite" in refusal
    assert lab.members()["worker"]["state"] == "revoked"
    assert json.loads(SecurityPaths(lab.desk.home).revoked.read_bytes())[1] == ["ann@laptop", "worker"]
    assert lab.desk.job(cluster)["JobStatus"] == JobStatus.IDLE

"""The dashboard as a service of a pool with two submit hosts, a remote user and an execute host."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pybatchd.common.pool.security.certificates import Authority, new_authority, new_key
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import Role
from pybatchd.rpc.connect import Login, RefusedError, Target, connect
from support.hosts import WITHOUT_STARTD, Lab, dial_tls
from support.waiting import wait_until
from support.web import WITH_DASHBOARD, Visitor, log_in

PNG = b"\x89PNG\r\n\x1a\n"
NEVER_RUNS = "executable = /bin/true\nrequirements = false\nqueue"
DRAWS = """
    executable = draw.sh
    output = out
    log = log
    should_transfer_files = yes
    transfer_output_files = frame.png
    queue"""
DRAW = "#!/bin/sh\necho drawn\nprintf '\\211PNG\\r\\n\\032\\n' > frame.png\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("service")) as lab:
        lab.start(f"{WITHOUT_STARTD}\n{WITH_DASHBOARD}")
        lab.second = lab.join("second", "--role", "submit")
        lab.worker = lab.join("worker")
        yield lab


def test_a_link_works_once_and_a_login_ends_when_it_is_revoked(lab):
    link = lab.second.run("pyweb", "login").stdout
    assert link.startswith("http://127.0.0.1:")
    assert "revoked" in Visitor(link).get("pool", 401)["problem"]
    visitor, other = Visitor(link).log_in(), log_in(lab.second)
    assert "has been used" in Visitor(link).post("login", 403)["problem"]
    assert visitor.get("session")["schedd"] == "second"
    visitor.post("login", 403)

    first_id = lab.second.run("pyweb", "logins").stdout.splitlines()[1].split()[0]
    assert lab.second.run("pyweb", "logout", first_id).stdout == "Revoked 1 login.\n"
    visitor.get("pool", 401)
    other.get("pool")
    other.post("logout")
    other.get("pool", 401)
    assert lab.second.run("pyweb", "logins").stdout == "No logins.\n"
    assert "no login" in lab.second.run("pyweb", "logout", "nobody", status=1).stderr


def test_a_login_acts_on_its_own_hosts_queue_and_only_reads_the_other(lab):
    here, there = lab.second.submit(NEVER_RUNS), lab.central.submit(NEVER_RUNS)
    visitor, administrator = log_in(lab.second), log_in(lab.central)
    assert visitor.wait_for("session", lambda answer: answer["schedds"] == ["central", "second"])

    assert visitor.get(f"jobs/{there}.0?schedd=central")["state"] == "idle"
    assert "only read" in visitor.post(f"jobs/{there}.0/hold?schedd=central", 403)["problem"]
    assert "only read" in administrator.post(f"jobs/{here}.0/hold?schedd=second", 403)["problem"]
    assert visitor.post(f"jobs/{here}.0/hold")["message"] == "Held 1 job."
    assert (lab.second.job(here)["JobStatus"], lab.central.job(there)["JobStatus"]) == (5, 1)


def test_the_schedd_itself_refuses_a_login_that_is_another_hosts(lab):
    target = Target(lab.central.home, "central", Login(*log_in(lab.second).token.split("@")))
    with connect(target, "schedd") as schedd, pytest.raises(RefusedError, match="may not send ActOnJobs"):
        schedd.ask(ActOnJobs(Action.REMOVE, Selection(), ""))


def test_the_files_of_a_past_job_come_from_the_shadow_of_its_own_host(lab):
    lab.second.write("draw.sh", DRAW)
    job = str(lab.second.submit(f"hold = true{DRAWS}")) + ".0"
    lab.second.run("pyrelease", job)
    lab.second.wait_for_history(job)
    visitor, administrator = log_in(lab.second), log_in(lab.central)

    assert visitor.get(f"jobs/{job}/output?stream=stdout")["text"] == "drawn\n"
    assert administrator.get(f"jobs/{job}/output?stream=stdout&schedd=second")["text"] == ""
    visitor.wait_for(f"jobs/{job}", lambda it: "Released" in [each["title"] for each in it["timeline"]])
    assert visitor.request(f"/api/jobs/{job}/image?path={lab.second.work}/frame.png").body == PNG
    assert [image["name"] for image in visitor.get(f"jobs/{job}/images")["images"]] == ["frame.png"]


def test_a_remote_user_reads_only_the_spool_and_is_logged_out_with_the_certificate(lab):
    laptop = lab.join("laptop", "--user", "ann")
    laptop.write("draw.sh", DRAW)
    job = f"{laptop.submit(DRAWS)}.0"
    visitor = log_in(laptop)
    assert visitor.get("session")["account"] == "ann"
    visitor.wait_for(f"jobs/{job}", lambda answer: answer["state"] == "succeeded")
    laptop.write("out", "This host could read the file, but must not.")

    assert visitor.get(f"jobs/{job}/output?stream=stdout")["text"] == "drawn\n"
    assert visitor.request(f"/api/jobs/{job}/image?path={laptop.work}/frame.png").body == PNG
    [image] = visitor.get(f"batches/{job.removesuffix('.0')}/images")["images"]
    assert (image["path"], image["job"]) == (str(laptop.work / "frame.png"), job)
    others = lab.central.submit(NEVER_RUNS)
    assert "permission denied" in visitor.post(f"jobs/{others}.0/remove", 403)["problem"]
    lab.central.run("pymaster", "revoke", "ann")
    visitor.get("pool", 401)


def test_a_visitor_who_waits_for_a_stuck_host_delays_no_other(lab):
    waiting, other = log_in(lab.central), log_in(lab.join("desk", "--user", "ben"))
    schedd = psutil.Process(lab.second.home.pid("schedd"))
    with ThreadPoolExecutor(8) as threads:
        schedd.suspend()
        try:
            stuck = [threads.submit(waiting.request, "/api/batches?schedd=second") for _ in range(8)]
            for _ in range(5):
                other.get("batches")
            assert not any(each.done() for each in stuck)
        finally:
            schedd.resume()


def test_only_the_central_hosts_administrator_drains_and_resumes(lab):
    visitor, administrator = log_in(lab.second), log_in(lab.central)
    visitor.wait_for("machines", lambda answer: answer["total"] == 1)
    assert not visitor.get("machine?name=worker")["may_drain"]
    assert visitor.request("/api/machines/worker/drain", "POST").status >= 400
    assert lab.central.run("pystatus", "-af", "Draining").stdout.split()[0] == "false"

    administrator.post("machines/worker/drain?reason=new+disk")
    [machine] = visitor.wait_for("machines", lambda it: it["machines"][0]["state"] == "drained")["machines"]
    assert machine["reason"] == "new disk"
    administrator.post("machines/worker/resume?drain=another", 409)
    administrator.post(f"machines/worker/resume?drain={machine['drain']}")
    visitor.wait_for("machines", lambda answer: answer["machines"][0]["state"] == "idle")


def test_no_other_host_may_show_a_login_and_an_execute_host_gets_no_link(lab):
    secret = log_in(lab.central).token
    peer, answer = dial_tls(
        lab.tls_address("schedd"), lab.worker.home, Role.CLIENT, Role.SCHEDD, login=secret
    )
    with peer:
        assert answer == Refusal("only the dashboard service may show a login.")
    assert lab.worker.run("pyweb", "login", status=1).stdout == ""


def test_the_service_takes_tls_on_both_ip_versions_and_follows_its_settings(pool):
    assert "runs no dashboard" in pool.start().run("pyweb", "login", status=1).stderr

    def reconfigure(settings):
        pool.configure(WITH_DASHBOARD + settings)
        pool.run("pyreconfig")
        return wait_until(lambda: pool.run("pyweb", "login", status=None).stdout, "the dashboard")

    key, site_key, now = new_key(), new_key(), time.time()
    authority = new_authority(key, now)
    chain = pool.write(
        "site.pem", Authority(key, authority).certify_site(["127.0.0.1", "::1"], site_key, now, 600)
    )
    own = f"DASHBOARD_CERTIFICATE_FILE = {chain}\nDASHBOARD_KEY_FILE = {pool.write('site.key', site_key)}\n"
    visitor = Visitor(reconfigure(own + "DASHBOARD_ADDRESS = ::1"), authority).log_in()
    assert visitor.site.netloc.startswith("[::1]:")
    assert visitor.request("/api/pool", headers={"Origin": "https://elsewhere.example"}).status == 403

    with socket.create_connection(("::1", visitor.site.port)) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert not plain.recv(100).startswith(b"HTTP")
    pool.kill("dashboard")
    wait_until(lambda: pool.daemons()["dashboard"]["state"] == "running", "the master to restart it")
    again = Visitor(pool.run("pyweb", "login").stdout, authority)
    again.token = visitor.token
    assert again.get("session")["has_login"]

    wait_until(
        lambda: reconfigure("DASHBOARD_LOGIN_LIFETIME = 3").startswith("http://127.0.0.1:"), "plain HTTP"
    )
    brief = log_in(pool)
    wait_until(lambda: brief.request("/api/pool").status == 401, "the login to expire")


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("DASHBOARD_ADDRESS = everywhere", "is not an IP address"),
        ("DASHBOARD_HOSTNAME = a/b", "is not a host's name"),
        ("DASHBOARD_CERTIFICATE_FILE = /no/such.pem", "is not a file"),
        ("DAEMON_LIST = MASTER SCHEDD DASHBOARD", "only on the central host"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_line(pool, setting, problem):
    pool.configure(WITH_DASHBOARD + setting)
    errors = pool.run("pymaster", "start", status=1).stderr
    assert problem in errors
    assert "50-test.conf:3" in errors


def test_a_taken_port_and_a_file_that_is_no_certificate_are_named(pool):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        pool.configure(f"{WITH_DASHBOARD}DASHBOARD_PORT = {taken.getsockname()[1]}")
        assert "Give another with DASHBOARD_PORT." in pool.run("pymaster", "start", status=1).stderr
    pool.configure(f"{WITH_DASHBOARD}DASHBOARD_CERTIFICATE_FILE = {pool.write('site.pem', 'words')}")
    pool.run("pymaster", "start", status=None)
    wait_until(lambda: any("not a pair in PEM" in line.get("reason", "") for line in pool.log("dashboard")))


def test_pyreconfig_fails_if_the_dashboard_cannot_take_its_new_port(pool):
    pool.start(WITH_DASHBOARD)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        pool.configure(f"{WITH_DASHBOARD}DASHBOARD_PORT = {port}")
        assert "Give another with DASHBOARD_PORT." in pool.run("pyreconfig", status=1).stderr
    wait_until(lambda: pool.run("pyweb", "login", status=None).stdout, "the dashboard")
    log_in(pool).get("session")
    pool.configure(f"{WITH_DASHBOARD}DASHBOARD_PORT = {port}\nDASHBOARD_HOSTNAME = localhost")
    wait_until(lambda: pool.run("pyreconfig", status=None).returncode == 0, "the master to count it as well")
    assert log_in(pool).site.netloc == f"localhost:{port}"

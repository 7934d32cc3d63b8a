"""The service's life cycle, and its accounts. Wine has one user, so accounts are stand-ins."""

import contextlib
import ctypes
import json
import msvcrt
import os
import shutil
import subprocess
import winreg

import pytest

from pybatchd.common.platform.windows.api.service_record import installed_folder
from pybatchd.common.platform.windows.service.service_setup import service_folder
from pybatchd.common.pool.home import Home
from support import windows_stand_ins as stand_ins
from support.waiting import wait_until
from support.windows_pool import WindowsPool

# Each starts the daemons from nothing, some twice, which is slow under Wine.
pytestmark = pytest.mark.timeout(600)
WAITS = """
    import os, sys, time
    print(os.environ["USERNAME"], os.environ["APPDATA"], flush=True)
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.1)
"""


class Host(WindowsPool):
    def __init__(self, folder):
        super().__init__(folder)
        del self.environment["PYBATCHD_HOME"]
        self.home = Home(service_folder())
        self.environment["STAND_INS_FOR"] = str(self.home.path)

    @contextlib.contextmanager
    def as_user(self, name):
        elevated = self.environment
        self.environment = {**elevated, "USERDOMAIN": "DESK", "USERNAME": name}
        yield
        self.environment = elevated

    def accounts_of_daemons(self):
        rows = json.loads(self.run("pymaster", "status", "--json").stdout)
        return {row["name"]: stand_ins.account_of_process(row["pid"]) for row in rows}

    def wait_for_log(self, name, text):
        wait_until(lambda: text in self.read(name), f"{text!r} in {name}")

    def remove_service(self):
        if installed_folder():
            self.run("pymaster", "uninstall")
        shutil.rmtree(service_folder(), ignore_errors=True)


@pytest.fixture
def host(tmp_path):
    if "PYBATCHD_WINE_SCRIPTS" not in os.environ:
        pytest.skip("it needs the throw-away machine of `dev.py windows`")
    host = Host(tmp_path)
    # A run that was killed may have left it.
    host.remove_service()
    stand_ins.switch_off()
    stand_ins.switch_on()
    yield host
    for path in sorted(host.home.log_folder.rglob("*.*")):
        if path.is_file():
            print(f"--- {path.name}", *path.read_text("utf-8", "replace").splitlines()[-8:], sep="\n")
    host.remove_service()
    stand_ins.switch_off()


def windows_says(*command):
    return subprocess.run(command, capture_output=True, encoding="oem", check=False).stdout


def registry(path, name):
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        return winreg.QueryValueEx(key, name)[0]


def wait_for_state(state):
    wait_until(lambda: state in windows_says("sc", "query", "pybatchd"), f"the service to be {state}")


@contextlib.contextmanager
def locked_by_a_reader(paths):
    """Files that Python has open cannot be replaced or deleted."""
    with contextlib.ExitStack() as stack:
        for path in paths:
            msvcrt.locking(stack.enter_context(path.open("rb")).fileno(), msvcrt.LK_NBLCK, 2**31 - 1)
        yield


def press_key():
    for flags in (0, 2):
        ctypes.windll.user32.keybd_event(0x10, 0, flags, 0)
    return True


def test_the_service_runs_a_users_job_through_a_restart_sees_the_desktop_and_is_removed(host):
    ann = stand_ins.add_user("Ann Lee")
    stand_ins.add_user("ben")
    host.run("pymaster", "install", "--no-start", "--pool-accounts", 1)
    record = "SYSTEM\\CurrentControlSet\\Services\\pybatchd"
    assert (registry(record, "Start"), registry(record, "ObjectName")) == (2, "LocalSystem")
    host.start("POLLING_INTERVAL = 1\nIS_OWNER = KeyboardIdle < 4")
    wait_for_state("RUNNING")

    host.write("wait.py", WAITS)
    job = f"executable = wait.py\narguments = \"'{host.work / 'go'}'\"\noutput = out\nlog = log\nqueue"
    with host.as_user("ANN LEE"):
        cluster = host.submit(job)
    host.wait_for_log("log", "Job executing")
    assert host.accounts_of_daemons() == {
        "master": "elevated",
        **dict.fromkeys(("schedd", "collector", "negotiator", "startd"), "DESK\\pybatchd"),
        **dict.fromkeys(("shadow", "starter"), "DESK\\Ann Lee"),
    }
    (owner,) = host.home.owners()
    assert stand_ins.rights_of(host.home.execute_folder / owner).startswith(f"O:{ann}")
    with host.as_user("ben"):
        assert "belongs to ann=lee" in host.run("pyrm", f"{cluster}.0", status=1).stderr
        assert "only an administrator" in host.run("pymaster", "stop", status=1).stderr

    windows_says("sc", "stop", "pybatchd")
    wait_for_state("STOPPED")
    assert host.daemon_pids() == [host.home.pid(f"starter@{owner}")]
    private = [host.home.lock_file("master"), host.home.log_file("master")]
    assert all(";AU)" not in stand_ins.rights_of(path) for path in private)
    run = host.home.run_folder
    public = [host.home.accounts_file, *run.glob("*.json"), *run.glob("*.launched"), *run.glob("*/*.address")]
    with locked_by_a_reader(public):
        windows_says("sc", "start", "pybatchd")
        wait_for_state("RUNNING")
        host.write("go", "")
        host.wait_for_log("log", "Job terminated")
        host.run("pyq")
    assert host.read("log").count("Job executing") == 1
    assert host.read("out") == f"Ann Lee {stand_ins.FOLDER / 'profiles' / ann}\n"

    def state():
        return host.run("pystatus", "-af", "State").stdout.strip()

    wait_until(lambda: state() == "Unclaimed", "an idle desktop")
    helper = subprocess.Popen(registry("SOFTWARE\\Microsoft\\Windows\\CurrentVersion\\Run", "pybatchd"))
    wait_until(lambda: press_key() and state() == "Owner", "the service to see the keyboard")
    with host.as_user("ben"):
        host.run("pymaster", "pause")
        assert "administrator" in host.run("pydrain", status=1).stderr

    assert stand_ins.recalled("", "rule") is None
    host.run("pymaster", "invite")
    assert "localport=20000-31999 " in stand_ins.recalled("", "rule")
    daemons = stand_ins.sid_named("DESK\\pybatchd")
    assert stand_ins.rights_of(host.home.path / "security").startswith(f"O:{daemons}")

    pids = host.daemon_pids()
    host.run("pymaster", "uninstall")
    assert helper.wait(60) == 0
    assert not any(map(host.is_alive, pids))
    assert "STATE" not in windows_says("sc", "query", "pybatchd")
    assert stand_ins.recalled("", "rule") is None
    assert host.home.state_folder.exists() and host.home.owners() == []


def test_a_named_account_runs_everyones_jobs_and_dags_and_is_tried_on_a_share(host):
    stand_ins.add_user("ann")
    render = stand_ins.add_user("Render", domain="STUDIO")
    install = ("pymaster", "install", "--pool-accounts", 1, "--account")
    assert "no ordinary or managed" in host.run(*install, "LocalSystem", status=1).stderr
    assert "cannot log on" in host.run(*install, "studio\\RENDER", stdin="wrong\n", status=1).stderr
    host.run(*install, "studio\\RENDER", stdin="secret\n")

    host.write("who.bat", "@echo %USERDOMAIN%\\%USERNAME%")
    host.write("node.sub", "executable = who.bat\noutput = out\nqueue")
    host.write("flow.dag", "JOB only node.sub")
    with host.as_user("ann"):
        host.run("pysubmit_dag", "flow.dag")
    host.wait_for_log("flow.dag.dagman.log", "(return value 0)")
    assert host.read("out") == "STUDIO\\Render\n"
    assert host.run("pyhistory", "-af", "Owner").stdout.split() == ["ann", "ann"]
    assert host.accounts_of_daemons()["shadow"] == "STUDIO\\Render"

    shares = ("--share", host.work, "--share", host.work / "missing")
    report = " ".join(host.run("pymaster", "doctor", *shares, status=1).stdout.split()).lower()
    assert f"ok share {host.work} studio+render can read it".lower() in report
    for subject in (
        "the jobs' account",
        "its profile",
        "telling accounts apart",
        "access rights",
        "firewall",
    ):
        assert f"ok {subject}" in report
    # Wine enforces no rights, and the check notices.
    assert "failed its limits" in report and f"failed share {host.work / 'missing'}".lower() in report

    assert stand_ins.recalled("passwords", render) == "secret"
    host.run("pymaster", "uninstall", "--purge")
    assert stand_ins.recalled("passwords", render) is None
    assert [name for _, name in stand_ins.users().values()] == ["ann", "Render"]
    assert not host.home.path.exists()


def test_a_user_of_another_domain_runs_as_a_pool_account_whose_profile_is_then_deleted(host):
    stand_ins.add_user("ann")
    host.run("pymaster", "install", "--no-start", "--pool-accounts", 1)
    host.start("SCHEDD.UID_DOMAIN = elsewhere\nWORKER_IDLE_TIMEOUT = 1")
    host.write("who.bat", '@echo %USERNAME%\n@echo secret> "%APPDATA%\\left"')
    with host.as_user("ann"):
        host.submit("executable = who.bat\noutput = out\nlog = log\nqueue")
    host.wait_for_log("log", "Job terminated")
    assert host.read("out") == "pybatchd-1\n"

    wait_until(lambda: not host.home.owners(), "the account to be given back")
    assert not list(stand_ins.FOLDER.glob("profiles/*/left"))
    assert stand_ins.rights_of(host.home.log_folder / "ann@elsewhere").startswith("O:S-1-5-32-544")

"""The service's life cycle."""

import ctypes
import os
import shutil
import subprocess
import winreg

import pytest

from pybatchd.common.home import Home
from pybatchd.common.platform.service_record import installed_folder
from pybatchd.common.platform.service_setup import service_folder, service_sid
from support.waiting import wait_until
from support.windows_pool import WindowsPool

WAITS = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]):\n    time.sleep(0.1)"


@pytest.fixture
def host(tmp_path):
    if "PYBATCHD_WINE_SCRIPTS" not in os.environ:
        pytest.skip("it needs the throw-away machine of `dev.py windows`")
    host = WindowsPool(tmp_path)
    del host.environment["PYBATCHD_HOME"]
    host.home = Home(service_folder())
    remove_service(host)
    yield host
    for path in sorted(host.home.log_folder.glob("*.*")):
        print(f"--- {path.name}", *path.read_text("utf-8", "replace").splitlines()[-8:], sep="\n")
    remove_service(host)


def remove_service(host):
    if installed_folder():
        host.run("pymaster", "uninstall")
    shutil.rmtree(service_folder(), ignore_errors=True)


def windows_says(*command):
    return subprocess.run(command, capture_output=True, encoding="oem", check=False).stdout


def registry(path, name):
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        return winreg.QueryValueEx(key, name)[0]


def wait_for_state(state):
    wait_until(lambda: state in windows_says("sc", "query", "pybatchd"), f"the service to be {state}")


def test_the_service_is_installed_runs_a_job_through_a_restart_sees_the_desktop_and_is_removed(host):
    assert "not a managed" in host.run("pymaster", "install", "--account", "LocalSystem", status=1).stderr
    host.run("pymaster", "install", "--no-start")
    record = "SYSTEM\\CurrentControlSet\\Services\\pybatchd"
    assert (registry(record, "Start"), registry(record, "ObjectName")) == (2, "NT SERVICE\\pybatchd")
    host.start("POLLING_INTERVAL = 1\nIS_OWNER = KeyboardIdle < 4")
    wait_for_state("RUNNING")

    host.write("wait.py", WAITS)
    cluster = host.submit(f"executable = wait.py\narguments = \"'{host.work / 'go'}'\"\nqueue")
    wait_until(lambda: host.job(cluster).get("NumJobStarts"), "the job to start")
    windows_says("sc", "stop", "pybatchd")
    wait_for_state("STOPPED")
    assert host.daemon_pids() == [host.home.pid("starter")]
    windows_says("sc", "start", "pybatchd")
    wait_for_state("RUNNING")
    host.write("go", "")
    assert host.wait_for_history(cluster)["NumJobStarts"] == 1

    def state():
        return host.run("pystatus", "-af", "State").stdout.strip()

    def press_key():
        for flags in (0, 2):
            ctypes.windll.user32.keybd_event(0x10, 0, flags, 0)
        return True

    wait_until(lambda: state() == "Unclaimed", "an idle desktop")
    helper = subprocess.Popen(registry("SOFTWARE\\Microsoft\\Windows\\CurrentVersion\\Run", "pybatchd"))
    wait_until(lambda: press_key() and state() == "Owner", "the service to see the keyboard")

    pids = host.daemon_pids()
    host.run("pymaster", "uninstall")
    assert helper.wait(60) == 0
    assert not any(map(host.is_alive, pids))
    assert "STATE" not in windows_says("sc", "query", "pybatchd")
    assert host.home.state_folder.exists()


def test_a_services_sid_is_the_one_that_windows_derives():
    assert service_sid("TrustedInstaller") == "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"

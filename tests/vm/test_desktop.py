"""The Desktop policy on a real kernel: uinput devices, logind's sessions, and its announcement of sleep."""

import contextlib
import fcntl
import struct
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from pybatchd.common.platform.account import SYSTEM_POOL_FOLDER
from support.waiting import wait_until

pytestmark = pytest.mark.slow

USER = "deskann"
KEY, REL, ABS, SWITCH = 1, 2, 3, 5
KEY_A, KEY_POWER, BTN_LEFT = 30, 116, 0x110
UI_SET_EVBIT, UI_SET_CODE = (
    0x40045564,
    {KEY: 0x40045565, REL: 0x40045566, ABS: 0x40045567, SWITCH: 0x4004556D},
)
# The load is left out of the policy, because emulation keeps the guest busy.
POLICY = """
use POLICY : Desktop
StartIdleTime = 3
KeyboardBusyTime = 3
ContinueIdleTime = 3
MinSuspendTime = 1
CpuIdle = true
HighLoad = 100
"""
JOB = "executable = /bin/sleep\narguments = 9876\nlog = job.log\nqueue\n"


def run(*command, user="", text=None, check=True):
    prefix = ["runuser", "-u", user, "--"] if user else []
    result = subprocess.run(
        [*prefix, *command], cwd=f"/home/{USER}", input=text, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def device(*events):
    """Plug in a device that can send these (type, code) pairs, and yield a function that sends them all."""
    with open("/dev/uinput", "wb", buffering=0) as uinput:
        for kind, code in events:
            fcntl.ioctl(uinput, UI_SET_EVBIT, kind)
            fcntl.ioctl(uinput, UI_SET_CODE[kind], code)
        # UI_DEV_SETUP for a device on USB, and UI_DEV_CREATE.
        fcntl.ioctl(uinput, 0x405C5503, struct.pack("4H80sI", 3, 1, 1, 1, b"test", 0))
        fcntl.ioctl(uinput, 0x5501)
        time.sleep(0.3)

        def use():
            for value in (1, 0):
                for event in (*events, (0, 0)):
                    uinput.write(struct.pack("2lHHi", 0, 0, *event, value))

        yield use


@contextlib.contextmanager
def graphical_session():
    options = [f"--uid={USER}", "-pPAMName=login", "-EXDG_SESSION_TYPE=wayland"]
    run("systemd-run", "--collect", *options, "sleep", "9999")

    def sessions():
        records = (path for path in Path("/run/systemd/sessions").iterdir() if not path.suffix)
        with contextlib.suppress(FileNotFoundError):
            texts = {path.name: path.read_text(encoding="utf-8") for path in records}
            return [name for name, text in texts.items() if "TYPE=wayland" in text and "STATE=active" in text]

    (session,) = wait_until(sessions, "a graphical session")
    try:
        yield
    finally:
        run("loginctl", "terminate-session", session)
        wait_until(lambda: not sessions(), "the session to end")


def job_process():
    return next((p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"][-1:] == ["9876"]), None)


def is_frozen(process):
    group = Path(f"/proc/{process.pid}/cgroup").read_text(encoding="utf-8").strip().partition("::")[2]
    return "frozen 1" in Path(f"/sys/fs/cgroup{group}/cgroup.events").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def user():
    subprocess.run(["useradd", "-m", USER], check=True)
    subprocess.run(["modprobe", "-a", "uinput", "evdev"], check=True)
    return USER


@pytest.fixture(scope="class")
def job(user):
    run("pymaster", "install")
    try:
        Path(SYSTEM_POOL_FOLDER, "config.d/50-desk.conf").write_text(POLICY, encoding="utf-8")
        run("pyreconfig")
        run("pysubmit", "-", user=user, text=JOB)
        yield lambda: wait_until(lambda: (p := job_process()) and not is_frozen(p) and p, "a running job")
    finally:
        run("pymaster", "stop", "--fast")
        run("pymaster", "uninstall", "--purge")


class TestSystemPool:
    @pytest.mark.parametrize(
        "events", [[(KEY, KEY_A)], [(KEY, BTN_LEFT), (REL, 0)]], ids=["keyboard", "mouse"]
    )
    def test_a_device_that_was_just_plugged_in_suspends_the_job_within_two_seconds(self, job, events):
        process = job()
        with graphical_session(), device(*events) as use:
            assert not is_frozen(process)
            use()
            began = time.monotonic()
            wait_until(lambda: is_frozen(process), "the job to be suspended", 10)
            print(f"suspended after {time.monotonic() - began:.2f} s")
            assert time.monotonic() - began < 2

    def test_sensors_and_switches_are_no_person(self, job):
        process = job()
        with device((ABS, 0)) as tilt, device((SWITCH, 2)) as plug_in, device((KEY, 0xE0)) as dim:
            for _ in range(20):
                for use in (tilt, plug_in, dim):
                    use()
                time.sleep(0.2)
                assert not is_frozen(process)

    def test_jobs_run_at_low_priority_and_no_user_can_see_the_input(self, job):
        assert job().nice() == 10
        assert run("stat", f"{SYSTEM_POOL_FOLDER}/run/input/last-input", user=USER, check=False) == ""
        (helper,) = (p for p in psutil.process_iter(["cmdline"]) if "input_helper" in str(p.info["cmdline"]))
        assert helper.uids().effective == 0

    def test_the_job_is_gone_when_the_machine_sleeps_and_starts_again_on_waking(self, job):
        process = job()
        drop_in = Path("/run/systemd/system/systemd-suspend.service.d/test.conf")
        drop_in.parent.mkdir(parents=True)
        # The guest could not wake, so a command stands in for the sleep itself.
        asleep = f"test -e /proc/{process.pid} && echo running || echo gone"
        drop_in.write_text(
            f"[Service]\nExecStart=\nExecStart=sh -c '({asleep}) >/run/asleep; sleep 2'\n", encoding="utf-8"
        )
        run("systemctl", "daemon-reload")
        assert "pybatchd" in run("systemd-inhibit", "--list")
        run("systemctl", "suspend")
        record = Path("/run/asleep")
        assert wait_until(lambda: record.exists() and record.read_text(encoding="utf-8"), "sleep") == "gone\n"
        assert job().pid != process.pid
        assert "going to sleep" in Path(f"/home/{USER}/job.log").read_text(encoding="utf-8")
        wait_until(lambda: "pybatchd" in run("systemd-inhibit", "--list"), "a new inhibitor")


def test_a_personal_pool_keeps_jobs_off_while_it_cannot_observe_a_session(user):
    home = f"/home/{user}/pool"

    def command(*words, **options):
        return run("env", f"PYBATCHD_HOME={home}", *words, user=user, **options)

    command("sh", "-c", f"mkdir -p {home}/config.d && cat > {home}/config.d/desk.conf", text=POLICY)
    try:
        with graphical_session():
            command("pymaster", "start")
            command("pysubmit", "-", text=JOB)
            wait_until(
                lambda: "cannot be observed" in command("pystatus", "-af", "DesktopProblem"), "a reason"
            )
            time.sleep(6)
            assert job_process() is None
        wait_until(job_process, "the job to run on the headless host")
    finally:
        command("pymaster", "stop", "--fast")

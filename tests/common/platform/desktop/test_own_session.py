"""A personal pool asks its owner's desktop session: real X11 and Wayland servers, and a private D-Bus."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from jeepney import HeaderFields, MessageType, message_bus, new_method_return
from jeepney.io.blocking import open_dbus_connection

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.platform.linux.desktop import sessions
from pybatchd.common.platform.linux.desktop.watch import DesktopWatch
from support.waiting import wait_until

NOBODY = 65534
# The load is left out of the policy, because other tests run beside these.
POLICY = """
    use POLICY : Desktop
    StartIdleTime = 1
    KeyboardBusyTime = 2
    CpuIdle = true
    POLLING_INTERVAL = 1
"""


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return lambda test: pytest.mark.optional(
        pytest.mark.skipif(bool(missing), reason=f"needs {missing}")(test)
    )


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8", **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(autouse=True)
def runtime(monkeypatch, tmp_path):
    """An empty XDG_RUNTIME_DIR, and no way to the desktop of whoever runs the tests."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XAUTHORITY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        (tmp_path / "sessions").mkdir()
        monkeypatch.setattr(sessions, "_RECORDS", str(tmp_path / "sessions"))
        yield Path(folder)


@pytest.fixture
def watch(tmp_path):
    watch = DesktopWatch(tmp_path / "no-helper", is_system_pool=False)
    yield watch
    watch._drop_clock()


@contextlib.contextmanager
def x_server(monkeypatch, *options):
    with running("Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp", *options) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield


def log_in(tmp_path, uid, kind="wayland", state="active", extra=""):
    record = f"UID={uid}\nUSER=ann\nSTATE={state}\nTYPE={kind}\nCLASS=user\nREMOTE=0\n{extra}"
    (tmp_path / "sessions" / "2").write_text(record, encoding="utf-8")


def assert_sees_input(watch, cause_input):
    def is_idle():
        last_input, problem = watch.look()
        assert problem == ""
        return last_input < time.time() - 1.2

    # A Wayland compositor says nothing about the first moments of a connection.
    watch.look()
    time.sleep(1.2)
    wait_until(is_idle, "the session to be idle")
    before = time.time()
    cause_input()
    wait_until(lambda: watch.look()[0] > before - 0.1, "the input to be seen")
    wait_until(is_idle, "the session to be idle again")


def test_a_headless_host_reports_no_input_and_no_desktop_problem(watch, monkeypatch):
    monkeypatch.setenv("DISPLAY", "localhost:10.0")
    assert watch.look() == (0.0, "")


@pytest.mark.parametrize(
    ("login", "words"),
    [
        ({"uid": os.getuid()}, "cannot be observed"),
        ({"uid": os.getuid() + 1}, "ann has a graphical session"),
        ({"uid": os.getuid(), "kind": "tty"}, ""),
        ({"uid": os.getuid(), "state": "online"}, ""),
        ({"uid": os.getuid(), "extra": "CLASS=greeter\n"}, ""),
        ({"uid": os.getuid(), "extra": "REMOTE=1\n"}, ""),
    ],
)
def test_only_an_active_local_graphical_session_is_reported_as_unobservable(watch, tmp_path, login, words):
    assert watch.look()[1] == ""
    log_in(tmp_path, **login)
    problem = watch.look()[1]
    assert words in problem
    assert bool(problem) == bool(words)


@needs("Xvfb", "xdotool", "xauth")
def test_the_x11_idle_time_is_read_with_the_session_owners_cookie(watch, monkeypatch, tmp_path):
    def add_cookie(display):
        subprocess.run(["xauth", "-f", tmp_path / "auth", "add", display, ".", "ab" * 16], check=True)

    (tmp_path / "auth").touch()
    add_cookie(":0")
    with x_server(monkeypatch, "-auth", tmp_path / "auth"):
        monkeypatch.setenv("HOME", str(tmp_path))
        assert "refuses the cookie" in DesktopWatch(tmp_path, False).look()[1]
        add_cookie(os.environ["DISPLAY"])
        monkeypatch.setenv("XAUTHORITY", str(tmp_path / "auth"))
        assert_sees_input(watch, lambda: subprocess.run(["xdotool", "key", "a"], check=True))
    assert [watch.look()[1] for _ in range(2)] == ["", ""]


@pytest.mark.slow
@needs("sway", "wtype")
def test_a_wayland_compositor_is_found_and_reports_input(watch, runtime):
    environment = {**os.environ, "WLR_BACKENDS": "headless", "WLR_RENDERER": "pixman", "HOME": str(runtime)}
    # sway refuses to run as root.
    account = {"user": NOBODY, "group": NOBODY} if os.getuid() == 0 else {}
    if account:
        os.chown(runtime, NOBODY, NOBODY)
    (runtime / "config").write_text("xwayland disable\nswaybg_command -\n", encoding="utf-8")
    with running("sway", "-c", runtime / "config", env=environment, cwd=runtime, **account):
        (path,) = wait_until(lambda: list(runtime.glob("wayland-?")), "sway to listen")
        wait_until(lambda: list(runtime.glob("sway-ipc*")), "sway to be ready")
        environment["WAYLAND_DISPLAY"] = path.name
        assert_sees_input(watch, lambda: subprocess.run(["wtype", "a"], env=environment, check=True))


@needs("dbus-daemon")
@pytest.mark.parametrize(
    ("name", "method", "signature", "per_second"),
    [
        ("org.gnome.Mutter.IdleMonitor", "GetIdletime", "t", 1000),
        ("org.freedesktop.ScreenSaver", "GetSessionIdleTime", "u", 1000),
        ("org.freedesktop.ScreenSaver", "GetSessionIdleTime", "u", 1),
    ],
)
def test_the_idle_time_is_read_from_the_dbus_session_bus(watch, runtime, name, method, signature, per_second):
    idle_s = 5000

    def serve(bus):
        with bus, contextlib.suppress(OSError):
            while call := bus.receive():
                if call.header.message_type is MessageType.method_call:
                    assert call.header.fields[HeaderFields.member] == method
                    bus.send(new_method_return(call, signature, (idle_s * per_second,)))

    address = f"unix:path={runtime}/bus"
    with running("dbus-daemon", "--session", "--nofork", "--print-address", f"--address={address}") as daemon:
        daemon.stdout.readline()
        bus = open_dbus_connection(address, auth_timeout=30)
        bus.send_and_get_reply(message_bus.RequestName(name))
        threading.Thread(target=serve, args=(bus,), daemon=True).start()
        before = time.time()
        assert watch.look()[0] < before - 2
        idle_s = 0
        last_input, problem = watch.look()
        assert (last_input >= before, problem) == (True, "")


@pytest.mark.slow
@needs("Xvfb", "xdotool")
def test_a_key_press_suspends_a_personal_pools_job_without_waiting_for_a_poll(pool, monkeypatch, runtime):
    with x_server(monkeypatch):
        pool.environment |= {"DISPLAY": os.environ["DISPLAY"], "XDG_RUNTIME_DIR": str(runtime)}
        pool.start(POLICY)
        job = pool.submit("executable = /bin/sleep\narguments = 600\nqueue")
        pool.wait_for_status(job, JobStatus.RUNNING)
        pool.configure(POLICY + "    POLLING_INTERVAL = 1000")
        pool.run("pyreconfig")
        time.sleep(1.5)
        assert pool.job(job)["JobStatus"] == JobStatus.RUNNING
        began = time.monotonic()
        subprocess.run(["xdotool", "mousemove", "7", "7"], check=True)
        pool.wait_for_status(job, JobStatus.SUSPENDED)
        assert time.monotonic() - began < 2


@pytest.mark.slow
@needs("Xvfb")
def test_a_session_that_cannot_be_observed_keeps_jobs_off_until_it_ends(pool, monkeypatch, runtime):
    if os.getuid() == 0 and os.path.isdir("/dev/input"):
        pytest.skip("root's helper sees the devices")
    with x_server(monkeypatch, "-extension", "MIT-SCREEN-SAVER"):
        pool.environment |= {"DISPLAY": os.environ["DISPLAY"], "XDG_RUNTIME_DIR": str(runtime)}
        pool.start(POLICY)
        job = pool.submit("executable = /bin/true\nqueue")
        for command in (["pystatus"], ["pyq", "-why", job], ["pymaster", "doctor"]):
            wait_until(lambda c=command: "MIT-SCREEN-SAVER" in pool.run(*c, status=None).stdout, f"{command}")
        wait_until(lambda: "desktop_not_observed" in [line["event"] for line in pool.log("startd")])
        assert pool.job(job)["JobStatus"] == JobStatus.IDLE
    pool.wait_for_history(job)

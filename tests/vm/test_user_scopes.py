"""A personal pool under the user's own systemd."""

import psutil
import pytest

from support.vm_user import PYTHON, User, cgroup_of, shell
from support.waiting import wait_until

pytestmark = pytest.mark.slow
HOG = f'exec {PYTHON} -S -c "bytes(1) * (200 << 20)"'


@pytest.fixture
def user():
    user = User("dot")
    folder = user.use_personal_pool()
    (folder / "config.d/50-test.conf").write_text("NUM_CPUS = 2\nCONTAINER_RUNTIMES =\n", encoding="utf-8")
    shell(f"loginctl enable-linger dot; systemctl start user@{user.uid}")
    yield user
    user.log_in_and_run("pymaster stop --fast; rm -f pid")
    shell("loginctl disable-linger dot")


def start_sleeper(user):
    user.submit("echo $$ > pid; exec sleep 3600")
    return psutil.Process(int(user.wait_for_file("pid")))


def test_a_pool_outlives_the_scope_of_the_terminal_that_started_it(user):
    terminal = (
        "systemd-run --user --scope --unit=terminal sh -c 'pymaster start; sleep 3600 >/dev/null 2>&1 &'"
    )
    user.log_in_and_run(terminal)
    sleeper = start_sleeper(user)

    assert user.outcome(user.submit(HOG, "request_memory = 50"))["JobStatus"] == 5
    user.log_in_and_run("systemctl --user is-active terminal.scope; systemctl --user stop terminal.scope")

    assert user.outcome(user.submit("true"))["ExitCode"] == 0 and sleeper.is_running()


def test_a_users_service_limits_memory_after_a_restart_and_is_kept_for_other_hosts(user):
    user.log_in_and_run("pymaster install --user")
    sleeper = start_sleeper(user)
    user.log_in_and_run("systemctl --user restart pybatchd")
    assert user.outcome(user.submit(HOG, "request_memory = 50"))["MemoryUsage"] == 50
    assert sleeper.is_running()

    unit = user.folder / ".config/systemd/user/pybatchd.service"
    user.log_in_and_run("touch .config/pybatchd/other-host.env; pymaster uninstall --user")
    assert unit.exists() and not sleeper.is_running()
    user.log_in_and_run("rm .config/pybatchd/other-host.env; pymaster uninstall --user")
    assert not unit.exists()


def test_jobs_are_evicted_and_not_failed_when_the_users_systemd_stops(user):
    user.log_in_and_run("pymaster install --user")
    sleeper = start_sleeper(user)
    (user.folder / "pid").unlink()
    shell(f"systemctl restart user@{user.uid}")
    wait_until(lambda: not sleeper.is_running(), "the first run to end")
    assert int(user.wait_for_file("pid")) != sleeper.pid
    user.log_in_and_run("pymaster uninstall --user")


def test_a_pool_stays_inside_a_scope_that_has_limits(user):
    user.log_in_and_run("systemd-run --user --scope --unit=capped -p MemoryMax=1G pymaster start")
    assert "/capped.scope" in cgroup_of(start_sleeper(user).pid)

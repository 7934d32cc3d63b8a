"""A system pool, with real accounts."""

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
POOL = "/var/lib/pybatchd"
TRANSFER = "should_transfer_files = YES"
WAIT = "until [ -e /tmp/go ]; do sleep 0.05; done"
GREET = """
import socket, sys
from pybatchd.common.pool.home import find_home
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, FrameReader, encode_frame
with socket.create_connection(find_home().address("schedd")) as connection:
    connection.sendall(encode_frame("Hello", {"version": PROTOCOL_VERSION, "role": sys.argv[1], "proof": ""}))
    reader = FrameReader()
    reader.feed(connection.recv(4096))
    print(*reader.next_frame())
"""


def test_jobs_run_as_their_owners_who_can_see_but_not_touch_each_other(machine, start_service):
    start_service()
    report = f"id -un; stat -c '%U %a' $TMPDIR; echo $TMPDIR > /tmp/$(id -un); {WAIT}"
    anns = machine.submit("ann", report, TRANSFER, "output = out", "log = log")
    bens = machine.submit("ben", report, "should_transfer_files = NO", "output = out")
    sandbox, temporary = machine.wait_for_text("/tmp/ann"), machine.wait_for_text("/tmp/ben")

    daemons = machine.daemons()
    assert {daemon: machine.account_of(pid) for daemon, pid in daemons.items()} == {
        ("master", None): "root",
        **{(name, None): "pybatchd" for name in ("schedd", "collector", "negotiator", "startd")},
        **{(name, user): user for name in ("shadow", "starter") for user in ("ann", "ben")},
    }
    assert f"pid={daemons['master', None]}," not in machine.run("ss -lntup")
    assert "ann@" in machine.run("pymaster status", "ben")

    assert machine.run("pyq -allusers -af Owner", "ben").split() == ["ann", "ben"]
    assert "ann" in machine.run(f"pyrm {anns}.0", "ben", status=1)
    for command in ("pymaster stop", "pymaster restart", "pyreconfig", "pymaster uninstall"):
        assert "only root" in machine.run(command, "ben", status=1)
    assert "administrator" in machine.run("pydrain", "ben", status=1)
    secrets = (
        f"{sandbox} {POOL}/state {POOL}/spool/ann@* {POOL}/log/ann@* {POOL}/log/service {POOL}/log/master.log"
    )
    assert machine.run(f"for path in {secrets}; do ls -d $path > /dev/null; done") == ""
    assert machine.run(f"for path in {secrets}; do test ! -r $path; done", "ben") == ""

    machine.write("ben", "greet.py", GREET)
    assert machine.run("python greet.py client", "ben").startswith("Welcome")
    for role in ("master", "startd", "negotiator"):
        assert "ben may not speak as" in machine.run(f"python greet.py {role}", "ben")

    machine.run("touch /tmp/go")
    assert [machine.wait_for_history(job) for job in (anns, bens)] == ["0", "0"]
    assert machine.read("/home/ann/out") == "ann\nann 700\n"
    assert machine.read("/home/ben/out") == "ben\nben 700\n"
    assert machine.run("stat -c %U out log", "ann").split() == ["ann", "ann"]
    wait_until(lambda: not (machine.path(sandbox).exists() or machine.path(temporary).exists()), "a clean-up")

    for account, folder in (("root", "/root"), ("daemon", "/tmp")):
        submit = (
            f"cd {folder}; printf 'executable = /bin/true\\nqueue\\n' | setpriv --reuid={account} pysubmit -"
        )
        assert "no jobs as root or as a system account" in machine.run(submit, status=1)


def test_an_execute_host_holds_a_job_whose_owner_is_a_system_account_there(machine, start_service):
    start_service()
    job = machine.submit("ann", "touch ran", "should_transfer_files = NO", "hold = true")
    machine.run(f"sed -i 's/^UID_MIN.*/UID_MIN 5000/' /etc/login.defs; pyrelease {job}")
    reason = wait_until(lambda: machine.run("pyq -allusers -hold -af HoldReason"), "the hold")
    assert "no jobs as root or as a system account, and ann is one" in reason
    assert not machine.path("/home/ann/ran").exists()


def test_an_ordinary_user_runs_a_dag(machine, start_service):
    start_service()
    machine.write(
        "ann", "node.sub", "executable = /usr/bin/id\narguments = -un\noutput = $(JOB).out\nqueue\n"
    )
    machine.write(
        "ann", "two.dag", "JOB a node.sub\nJOB b node.sub\nPARENT a CHILD b\nSCRIPT POST b /bin/touch post\n"
    )
    machine.run("pysubmit_dag two.dag", "ann")
    assert machine.wait_for_history(1, "Owner ExitCode") == "ann 0"
    assert machine.run("cat a.out b.out; stat -c %U post", "ann").split() == ["ann"] * 3


def test_users_of_another_domain_reuse_a_pool_account_and_find_none_of_each_others_files(
    machine, start_service
):
    start_service()
    for user, lines in (("ann", "DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD"), ("ben", "")):
        machine.run("mkdir -p .local/share/pybatchd/config.d", user)
        settings = f"FULL_HOSTNAME = {user}s-desk\nNETWORK_INTERFACE = 127.0.0.1\n{lines}\n"
        machine.write(user, ".local/share/pybatchd/config.d/desk.conf", settings)
    machine.run("pymaster start", "ann")
    machine.run(machine.run("pymaster invite", "ann").splitlines()[-1])
    joins = machine.run("pymaster invite --role submit --may-act-as-me", "ann").splitlines()[-1]
    machine.run(f"PYBATCHD_HOME=/home/ben/.local/share/pybatchd {joins}", "ben")

    litter = f"echo secret | tee /tmp/litter $HOME/litter /dev/shm/litter; id -un > /tmp/first; {WAIT}"
    machine.submit("ann", litter, TRANSFER)
    assert machine.wait_for_text("/tmp/first") == "pybatchd-1"
    # As if the job had had cron or sshd start it.
    stray = machine.run("setpriv --reuid=pybatchd-1 setsid sleep 600 > /dev/null 2>&1 & echo $!")
    look = f"id -un; cat /tmp/litter /dev/shm/litter {POOL}/execute/*/litter /proc/{stray}/cmdline; true"
    second = machine.submit("ben", look, TRANSFER, "output = out")
    wait_until(lambda: "worker_waits" in machine.read("/var/log/pybatchd/master.log"), "ben's job to wait")

    machine.run("touch /tmp/go")
    assert machine.wait_for_history(second, user="ben") == "0"
    assert machine.read("/home/ben/out") == "pybatchd-1\n"


def test_a_spool_follows_its_owner_from_one_pool_account_to_another(machine, start_service):
    start_service("SCHEDD.UID_DOMAIN = elsewhere\nWORKER_IDLE_TIMEOUT = 0", pool_accounts=2)
    job = machine.submit("ann", "id -un", "output = out", flags="-spool")
    wait_until(lambda: machine.run(f"pyq {job} -af JobStatus", "ann") == "4", "the job to complete")
    assert machine.account_of(machine.daemons()["shadow", "ann"]) == "pybatchd-1"

    machine.run(
        f"pymaster stop; rm -r {POOL}/run/ann@elsewhere; install -d -o pybatchd-1 {POOL}/run/cy@elsewhere"
    )
    machine.configure("WORKER_IDLE_TIMEOUT = 600", name="60-keep")
    machine.run("pymaster start")
    machine.run(f"pytransfer_data {job}", "ann")
    assert machine.read("/home/ann/out") == "pybatchd-1\n"
    assert machine.account_of(machine.daemons()["shadow", "ann"]) == "pybatchd-2"


def test_the_jobs_of_a_stopped_starter_are_killed_and_run_again(machine, start_service):
    start_service("NOT_RESPONDING_TIMEOUT = 5")
    script = """
        [ -e pid ] && exit
        env -i setsid sh -c 'echo $$ > pid; exec sleep 600' &
        until pymaster status | grep -q '^starter.*running'; do sleep 0.1; done
        kill -STOP $PPID
        sleep 600
    """
    job = machine.submit("ann", script, "should_transfer_files = NO", "getenv = PATH")
    pid = machine.wait_for_text("/home/ann/pid")
    assert "-ann@" in machine.read(f"/proc/{pid}/cgroup")
    assert machine.wait_for_history(job) == "0"
    assert machine.account_of(pid) == ""
    assert '"cgroup_v2"' in machine.run(f"cat {POOL}/log/ann@*/starter.log", "ann")


def test_root_follows_no_link_that_another_account_has_planted(machine, start_service):
    start_service("WORKER_IDLE_TIMEOUT = 0")
    machine.run("mkdir /root/precious; echo password > /root/precious/file; chmod 700 /root/precious")
    script = f"""
        [ -e again ] && exit
        touch again
        cd {POOL}
        rm -r run/ann@*/containers
        for folder in run/ann@*/ execute/ann@*/; do ln -s /root/precious $folder/containers; done
        ln -sf /root/precious/file log/ann@*/starter.log
        kill -9 $PPID
    """
    assert machine.wait_for_history(machine.submit("ann", script, "should_transfer_files = NO")) == "0"
    assert machine.read("/root/precious/file") == "password\n"
    reports = machine.run(f"cat {POOL}/log/reports/starter*")
    assert "signal 9" in reports
    assert "password" not in reports

    machine.configure("NUM_CPUS = 2", name="60-anns")
    machine.run("chown ann /etc/pybatchd/60-anns.conf")
    assert "can be changed by others than root" in machine.run("pyreconfig", status=1)


def test_commands_prefer_a_running_personal_pool_which_admits_only_its_owner(machine, start_service):
    start_service()
    assert "/home/ann/.local/share/pybatchd" in machine.run("pymaster start; pymaster status", "ann")
    assert POOL in machine.run("pymaster status", "ben")
    assert POOL in machine.run(f"PYBATCHD_HOME={POOL} pymaster status", "ann")

    anns = "PYBATCHD_HOME=/home/ann/.local/share/pybatchd"
    assert "admits only" in machine.run(f"{anns} pyq", "ben", status=1)
    machine.run("chmod -R a+rwX /home/ann", "ann")
    assert "admits only ann" in machine.run(f"{anns} pyq", "ben", status=1)

    machine.run("pymaster stop", "ann")
    assert POOL in machine.run("pymaster status", "ann")

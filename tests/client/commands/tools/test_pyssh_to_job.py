"""pyssh_to_job enters a running job, with a terminal or with pipes."""

import contextlib
import fcntl
import os
import random
import socket
import struct
import subprocess
import sys
import termios

import psutil
import pytest

from pybatchd.common.job.codes import JobStatus
from support.runs import is_gone
from support.terminal import Terminal
from support.waiting import wait_until

JOB = """
    shell = echo $$ > pid; until [ -e go ]; do sleep 0.05; done
    should_transfer_files = YES
    environment = "COLOUR=green"
    queue
"""
ECHO_SERVER = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1], flush=True)
    while True:
        with server.accept()[0] as caller, caller.makefile("rb") as request:
            caller.sendall(request.read()[::-1])
"""


@pytest.fixture
def job(running):
    cluster = running.submit(JOB)
    running.run("pyssh_to_job", "-auto-retry", cluster, "until [ -s pid ]; do sleep 0.01; done")
    return f"{cluster}.0"


@contextlib.contextmanager
def started(pool, *words, stdin=subprocess.DEVNULL):
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["pyssh_to_job", *map(str, words)], env=pool.environment, **pipes) as client:
        try:
            yield client
        finally:
            client.kill()


def test_a_command_has_the_jobs_folder_environment_and_cgroup_and_each_entry_is_logged(running, job):
    line = 'cmp /proc/self/cgroup /proc/$(cat pid)/cgroup; [ . -ef "$_CONDOR_SCRATCH_DIR" ] && echo $COLOUR'
    result = running.run("pyssh_to_job", job, line, "; echo bad >&2; exit 7", status=7)
    assert (result.stdout, result.stderr) == ("green\n", "bad\n")
    running.run("pyssh_to_job", job, "kill $$", status=143)
    assert running.run("pyssh_to_job", job, stdin="echo $COLOUR\n").stdout == "green\n"
    assert [each["command"] for each in running.log("starter") if "command" in each][-2:] == ["kill $$", ""]
    assert sum(each["event"] == "job_entered" and each["job"] == job for each in running.log("schedd")) == 4


def test_pipes_carry_any_bytes_both_ways_and_rsync_works_through_them(running, job):
    data = random.Random(1).randbytes(12_000_000)
    with started(running, job, "cat", stdin=subprocess.PIPE) as cat:
        assert cat.communicate(data) == (data, b"")
    (running.work / "a b").write_bytes(data)
    for ends in (["a b", f"{job}:"], [f"{job}:a b", "back"]):
        subprocess.run(["rsync", "-a", "-e", "pyssh_to_job", *ends], env=running.environment, check=True)
    assert (running.work / "back").read_bytes() == data


def test_a_terminal_has_the_windows_size_and_passes_ctrl_c_to_the_foreground(running, job):
    with Terminal(running, "pyssh_to_job", job) as terminal:
        terminal.type("sh -c 'trap \"stty size\" WINCH; stty size; while :; do sleep 0.05; done'\n")
        terminal.wait_for("24 80")
        fcntl.ioctl(terminal._ours, termios.TIOCSWINSZ, struct.pack("4H", 50, 132, 0, 0))
        terminal.wait_for("50 132")
        terminal.type("\x03")
        terminal.wait_for(r"\^C")
        terminal.type("exit $?\n")
        assert terminal.exit_status() == 130


def test_a_command_ends_with_its_killed_client_even_if_it_reads_no_input(running, job):
    with (
        open("/dev/zero", "rb") as endless,
        started(running, job, "echo $$; sleep 600", stdin=endless) as client,
    ):
        shell = psutil.Process(int(client.stdout.readline()))
        client.kill()
    wait_until(lambda: is_gone(shell))


def test_all_that_a_session_starts_dies_with_the_job(running, job):
    escaped = running.run("pyssh_to_job", job, "env -i setsid sleep 600 >/dev/null 2>&1 & echo $!").stdout
    with started(running, job, "echo $$; sleep 600") as client:
        shell = psutil.Process(int(client.stdout.readline()))
        sleeper = psutil.Process(int(escaped))
        running.run("pyssh_to_job", job, "touch go")
        assert client.wait() == 255 and b"the job has ended" in client.stderr.read()
    assert running.wait_for_history(job)["ExitCode"] == 0
    assert is_gone(shell) and is_gone(sleeper)


def test_without_cgroups_a_session_still_counts_towards_the_jobs_memory_and_dies_with_it(pool):
    pool.start("JOB_TRACKING = tree")
    cluster = pool.submit("executable = /bin/sleep\narguments = 600\nrequest_memory = 50\nqueue")
    hog = f"{sys.executable} -c 'import time; kept = b\"x\" * 300_000_000; time.sleep(600)'"
    assert "the job has ended" in pool.run("pyssh_to_job", "-auto-retry", cluster, hog, status=255).stderr
    assert "memory" in pool.wait_for_status(cluster, JobStatus.HELD)["HoldReason"]


def test_a_local_port_reaches_a_server_in_the_job_until_the_job_ends(running, job):
    with socket.create_server(("127.0.0.1", 0)) as free:
        local = free.getsockname()[1]
    with started(running, job, sys.executable, "-", stdin=subprocess.PIPE) as server:
        server.stdin.write(ECHO_SERVER.encode())
        server.stdin.close()
        port = int(server.stdout.readline())
        assert "reaches it as it is" in running.run("pyssh_to_job", job, "-L", port, "true").stderr
        with started(running, "-L", f"{local}:localhost:{port}", job) as forwarder:
            assert b"reaches port" in forwarder.stderr.readline()
            for data in (b"abc", os.urandom(6_000_000)):
                with socket.create_connection(("127.0.0.1", local)) as caller, caller.makefile("rb") as reply:
                    caller.sendall(data)
                    caller.shutdown(socket.SHUT_WR)
                    assert reply.read() == data[::-1]
            server.terminate()
            running.run("pyrm", job)
            assert forwarder.wait() == 255


def test_a_job_that_cannot_be_entered_is_refused_with_the_reason(running, job):
    held = running.submit("executable = /bin/true\nhold = true\nqueue")
    running.run("pysuspend", job)
    running.wait_for_status(job, JobStatus.SUSPENDED)
    for words, status, complaint in [
        ([job], 255, "is suspended"),
        (["-auto-retry", f"{job}.1"], 255, "has no node 1"),
        ([held], 255, "is not running"),
        (["-auto-retry", held], 255, "is held"),
        (["999"], 255, "is not in the queue"),
        (["x"], 1, "is not a job's id"),
        (["-L", "70000", job], 1, "-L needs PORT"),
        (["-l", "ann", job], 1, "not a supported option"),
    ]:
        assert complaint in running.run("pyssh_to_job", *words, "true", status=status).stderr


def test_the_help_spells_the_flag_for_ports_in_the_case_that_is_accepted(running):
    assert "-local-port, -L " in running.run("pyssh_to_job", "--help").stdout


@pytest.mark.parametrize("setting", ["ENABLE_SSH_TO_JOB", "SCHEDD_ENABLE_SSH_TO_JOB"])
def test_an_administrator_can_turn_shells_off_and_pyrun_still_gets_its_input(running, job, setting):
    running.configure(f"{setting} = false")
    running.run("pyreconfig")
    try:
        refused = wait_until(lambda: running.run("pyssh_to_job", job, "true", status=None).stderr)
        assert f": {setting} " in refused
        assert setting in running.run("pysubmit", "-interactive", status=255).stderr
        assert len(running.queue()) == 1
        assert running.run("pyrun", "cat", stdin="in").stdout == "in"
    finally:
        running.configure("")
        running.run("pyreconfig")
        wait_until(lambda: not running.run("pyssh_to_job", job, "true", status=None).returncode)

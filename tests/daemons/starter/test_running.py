"""Jobs that run in their own folder, under a real starter."""

import errno
import fcntl
import os
import resource
import signal
import sys

import psutil
import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    RunOutcome,
    RunsEnded,
    RunUpdate,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.roles import Role
from support.peers import dial_as
from support.runs import SLOT, bundle_of_one
from support.waiting import wait_until


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines())


def test_a_job_gets_its_arguments_and_files_and_its_ending_is_reported(starter, pool):
    pool.write("in", "from stdin\n")
    pool.write("out", "an older and much longer output, which must go\n")
    ended = starter.run(
        'cat; echo "$2"; echo oops >&2; exit 3', Arguments="a 'b c'", In="in", Out="out", Err="err"
    )
    assert (ended.outcome, ended.exit_code, ended.exit_signal) == (RunOutcome.EXITED, 3, None)
    assert (pool.read("out"), pool.read("err")) == ("from stdin\nb c\n", "oops\n")

    ended = starter.run("echo 1; echo 2 >&2; echo 3; kill -USR1 $$", Out="both", Err="../work/both")
    assert (ended.outcome, ended.exit_code, ended.exit_signal) == (RunOutcome.EXITED, None, signal.SIGUSR1)
    assert pool.read("both") == "1\n2\n3\n"


def test_a_job_inherits_nothing_from_a_starter_in_a_strange_state(bench, pool):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        bench.start_starter()
    finally:
        signal.signal(signal.SIGHUP, before)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    run = bench.launch(Cmd="/bin/cat", Arguments="/proc/self/status /proc/self/limits", Out="state")
    pid = bench.started(run).pid
    bench.ended(run)
    state = " ".join(pool.read("state").split())
    assert f"NSsid: {pid} " in state
    assert "SigBlk: 0000000000000000 SigIgn: 0000000000000000" in state
    assert f"Max open files {min(32768, resource.getrlimit(resource.RLIMIT_NOFILE)[1])} " in state

    bench.run(Cmd="/bin/ls", Arguments="/proc/self/fd", Out="descriptors")
    assert pool.read("descriptors").split() == ["0", "1", "2", "3"]  # ls has the folder open.


def test_the_environment_is_the_jobs_own_plus_what_describes_its_slot(starter, pool):
    slot = {**SLOT, "MachineResources": "Cpus Memory Disk Seats", "AssignedSeats": "a,b"}
    starter.run(Cmd="/usr/bin/env", Environment="a.b='x y' MKL_NUM_THREADS=7", Out="env", slot=slot)
    seen = variables(pool.read("env"))
    assert (seen["a.b"], seen["MKL_NUM_THREADS"], seen["OMP_NUM_THREADS"]) == ("x y", "7", "2")
    assert (seen["_CONDOR_SLOT"], seen["_CONDOR_AssignedSeats"]) == ("slot1_1", "a,b")
    assert "/usr/bin" in seen["PATH"] and seen["HOME"] == os.path.expanduser("~")
    assert "PYBATCHD_HOME" not in seen and "PYBATCHD_TEST_FOLDER" not in seen

    job = ClassAd({"Cmd": "/usr/bin/env", "Iwd": str(pool.work), "Out": "local", "Environment": "PATH=/opt"})
    with dial_as(Role.SCHEDD, pool.home, Role.STARTER) as schedd:
        assert schedd.expect(BundlesHere).bundles == []
        schedd.send(bundle_of_one("local", "7.1", job))
        schedd.expect(RunsEnded)
    seen = variables(pool.read("local"))
    assert (seen["PYBATCHD_HOME"], seen["CONDOR_ID"], seen["PATH"]) == (str(pool.home.path), "7.1", "/opt")


def test_each_reason_not_to_start_has_its_code_and_a_remedy(starter, pool):
    def program(name, content, mode=0o755):
        (pool.work / name).write_bytes(content)
        (pool.work / name).chmod(mode)
        return {"Cmd": name}

    create, true = HoldCode.FAILED_TO_CREATE_PROCESS, {"Cmd": "/bin/true"}
    cases = [
        (program("bare", b"echo hi\n"), create, errno.ENOEXEC, "#!/bin/sh"),
        (program("dos", b"#!/bin/sh\r\necho hi\r\n"), create, errno.ENOENT, "CRLF"),
        (program("bom", b"\xef\xbb\xbf#!/bin/sh\n"), create, errno.ENOEXEC, "byte order mark"),
        (program("odd", b"#!/no/such/shell\n"), create, errno.ENOENT, "/no/such/shell"),
        (program("plain", b"#!/bin/sh\n", 0o644), create, errno.EACCES, "chmod +x"),
        ({"Cmd": "absent"}, create, errno.ENOENT, "work/absent"),
        ({**true, "Arguments": "a\0b"}, create, 0, "null byte"),
        ({**true, "Arguments": "'open"}, create, 0, "quote"),
        ({**true, "Iwd": "/no/such"}, HoldCode.IWD_ERROR, errno.ENOENT, "initialdir"),
        ({**true, "Iwd": "/no/such", "Out": "out"}, HoldCode.IWD_ERROR, errno.ENOENT, "/no/such"),
        ({**true, "Out": "/bin/true/out"}, HoldCode.UNABLE_TO_OPEN_OUTPUT, errno.ENOTDIR, "true/out"),
        ({**true, "Err": "."}, HoldCode.UNABLE_TO_OPEN_OUTPUT, errno.EISDIR, "`error`"),
        ({**true, "In": "absent"}, HoldCode.UNABLE_TO_OPEN_INPUT, errno.ENOENT, "`input`"),
    ]
    for job, code, subcode, hint in cases:
        ended = starter.run(**job)
        assert (ended.outcome, ended.hold_code, ended.hold_subcode) == (RunOutcome.FAILED, code, subcode), job
        assert hint in ended.reason


def test_jobs_stuck_on_pipes_delay_no_other_and_can_be_stopped(starter, pool):
    for name in ("unread", "unwritten", "late"):
        os.mkfifo(pool.work / name)
    stuck = [starter.launch(Cmd="/bin/true", Out="unread") for _ in range(45)]
    stuck.append(starter.launch(Cmd="/bin/true", In="unwritten"))
    patient = starter.launch(Cmd="/bin/cat", In="late", Out="copy")

    assert starter.run("exit 5").exit_code == 5
    assert {starter.stop(run, StopCause.REMOVE).outcome for run in stuck} == {RunOutcome.STOPPED}

    (pool.work / "late").write_text("at last\n", encoding="utf-8")
    assert starter.ended(patient).exit_code == 0
    assert pool.read("copy") == "at last\n"


def test_a_program_on_a_file_system_that_hangs_delays_no_other_and_can_be_stopped(starter, pool):
    program = pool.write("slow.sh", "#!/bin/sh\nexec sleep 600\n")
    # While we hold a lease on the file, whoever opens it waits in the kernel.
    with program.open("rb") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError:
            pytest.skip("this file system has no leases")
        if sys.version_info < (3, 11, 5):
            pytest.skip("this Python keeps its interpreter lock during vfork")
        run = starter.launch(Cmd=str(program))
        wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the exec to begin")
        assert starter.run("exit 5").exit_code == 5
        assert starter.stop(run).outcome is RunOutcome.STOPPED
    wait_until(lambda: not psutil.Process(starter.starter.pid).children(), "the late process to be killed")


def test_a_stop_sends_the_jobs_own_signal_and_then_kills(starter, pool):
    polite = "trap 'echo USR1 > got; exit 0' USR1; echo > ready; sleep 600 & wait"
    run = starter.launch(polite, KillSig="SIGTERM", RemoveKillSig="SIGUSR1")
    starter.wait_for_text("ready")
    ended = starter.stop(run, StopCause.REMOVE)
    assert (ended.outcome, ended.reason, pool.read("got")) == (
        RunOutcome.STOPPED,
        "as the test asked",
        "USR1\n",
    )

    run = starter.launch("trap 'echo > warned' TERM; echo > armed; while :; do sleep 600 & wait; done")
    starter.wait_for_text("armed")
    starter.startd.send(StopRun(run, StopCause.VACATE, 600.0, "first"))
    starter.wait_for_text("warned")
    ended = starter.stop(run, grace_s=0.05)
    assert (ended.outcome, ended.exit_signal, ended.reason) == (RunOutcome.STOPPED, signal.SIGKILL, "first")


def test_a_result_waits_for_the_next_startd_until_it_is_forgotten(starter, pool):
    run = starter.launch("until [ -e go ]; do sleep 0.02; done; exit 4")
    started = starter.started(run)
    starter.startd.socket.close()
    pool.write("go", "")

    here = starter.connect()
    assert (here.bundles, [start.slot["Name"] for start in here.starts]) == ([run], [SLOT["Name"]])
    assert (starter.ended(run).started_at, starter.ended(run).exit_code) == (started.at, 4)

    starter.startd.send(ForgetBundles([run]))
    later = starter.run("true").run
    assert starter.connect().bundles == [later]


def test_a_job_whose_lease_is_not_renewed_is_killed(starter):
    run = starter.launch("exec sleep 600", lease_s=0.3)
    assert starter.ended(run).outcome is RunOutcome.LOST
    assert [each.pid for each in starter.pool.processes()] == [starter.starter.pid]


def test_a_job_that_checkpoints_restarts_in_place_and_keeps_its_output(starter, pool):
    script = "echo turn; [ $(wc -l < out) = 3 ] || exit 85"
    run = starter.launch(script, Out="out", SuccessCheckpointExitCode=85)
    starter.heard(RunUpdate, run, lambda update: update.checkpoints == 2)
    assert starter.ended(run).exit_code == 0
    assert pool.read("out") == "turn\n" * 3

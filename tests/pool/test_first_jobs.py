"""A user's first hour: submit files in, results out."""

import os
import signal

import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.events import events_by_job, wait_for_event
from support.jobs import is_gone, submit_gated, wait_for_runs
from support.waiting import wait_until


@pytest.mark.parametrize("universe", ["vanilla", "local", "scheduler"])
def test_a_job_gets_its_arguments_input_and_environment_and_its_output_comes_back(pool, universe):
    pool.start()
    pool.write("job.sh", '#!/bin/sh\necho "$1|$2|$WHO|$(cat)|$(basename "$PWD")"\necho oops >&2\nexit 3\n')
    pool.write("run/in.txt", "from stdin")
    pool.write(
        "job.sub",
        f"""
        universe = {universe}
        executable = job.sh
        initialdir = run
        arguments = "'two words' $(Process)"
        environment = "WHO=me"
        input = in.txt
        output = out.$(Process)
        error = err.$(Process)
        log = job.log
        queue 2
        """,
    )

    assert "2 job(s) submitted to cluster 1." in pool.run("pysubmit", "job.sub").stdout
    pool.run("pywait", "run/job.log")

    assert pool.read("run/out.1") == "two words|1|me|from stdin|run\n"
    assert pool.read("run/err.0") == "oops\n"
    assert events_by_job(pool.read("run/job.log")) == {"1.0": [0, 1, 5], "1.1": [0, 1, 5]}
    shown = pool.run("pyhistory", "1.0", "-af", "JobStatus", "ExitCode", "NumJobStarts", "ExitBySignal")
    assert shown.stdout == "4 3 1 false\n"


def test_htcondor_reads_the_log_of_every_way_that_a_job_can_go(pool):
    htcondor2 = pytest.importorskip("htcondor2", reason="HTCondor's bindings are not installed")
    pool.start()
    submit_gated(pool, "arguments = 7")
    wait_for_runs(pool)
    pool.run("pyhold", "1.0", "-reason", "lunch")
    pool.run("pyrelease", "1.0")
    wait_for_runs(pool, 2)
    pool.write("go", "")
    wait_for_event(pool, "job.log", "1.0", 5)

    events = [each for each in htcondor2.JobEventLog(str(pool.work / "job.log")).events(0) if each.type != 6]

    assert [int(each.type) for each in events] == [0, 1, 4, 12, 13, 1, 5]
    assert (events[3]["HoldReasonCode"], events[-1]["ReturnValue"]) == (1, 7)
    assert events[3]["HoldReason"].startswith("lunch")


def test_a_signal_cpu_time_and_peak_memory_are_recorded(pool):
    pool.start()
    pool.write(
        "hungry.py",
        """
        #!/usr/bin/env python3
        import os, time
        held = b"x" * (150 << 20)
        while time.process_time() < 1.2:
            pass
        os.kill(os.getpid(), 10)
        """,
    )
    pool.submit("executable = hungry.py\ngetenv = PATH\nrequest_memory = 1G\nqueue")

    job = pool.wait_for_history("1.0")

    assert (job["ExitBySignal"], job["ExitSignal"], "ExitCode" in job) == (True, signal.SIGUSR1, False)
    assert job["RemoteUserCpu"] + job["RemoteSysCpu"] >= 1
    assert 150 <= job["MemoryUsage"] < 250


def test_higher_priority_runs_first_and_pyprio_changes_it(pool):
    pool.start("NUM_CPUS = 1")
    pool.write("note.sh", "#!/bin/sh\necho $1 >> order\n")
    submit_gated(pool)
    wait_for_runs(pool)
    pool.submit(
        "executable = note.sh\narguments = $(name)\npriority = $(p)\n"
        "queue name, p from (\na 0\nb 5\nc 0\nd -1\n)"
    )
    pool.run("pyprio", "-p", "9", "2.3")

    pool.write("go", "")
    pool.wait_for_empty_queue()

    assert pool.read("order").split() == ["d", "b", "a", "c"]


def test_removal_ends_the_whole_tree_even_a_child_that_left_and_ignores_the_signal(pool):
    pool.start("JOB_STOP_GRACE_TIME = 0.2")
    pool.write(
        "tree.sh",
        "#!/bin/sh\ntrap '' TERM\n(setsid sh -c 'echo $$ >> runs; exec sleep 600' &)\n"
        "echo $$ >> runs\nsleep 600\n",
    )
    pool.submit("executable = tree.sh\nlog = job.log\nqueue")
    pids = wait_for_runs(pool, 2)

    pool.run("pyrm", "1")

    assert wait_for_event(pool, "job.log", "1.0", 9) == [0, 1, 4, 9]
    assert all(map(is_gone, pids))
    assert pool.wait_for_history("1.0")["JobStatus"] == JobStatus.REMOVED


def test_a_job_that_cannot_start_is_held_and_runs_once_mended(pool):
    pool.start()
    script = pool.write("job.sh", "#!/bin/sh\n")
    pool.submit("executable = job.sh\nhold = true\nqueue")
    script.rename(pool.work / "elsewhere.sh")
    pool.run("pyrelease", "1")

    job = wait_until(lambda: (ad := pool.job("1.0")).get("HoldReasonCode") == 6 and ad)
    assert job["HoldReasonCode"] == HoldCode.FAILED_TO_CREATE_PROCESS
    assert "job.sh" in job["HoldReason"]

    pool.run("pyqedit", "1.0", "Cmd", f'"{pool.work}/elsewhere.sh"')
    pool.run("pyrelease", "1")
    assert pool.wait_for_history("1.0")["ExitCode"] == 0


def test_requirements_hold_both_ways_and_the_slot_fills_in_its_values(pool):
    pool.start('Colour = "red"\nSTARTD_ATTRS = Colour\nSTART = TARGET.Project =!= "banned"')
    pool.submit(
        """
        executable = /bin/echo
        arguments = $$(Colour)
        output = out.$(Process)
        +Project = "$(project)"
        requirements = Colour == "$(wanted)"
        queue project, wanted from (
            banned red
            fine blue
            fine red
        )
        """
    )

    pool.wait_for_history("1.2")

    assert pool.read("out.2") == "red\n"
    assert [(job["JobStatus"], job["NumJobStarts"]) for job in pool.queue()] == [(1, 0), (1, 0)]
    pool.run("pyqedit", "1.0", "Project", '"fine"')
    assert pool.wait_for_history("1.0")["ExitCode"] == 0


def test_shell_and_noop_jobs_work(pool):
    pool.start()
    pool.submit("shell = echo a b | wc -w > count\nshould_transfer_files = NO\nqueue")
    pool.submit("executable = /bin/touch\narguments = ran\nnoop_job = true\nnoop_job_exit_code = 4\nqueue")
    pool.wait_for_empty_queue()

    assert pool.read("count").strip() == "2"
    assert pool.job("2.0")["ExitCode"] == 4
    assert not (pool.work / "ran").exists()


def test_names_that_are_not_utf8_survive_the_wire_and_the_store(pool):
    pool.start()
    name = os.fsdecode(b"caf\xe9")
    (pool.work / "job.sub").write_bytes(
        b"executable = /bin/echo\narguments = caf\xe9\noutput = caf\xe9\nlog = caf\xe9.log\nqueue\n"
    )
    pool.run("pysubmit", "job.sub")
    pool.run("pywait", f"{name}.log")
    pool.kill("schedd")

    assert (pool.work / name).read_bytes() == b"caf\xe9\n"
    assert pool.run("pyhistory", "-af", "Out").stdout == f"{name}\n"


def test_a_submit_with_a_mistake_in_its_last_job_queues_nothing(pool):
    pool.start()
    pool.write("a.in", "")
    pool.write("job.sub", "executable = /bin/cat\ninput = $(name).in\nqueue name in a b\n")

    result = pool.run("pysubmit", "job.sub", status=1)

    assert "job.sub:2" in result.stderr and "b.in" in result.stderr
    assert pool.queue() == pool.history() == []

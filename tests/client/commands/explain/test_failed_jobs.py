"""What happened to a held or failed job, as a user finds out from real daemons."""

import shlex
import sys

from pybatchd.common.job.codes import JobStatus
from support.reasons import explain


def test_a_script_that_fails_early_shows_its_exit_code_and_stderr_before_its_missing_output(pool):
    pool.start()
    script = pool.write("run.sh", "#!/bin/sh\nprintf 'no input\\n' >&2\nexit 3\n")
    pool.submit(
        "executable = run.sh\nerror = err\nshould_transfer_files = YES\ntransfer_output_files = result\nqueue"
    )
    where = pool.wait_for_status("1.0", JobStatus.HELD)["LastRemoteHost"]

    assert "[held: The job exited with code 3]" in pool.run("pyq").stdout
    story = pool.run("pyq", "-why", "1").stdout
    assert story.index("exited with code 3") < story.index("result")
    assert f"It ran on {where}." in story
    assert "  | no input\n" in story
    assert story.endswith("To fix it:\n  pyrelease 1.0\n")

    script.write_text("#!/bin/sh\ntouch result\n", encoding="utf-8")
    pool.run("pyrelease", "1.0")
    pool.wait_for_history("1.0")
    assert explain(pool.home, ["1.0"])["1.0"].cause == "completed"


def test_history_tells_of_jobs_that_failed_or_were_removed(pool):
    pool.start()
    pool.submit("shell = no-such-program\nerror = err\nqueue")
    pool.submit("executable = /bin/true\nhold = true\nqueue")
    pool.run("pyrm", "2")
    pool.write("false.sub", "executable = /bin/false\nqueue")
    pool.write("my flow.dag", "JOB A false.sub\n")
    pool.run("pysubmit_dag", "my flow.dag")
    pool.wait_for_empty_queue()

    failed, removed, dag = explain(pool.home, ["1.0", "2.0", "3.0", "99.0"]).values()

    assert (failed.cause, failed.brief, failed.fixes) == (
        "failed",
        "exited with code 127",
        ["pyrerun 1.0"],
    )
    assert any(line.startswith("  | ") and "no-such-program" in line for line in failed.details)
    assert removed.details[1] == "It had been held: submitted on hold at user's request"
    assert dag.fixes == ["pysubmit_dag 'my flow.dag'"]
    assert pool.run("pyq", "-why", "1").stdout.startswith("Job 1.0: failed\n")
    assert pool.run("pyq", "-why").stdout == "No job is waiting or held.\n"


def test_the_commands_for_a_job_that_outgrew_its_memory_let_it_finish(pool):
    pool.start("POLLING_INTERVAL = 0.2")
    pool.write("grow.py", "import time\ndata = b'x' * (170 << 20)\ntime.sleep(1)\n")
    pool.submit(f"shell = {shlex.quote(sys.executable)} {pool.work}/grow.py\nrequest_memory = 128\nqueue")
    pool.wait_for_status("1.0", JobStatus.HELD)

    edit, release = explain(pool.home, ["1.0"])["1.0"].fixes

    assert edit.startswith("pyqedit 1.0 RequestMemory ")
    pool.run(*shlex.split(edit))
    pool.run(*shlex.split(release))
    assert pool.wait_for_history("1.0")["ExitCode"] == 0

"""Jobs in a real pool survive restarts of the shadow and resume from checkpoints."""

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.waiting import wait_until


def test_sandbox_jobs_outlive_the_shadow_and_the_schedd_and_log_each_event_once(pool):
    pool.write("data/words", "b\na\n")
    pool.write(
        "sort.sh",
        f"""
        #!/bin/sh
        echo started; until [ -e {pool.work}/go ]; do sleep 0.02; done; sort words > sorted; echo done
        """,
    )
    pool.start().submit("""
        executable = sort.sh
        should_transfer_files = YES
        transfer_input_files = data/
        transfer_output_remaps = "sorted = results/$(Process)"
        output = out.$(Process)
        stream_output = true
        log = log
        queue 3
    """)
    wait_until(lambda: all(pool.read(f"out.{proc}") == "started\n" for proc in range(3)), "three starts")
    pool.kill("shadow")
    pool.write("go", "")
    pool.kill("schedd")

    pool.run("pywait", "log")
    for proc in range(3):
        assert (pool.read(f"results/{proc}"), pool.read(f"out.{proc}")) == ("a\nb\n", "started\ndone\n")
    events = ("Job submitted", "Job executing", "Job terminated.")
    assert [pool.read("log").count(event) for event in events] == [3, 3, 3]


def test_a_held_job_resumes_from_its_checkpoint_once_it_is_fixed_and_released(pool):
    pool.write(
        "steps.sh",
        f"""
        #!/bin/sh
        [ -e state ] || {{ echo first half > state; echo >> {pool.work}/halves; exit 85; }}
        [ -e {pool.work}/mended ] && cp state result
        """,
    )
    cluster = pool.start().submit("""
        executable = steps.sh
        should_transfer_files = YES
        checkpoint_exit_code = 85
        transfer_output_files = result
        queue
    """)
    held = pool.wait_for_status(cluster, JobStatus.HELD)
    assert held["HoldReasonCode"] == HoldCode.TRANSFER_OUTPUT_ERROR and "result" in held["HoldReason"]

    pool.write("mended", "")
    pool.run("pyrelease", cluster)
    assert pool.wait_for_history(cluster)["ExitCode"] == 0
    assert (pool.read("result"), pool.read("halves")) == ("first half\n", "\n")
    wait_until(lambda: not list(pool.home.spool_folder.iterdir()), "the checkpoint to be deleted")

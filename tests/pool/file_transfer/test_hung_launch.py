"""Jobs of a bundle whose launch goes wrong."""

import os

from support.waiting import wait_until


def test_a_launch_that_hangs_does_not_hold_up_the_outputs_of_earlier_jobs(pool):
    pool.start("NUM_CPUS = 1")
    for number in range(39):
        pool.write(f"in.{number}", "")
    os.mkfifo(pool.work / "in.39")
    files = f"transfer_input = false\ninput = {pool.work}/in.$(Process)\noutput = out.$(Process)"

    cluster = pool.submit(f"executable = /bin/echo\nshould_transfer_files = YES\n{files}\nqueue 40")

    wait_until(lambda: len(pool.history(cluster)) == 39, "the jobs before the one that hangs")
    assert [pool.read(f"out.{number}") for number in range(39)] == ["\n"] * 39


def test_a_limit_too_large_for_the_kernel_means_no_limit(pool):
    pool.start()
    cluster = pool.submit("executable = /bin/true\n+CoreSize = 1e30\nqueue")
    assert pool.wait_for_history(cluster)["ExitCode"] == 0

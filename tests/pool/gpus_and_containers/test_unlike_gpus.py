"""A job that needs the one good card gets it, though a lesser card is free."""

from pybatchd.common.job.codes import JobStatus

TWO_CARDS = """
    NUM_CPUS = 3
    MACHINE_RESOURCE_GPUs = GPU-old, GPU-new
    GPU_PROPERTIES = [Capability = 6.1]
    GPU_PROPERTIES_GPU_new = [Capability = 9.0]
"""


def on_the_new_card(seconds, lines):
    return f"""
        executable = /bin/sleep
        arguments = {seconds}
        request_gpus = 1
        gpus_minimum_capability = 8
        {lines}
    """


def test_a_job_of_higher_rank_evicts_only_the_job_on_the_card_that_it_needs(pool):
    pool.start(TWO_CARDS + "RANK = TARGET.Urgent =?= true")
    pool.submit("executable = /bin/sleep\narguments = 600\nqueue")
    pool.wait_for_status("1.0", JobStatus.RUNNING)
    pool.submit(on_the_new_card(600, "queue"))
    pool.wait_for_status("2.0", JobStatus.RUNNING)

    pool.submit(on_the_new_card(0, "+Urgent = true\nqueue"))

    assert pool.wait_for_history("3.0")["ExitCode"] == 0
    assert [pool.job(job).integer("NumVacates") for job in ("1.0", "2.0")] == [0, 1]


def test_a_stream_of_jobs_does_not_keep_the_card_from_another_user(pool):
    pool.start(TWO_CARDS)
    pool.submit(on_the_new_card(0.4, "accounting_group_user = ann\naccounting_group = a\nqueue 900"))
    pool.wait_for_history("1.0")

    pool.submit(on_the_new_card(0, "accounting_group_user = bob\naccounting_group = b\nqueue"))

    assert pool.wait_for_history("2.0")["ExitCode"] == 0

"""Jobs that cannot start on some hosts."""

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.hosts import Lab
from support.waiting import wait_until

# Each host has a folder of its own for programs.
DESCRIPTION = """
    executable = $$(Programs)/{}
    transfer_executable = false
    rank = Machine == "bad"
    queue {}
    """


def test_jobs_try_other_hosts_for_a_missing_program_and_a_hold_names_the_hosts(tmp_path):
    with Lab(tmp_path) as lab:
        central = lab.start().central
        for name in ("bad", "good"):
            config = f'STARTD_ATTRS = Programs\nPrograms = "{central.work / name}"\nNUM_CPUS = 2'
            lab.join(name, config=config)
        wait_until(lambda: len(set(central.run("pystatus", "-af", "Machine").stdout.split())) == 2)
        central.write("good/render", "#!/bin/sh\n")

        nowhere = central.submit(DESCRIPTION.format("blend", 1))
        held = central.wait_for_status(nowhere, JobStatus.HELD)
        assert held["HoldReasonCode"] == HoldCode.FAILED_TO_CREATE_PROCESS
        assert "No such file" in held["HoldReason"]
        assert held["HoldReason"].endswith("It could not start on bad, good.")
        central.write("bad/blend", "#!/bin/sh\n")
        central.run("pyrelease", nowhere)
        assert central.wait_for_history(nowhere)["ExitCode"] == 0

        cluster = central.submit(DESCRIPTION.format("render", 30))
        central.wait_for_empty_queue()
        ended = central.history(str(cluster))
        assert [(ad["ExitCode"], ad["NumJobStarts"], "NumHolds" in ad) for ad in ended] == [
            (0, 1, False)
        ] * 30

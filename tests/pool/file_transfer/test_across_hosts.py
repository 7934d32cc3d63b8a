"""Files between pool folders that are hosts of one pool, over TLS on loopback."""

import os
import random

from pybatchd.common.job.codes import JobStatus
from support.hosts import Lab
from support.waiting import wait_until


def test_a_remote_users_job_runs_on_a_third_host_is_tailed_and_comes_back(tmp_path):
    content = random.Random(1).randbytes(5 * 2**20)
    with Lab(tmp_path) as lab:
        lab.start().join("worker")
        ann = lab.join("laptop", "--user", "ann")
        (ann.work / "data").write_bytes(content)
        ann.write(
            "job.sh",
            f"#!/bin/sh\necho begun; until [ -e {tmp_path}/go ]; do sleep 0.02; done; cp data copy\n",
        )
        job = ann.submit("executable = job.sh\ntransfer_input_files = data\noutput = out\nlog = log\nqueue")
        wait_until(lambda: ann.run("pytail", "-auto-retry", job).stdout == "begun\n", "the first line")

        bob = lab.join("tablet", "--user", "bob")
        assert "permission denied" in bob.run("pytail", "-auto-retry", job, status=1).stderr
        (tmp_path / "go").touch()
        assert lab.central.wait_for_status(job, JobStatus.COMPLETED)["LastRemoteHost"].endswith("@worker")
        assert "permission denied" in bob.run("pytransfer_data", job, status=1).stderr
        assert os.listdir(bob.work) == [] and not (ann.work / "copy").exists()

        ann.run("pytransfer_data", "-all")
        assert ((ann.work / "copy").read_bytes(), ann.read("out")) == (content, "begun\n")
        assert "Job terminated." in ann.read("log")
        wait_until(lambda: not os.listdir(lab.central.home.spool_folder), "the spool to go")

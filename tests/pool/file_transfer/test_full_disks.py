"""Transfers meet a full disk on either host. Small file systems in memory stand in for the disks."""

import contextlib
import errno
import os
import subprocess

import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.hosts import WITHOUT_STARTD, Lab, lines
from support.waiting import wait_until

pytestmark = pytest.mark.slow
BIG = "head -c 20000000 /dev/zero"


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs", folder]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def enlarge(folder):
    subprocess.run(["mount", "-o", "remount,size=64m", folder], check=True)


@pytest.mark.parametrize(
    ("text", "code"),
    [("shell = true\ntransfer_input_files = big", 13), (f"shell = {BIG} > made", 12)],
    ids=["its inputs", "what it writes"],
)
def test_a_job_that_never_fits_its_sandbox_is_tried_again_then_held_with_the_reason(pool, text, code):
    (pool.work / "big").write_bytes(bytes(20_000_000))
    with small_disk(pool.home.execute_folder):
        pool.start("MAX_FULL_DISK_TRIES = 2\nFULL_DISK_RETRY_DELAY = 0\nRESERVED_DISK = 0")
        job = pool.submit(f"{text}\nshould_transfer_files = YES\nrequest_disk = 1M\nlog = log\nqueue")
        held = pool.wait_for_status(job, JobStatus.HELD)
        assert (held["HoldReasonCode"], held["HoldReasonSubCode"]) == (code, errno.ENOSPC)
        assert "is full" in held["HoldReason"] and held["NumFullDisks"] == 2
        assert os.listdir(pool.home.execute_folder) == []

        enlarge(pool.home.execute_folder)
        pool.run("pyrelease", job)
        assert pool.wait_for_history(job)["ExitCode"] == 0


def test_a_job_keeps_off_a_full_host_until_its_time_is_up(pool):
    (pool.work / "big").write_bytes(bytes(20_000_000))
    with small_disk(pool.home.execute_folder):
        pool.start("FULL_DISK_RETRY_DELAY = 3600\nRESERVED_DISK = 0")
        text = "shell = true\nshould_transfer_files = YES\nrequest_disk = 1M\nlog = log"
        job = pool.submit(f"{text}\ntransfer_input_files = big\nqueue")
        wait_until(lambda: "is full" in pool.read("log"), "the reason in the log")
        # A later job passes it, so the host is on offer.
        pool.wait_for_history(pool.submit(f"{text}\nqueue"))
        assert (pool.job(job)["JobStatus"], pool.job(job)["NumFullDisks"]) == (JobStatus.IDLE, 1)

        enlarge(pool.home.execute_folder)
        pool.run("pyqedit", job, "FullDiskRetryTime", "0")
        assert pool.wait_for_history(job)["ExitCode"] == 0


def test_a_job_moves_from_the_full_host_that_it_prefers_to_another(tmp_path):
    with Lab(tmp_path) as lab:
        central = lab.start(f"{WITHOUT_STARTD}\nFULL_DISK_RETRY_DELAY = 3600").central
        lab.join("roomy")
        cramped = lab.host("cramped", "RESERVED_DISK = 0")
        with small_disk(cramped.home.execute_folder):
            cramped.run("pymaster", "join", lab.invite())
            wait_until(lambda: len(lines(central, "pystatus", "-af", "Machine")) == 2, "both hosts")
            job = central.submit(f"""
                shell = {BIG} > made
                should_transfer_files = YES
                request_disk = 1M
                rank = Machine == "cramped"
                queue
            """)
            ended = central.wait_for_history(job)
        assert (ended["ExitCode"], ended["FullDiskHosts"]) == (0, "cramped")
        assert "@cramped is full" in ended["VacateReason"]


def test_a_full_disk_at_the_submit_side_holds_the_job_and_keeps_all_earlier_outputs(pool):
    with small_disk(pool.work / "small"):
        for name in ("a", "made", "z"):
            pool.write(f"small/{name}", "earlier")
        text = "initialdir = small\nshould_transfer_files = YES"
        job = pool.start().submit(f"shell = echo > a; {BIG} > made; echo > z\n{text}\nqueue")
        held = pool.wait_for_status(job, JobStatus.HELD)
        assert held["HoldReasonCode"] == HoldCode.TRANSFER_OUTPUT_ERROR
        assert "small/made: No space left" in held["HoldReason"]
        assert [pool.read(f"small/{name}") for name in os.listdir(pool.work / "small")] == ["earlier"] * 3


def test_a_full_spool_refuses_the_submit_and_keeps_nothing(pool):
    (pool.work / "big").write_bytes(bytes(20_000_000))
    pool.write("job.sub", "shell = true\ntransfer_input_files = big\nqueue")
    with small_disk(pool.home.spool_folder):
        assert "No space left" in pool.start().run("pysubmit", "-spool", "job.sub", status=1).stderr
        assert pool.queue() == []
        wait_until(lambda: not os.listdir(pool.home.spool_folder), "an empty spool")

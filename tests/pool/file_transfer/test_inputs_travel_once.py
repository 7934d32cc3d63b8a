"""The input cache between hosts, in a system pool, and on a disk that fills."""

import os
import subprocess

import pytest

from support.shots import render, render_farm, write_assets
from support.waiting import wait_until

pytestmark = pytest.mark.slow
CHECKSUM = "cat scene textures/* | cksum"


def test_a_shots_assets_cross_the_network_once_for_each_host_and_again_only_if_they_change(tmp_path):
    def expected():
        return {subprocess.check_output(CHECKSUM, shell=True, cwd=central.work, text=True)}

    with render_farm(tmp_path) as central:
        write_assets(central, 10)
        outputs, sent = render(central, 24, f"sleep 0.3; {CHECKSUM}; echo spoiled >> scene; rm scene")
        assert outputs == expected() and 10e6 < sent < 24e6
        (central.work / "textures/3").write_bytes(os.urandom(10**6))
        outputs, sent = render(central, 16, CHECKSUM, "transfer_common_input")
        assert outputs == expected() and 1e6 < sent < 4e6


def test_the_cache_counts_as_free_disk_and_makes_way_for_a_job_that_fills_it(pool):
    folder = pool.home.execute_folder
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "tmpfs", folder], check=False
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        pool.start("POLLING_INTERVAL = 1\nUPDATE_INTERVAL = 1\nREST_BELOW_FREE_DISK = 0\nRESERVED_DISK = 0")
        (pool.work / "asset").write_bytes(os.urandom(12 * 2**20))
        transfer = "should_transfer_files = YES\n"
        pool.wait_for_history(pool.submit(f"{transfer}shell = true\ntransfer_input_files = asset\nqueue"))
        assert len(list(folder.glob("input-cache/*"))) == 1
        # The job asks for more than is left beside the cache.
        large = pool.submit(
            f"{transfer}shell = head -c 58M /dev/zero > big && rm big\nrequest_disk = 60M\nqueue"
        )
        assert pool.wait_for_history(large)["ExitCode"] == 0
        pool.wait_for_history(pool.submit(f"{transfer}shell = true\ntransfer_input_files = asset\nqueue"))
        assert len(list(folder.glob("input-cache/*"))) == 1
        (folder / "somebody else's").write_bytes(bytes(45 * 2**20))
        wait_until(lambda: not (folder / "input-cache").exists())
    finally:
        pool.stop_if_running()
        subprocess.run(["umount", "--lazy", folder], check=True)

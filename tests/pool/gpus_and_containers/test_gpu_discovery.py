"""Finding GPUs through a fake of NVIDIA's library, and running jobs on them."""

import shutil
import subprocess
from pathlib import Path

import pytest

from pybatchd.common.config.gpus import GpuDiscovery
from support.waiting import wait_until

OLD, NEW = (f"GPU-{letter * 8}-1111-2222-3333-444444444444" for letter in "ac")


@pytest.fixture
def host(pool, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("the fake library needs a C compiler")
    source = Path(__file__).with_name("fake_nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    pool.environment["LD_LIBRARY_PATH"] = str(tmp_path)
    pool.environment.pop("CUDA_VISIBLE_DEVICES", None)
    return pool


def devices_of(pool, lines=""):
    cluster = pool.submit(f"shell = echo $CUDA_VISIBLE_DEVICES\noutput = $(Cluster).out\n{lines}\nqueue")
    pool.wait_for_history(cluster)
    return pool.read(f"{cluster}.out").strip()


def test_each_job_sees_only_the_cards_that_it_asked_for(host):
    host.start()
    assert devices_of(host, "request_gpus = 1\ngpus_minimum_memory = 40G\ngpus_minimum_runtime = 12.4") == NEW
    assert devices_of(host, 'request_gpus = 1\nrequire_gpus = DeviceName == "Old"') == OLD
    assert devices_of(host, "request_gpus = 2") == f"{OLD},{NEW}"
    assert devices_of(host, "environment = CUDA_VISIBLE_DEVICES=0") == "-1"
    assert any("GPU 1" in line.get("reason", "") for line in host.log("startd"))


def test_each_node_of_a_parallel_job_gets_a_card_of_its_own_that_suits_it(host):
    nodes = "universe = parallel\nshell = echo $CUDA_VISIBLE_DEVICES $LOCAL_RANK\noutput = out.$(Node)\n"
    first = "request_gpus = 1\nmachine_count = 1\nqueue"
    cluster = host.start().submit(f'{nodes}{first}\nrequire_gpus = DeviceName == "Old"\nqueue')
    host.wait_for_history(cluster)
    assert [host.read(f"out.{node}") for node in (0, 1)] == [f"{NEW} 0\n", f"{OLD} 0\n"]


def test_a_slot_type_can_share_out_cards_that_nothing_declares(host):
    host.start("use FEATURE : GPUs\nSLOT_TYPE_1 = cpus=1, gpus=2\nNUM_SLOTS_TYPE_1 = 1")
    assert devices_of(host, "request_gpus = 1\ngpus_minimum_capability = 7.5") == NEW
    assert devices_of(host) == "-1"


def test_a_driver_that_hangs_delays_only_the_jobs_that_need_it(host, tmp_path):
    host.environment["FAKE_NVML_WAITS_FOR"] = str(tmp_path / "answer")
    assert devices_of(host.start()) == "-1"
    (tmp_path / "answer").touch()
    assert devices_of(host, "request_gpus = 1\ngpus_maximum_capability = 7") == OLD


def test_a_driver_that_crashes_is_logged_and_other_jobs_run(host):
    host.environment["FAKE_NVML_CRASHES"] = "yes"
    host.start()
    wait_until(
        lambda: any(line["event"] == "gpu_discovery_failed" for line in host.log("startd")), "a warning"
    )
    assert host.wait_for_history(host.submit("executable = /bin/true\nqueue"))["ExitCode"] == 0


@pytest.mark.parametrize(
    ("visible", "offered"),
    [(None, "ac"), ("1", "c"), (f"{NEW}, 0", "ca"), ("0,7,1", "a"), ("", ""), ("-1", "")],
)
def test_a_pool_offers_only_the_cards_that_it_was_given_itself(visible, offered):
    cards = [{"DeviceUuid": uuid[4:], "DeviceIndex": index} for index, uuid in enumerate([OLD, NEW])]
    assert GpuDiscovery(cards, visible=visible).offered() == [f"GPU-{letter * 8}" for letter in offered]

"""The command lines that pass GPUs and programs into a container."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.images import image_kind
from pybatchd.common.job.match_macros import SCRATCH_DIR_MARKER
from pybatchd.common.platform.job_process import CpuShare
from pybatchd.daemons.runtime.container_runtimes import Runtime
from pybatchd.daemons.starter.plan.environment import HostEnvironment
from pybatchd.daemons.starter.plan.launch_plan import make_plan
from pybatchd.daemons.starter.run_spec import make_spec
from pybatchd.daemons.starter.runtimes.container_command import ContainerCommand, on_docker_hub
from support.runs import bundle_of_one

SLOT = {
    "MachineResources": "Cpus Memory Disk GPUs",
    "GPUs": 2,
    "AvailableGPUs": Expr('{[Id = "CUDA1"], [Id = "GPU-beef"; DeviceUuid = "beef-1"]}'),
}


def wrapped(runtime, options=(), **attributes):
    job = ClassAd({"Cmd": "/tools/run", "Iwd": "/a,b", "ContainerImage": "docker://tool", **attributes})
    bundle = bundle_of_one("run", "1.0", job, slot=ClassAd(SLOT))
    start = make_spec(bundle, bundle.runs[0], {})
    around = HostEnvironment("/pool", "/home/ann")
    plan = make_plan(start, "/scratch", around)
    run = ContainerCommand(
        start,
        image_kind(job),
        Runtime(runtime, [runtime], list(options)),
        plan,
        around,
        "name",
        "1:1",
        None,
        "tool",
        CpuShare(2),
        "/work",
        shared_memory_mb=900,
    )
    return run.wrapped({"HOME": "/home/ann"})


def test_each_runtime_is_given_the_jobs_gpus_and_none_otherwise():
    apptainer = wrapped("apptainer", RequestGPUs=2)
    assert "--nv" in apptainer.arguments and "--nv" not in wrapped("apptainer").arguments
    assert apptainer.environment["APPTAINERENV_CUDA_VISIBLE_DEVICES"] == "1,GPU-beef-1"

    devices = [word for word in wrapped("podman", RequestGPUs=2).arguments if "--device" in word]
    assert devices == ["--device=nvidia.com/gpu=1", "--device=nvidia.com/gpu=GPU-beef-1"]
    assert wrapped("podman").environment["NVIDIA_VISIBLE_DEVICES"] == "void"


@pytest.mark.parametrize("runtime", ["apptainer", "podman", "docker"])
def test_the_users_own_program_is_mounted_but_one_in_the_image_is_not(runtime):
    program = "--mount=type=bind,source=/tools/run,destination=/tools/run,ro"
    assert program in wrapped(runtime).arguments
    words = wrapped(runtime, TransferExecutable=False).arguments
    assert program not in words and '--mount=type=bind,"source=/a,b","destination=/a,b"' in words


def test_a_jobs_variables_cannot_send_the_runtime_elsewhere():
    plan = wrapped("docker", Environment="DOCKER_CONTEXT=other HOME=/inside")
    assert "DOCKER_CONTEXT" not in plan.environment and plan.environment["HOME"] == "/home/ann"
    assert {"--env=DOCKER_CONTEXT=other", "--env=HOME=/inside"} <= set(plan.arguments)


def test_a_name_without_a_registry_is_on_docker_hub():
    assert on_docker_hub("python:3.12") == "docker.io/python:3.12"
    assert on_docker_hub("pytorch/pytorch") == "docker.io/pytorch/pytorch"
    for name in ("quay.io/org/tool", "localhost/tool", "registry:5000/tool"):
        assert on_docker_hub(name) == name


def test_docker_gets_the_jobs_cpu_share_and_room_for_shared_memory():
    assert {"--shm-size=900m", "--cpu-shares=2048"} <= set(wrapped("docker").arguments)
    assert "--shm-size=900m" not in wrapped("podman", ["--ipc=host"]).arguments


def test_a_job_in_an_image_starts_in_its_remote_folder_and_is_told_its_scratch_folder():
    words = wrapped("podman", RemoteIwd="/data", Arguments=SCRATCH_DIR_MARKER).arguments
    assert {"--workdir=/data", "--mount=type=bind,source=/data,destination=/data"} <= set(words)
    assert words[-1] == "/scratch"

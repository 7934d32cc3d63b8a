"""What Docker is asked to do. A script stands in for its command, so no container runs."""

from pybatchd.common.job.codes import HoldCode, JobStatus
from support.waiting import wait_until

# `run` lasts until a file says how it ends.
FAKE = """#!/bin/sh
    cd {work}
    shift
    echo "$*" >> calls
    case $1 in
        inspect) cat oom;;
        run) env > environment; until [ -e ending ]; do sleep 0.05; done; . ./ending;;
    esac
"""
JOB = "universe = docker\ndocker_image = example/tool:1\n"


def start(pool, socket):
    docker = pool.write("docker", FAKE.format(work=pool.work))
    pool.write("oom", "false\n")
    pool.start(f"""
        CONTAINER_RUNTIMES = docker
        CONTAINER_PROBE_DELAY = 0
        DOCKER = {docker}
        DOCKER_SOCKET = {socket}
        MACHINE_RESOURCE_GPUs = 3
    """)
    return wait_until(lambda: [line for line in pool.log("startd") if "working" in line], "the trial")[0]


def calls(pool, verb):
    return [words for words in map(str.split, pool.read("calls").splitlines()) if words[0] == verb]


def test_a_docker_without_its_daemon_is_not_advertised(pool):
    assert start(pool, pool.work / "absent")["working"] == []
    slot = wait_until(
        lambda: (ad := pool.run("pystatus", "-long").stdout).count("ContainerProblems") and ad, "an ad"
    )
    assert "absent does not exist" in slot and "HasDocker" not in slot
    assert pool.read("calls") == ""


def test_the_daemon_is_told_the_limits_and_to_pause_and_remove(pool):
    start(pool, pool.write("socket", ""))
    lines = "arguments = one two\nrequest_gpus = 2\nrequest_memory = 100\nenvironment = TOKEN=secret"
    cluster = pool.submit(f"{JOB}{lines}\nqueue")
    [run] = wait_until(lambda: pool.read("environment") and calls(pool, "run"), "the container")
    assert run[-4:] == ["--", "example/tool:1", "one", "two"]
    mount = f"--mount=type=bind,source={pool.work},destination={pool.work}"
    assert {mount, "--memory=102400k", '--gpus="device=0,1"', "--env=TOKEN", "--init"} <= set(run)
    assert "TOKEN=secret" in pool.read("environment") and "secret" not in pool.read("calls")
    [name] = (word.removeprefix("--name=") for word in run if word.startswith("--name="))

    pool.run("pysuspend", cluster)
    pool.wait_for_status(cluster, JobStatus.SUSPENDED)
    pool.run("pycontinue", cluster)
    pool.wait_for_status(cluster, JobStatus.RUNNING)
    assert calls(pool, "pause") + calls(pool, "unpause") == [["pause", name], ["unpause", name]]

    pool.kill("starter")
    wait_until(lambda: len(calls(pool, "run")) == 2, "the job to start again")
    assert calls(pool, "rm") == [["rm", "--force", "--volumes", name]]

    pool.write("oom", "true\n")
    pool.write("next", "exit 137\n").rename(pool.work / "ending")
    assert pool.wait_for_status(cluster, JobStatus.HELD)["HoldReasonCode"] == HoldCode.JOB_OUT_OF_RESOURCES
    assert len(calls(pool, "rm")) == 2


def test_dockers_own_failure_holds_the_job_but_the_same_code_from_the_job_does_not(pool):
    start(pool, pool.write("socket", ""))
    pool.write("ending", "echo 'docker: Error response from daemon: pull access denied.' >&2; exit 125\n")
    held = pool.wait_for_status(pool.submit(f"{JOB}queue"), JobStatus.HELD)
    assert held["HoldReason"].startswith("Docker could not start the job: Error response from daemon: pull")
    pool.write("ending", "echo 'bad sample' >&2; exit 125\n")
    assert pool.wait_for_history(pool.submit(f"{JOB}queue"))["ExitCode"] == 125

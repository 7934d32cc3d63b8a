"""A real pool, allocator and workers, with a fake Slurm whose jobs each test starts by hand."""

import contextlib
import json
import re

import psutil
import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.platform.account import account_name
from support.hosts import WITHOUT_STARTD, Lab, lines
from support.slurm import QUICK_POOL, FakeSlurm, borrowings, stages, wait_for_borrowing
from support.waiting import wait_until

ADD = ("pyoverflow", "add", "slurm", "--time-limit", "1h")
SLEEPER = "executable = /bin/sleep\narguments = 600\n"
AWKWARD = """it's "$HOME" `id`; $(id) * \\ é"""


@pytest.fixture
def slurm(pool):
    with contextlib.closing(FakeSlurm(pool)) as slurm:
        pool.start(QUICK_POOL)
        yield slurm


def kill_allocator(pool):
    (allocator,) = (each for each in pool.processes() if "pybatchd.overflow.allocator" in each.cmdline())
    allocator.kill()
    psutil.wait_procs([allocator])


def test_a_worker_behind_ssh_offers_what_it_was_given_runs_jobs_and_leaves(pool, slurm):
    pool.write("site.conf", 'Site = "campus"\nSTARTD_ATTRS = Site\n')
    hook = f"read -r SOFTWARE <<'END'\n{AWKWARD}\nEND\nexport SOFTWARE"
    options = ("--via", "ssh login", "--idle-timeout", "1.5s", "--config", "site.conf", "--max-workers", 3)
    pool.run(*ADD, *options, "--start-hook", hook, "--stop-hook", "touch stopped", "--", "--comment", AWKWARD)
    too_long = pool.submit(f"{SLEEPER}allowed_execute_duration = 3300\nqueue")
    wait_for_borrowing(pool, lambda now: "longer than a worker's 3290 s" in now["reason"], "the reason")
    assert slurm.names() == []

    pool.write(
        "job.sh", '#!/bin/sh\nprintf "%s\\n" "$SOFTWARE" $CUDA_VISIBLE_DEVICES; cat $_CONDOR_MACHINE_AD'
    )
    cluster = pool.submit("executable = job.sh\noutput = out\nrequest_gpus = 1\nqueue")
    name = slurm.wait_for_job(1)
    arguments = slurm.read(name, "arguments").split("\0")
    assert arguments[2:6] == ["--comment", AWKWARD, f"--job-name={name}", "--time=60"]
    variables = slurm.read(name, "environment").splitlines()
    assert f"TMPDIR={pool.environment['TMPDIR']}" in variables
    assert not [each for each in variables if each.startswith(("PYBATCHD_CONTAINER", "PYBATCHD_HOME"))]
    token = re.search(r"execute\.([\w-]{40,})", slurm.read(name, "script"))[1]
    assert (
        token not in f"{arguments} {slurm.read(name, 'environment')} {[each.flat() for each in pool.queue()]}"
    )

    worker = slurm.start(name, SLURM_JOB_GPUS="3", CUDA_VISIBLE_DEVICES="3")
    assert pool.wait_for_history(cluster)["ExitCode"] == 0
    software, device, *slot = pool.read("out").splitlines()
    assert (software, device) == (AWKWARD, "3")
    assert {"TotalCpus = 2.0", "TotalMemory = 1000", "TotalGPUs = 1", 'Site = "campus"'} <= set(slot)

    slurm.finish(name, worker)
    borrowing = wait_for_borrowing(pool, lambda now: not now["workers"], "the worker to go")
    assert (borrowing["error"], borrowing["submitted"]) == ("", 1)
    assert pool.job(too_long)["NumJobStarts"] == 0
    assert [each["role"] for each in json.loads(pool.run("pymaster", "hosts", "--json").stdout)] == [
        "central"
    ]
    left = [path.name for folder in ("HOME", "TMPDIR") for path in (pool.folder / folder).rglob("*")]
    assert sorted(left) == [".pybatchd-overflow", "stopped"]


def test_a_worker_takes_only_what_fits_its_time_and_gives_it_back_before_the_limit(pool, slurm):
    pool.run(*ADD)
    stated = pool.submit(f"{SLEEPER}+EstimatedRuntime = 600\nqueue")
    unknown = pool.submit(f"{SLEEPER}max_retries = 0\nqueue")
    # Slurm has granted less than was asked for: the margin of 5 minutes, and a little.
    slurm.set(time_left="5:06")
    name = slurm.wait_for_job(1)
    slurm.finish(name, slurm.start(name))
    job = pool.wait_for_status(unknown, JobStatus.IDLE)
    assert (job["NumJobStarts"], job["NumJobCompletions"], job["VacateReason"]) == (
        1,
        0,
        "the pool is stopping",
    )
    assert pool.job(stated)["NumJobStarts"] == 0
    assert slurm.state(name) == "COMPLETED" and slurm.wait_for_job(2)


@pytest.mark.slow
@pytest.mark.parametrize("opts_in", [False, True])
def test_a_worker_runs_parallel_jobs_only_if_its_borrower_opts_in(pool, slurm, opts_in):
    pool.write("site.conf", "START_PARALLEL_UNIVERSE = true\n" * opts_in)
    pool.run(*ADD, "--config", "site.conf")
    # Only a plain job makes the allocator ask for a worker.
    pool.submit(f"{SLEEPER}queue")
    job = pool.submit("universe = parallel\nexecutable = /bin/true\nmachine_count = 1\nqueue")
    slurm.start(slurm.wait_for_job(1))
    if opts_in:
        assert pool.wait_for_history(job)["ExitCode"] == 0
    else:
        wait_until(lambda: "no parallel jobs" in pool.run("pyq", "-why", f"{job}.0").stdout, "the reason")


@pytest.mark.slow
def test_a_job_that_outlasts_a_whole_worker_waits_for_one_with_more_time(pool, slurm):
    pool.run("pyoverflow", "add", "slurm", "--time-limit", "1m")
    cluster = pool.submit(f"{SLEEPER}queue")
    name = slurm.wait_for_job(1)
    worker = slurm.start(name)
    worker.wait(90)
    slurm.finish(name, worker)

    wait_for_borrowing(pool, lambda now: "would start over" in now["reason"], "the reason")
    wait_for_borrowing(pool, lambda now: not now["workers"], "no further worker")
    assert "borrow with a longer --time-limit" in " ".join(pool.run("pyq", "-why", cluster).stdout.split())
    assert pool.job(cluster)["NumJobStarts"] == 1

    before = len(slurm.names())
    pool.run(*ADD)
    slurm.start(slurm.wait_for_job(before + 1))
    wait_until(lambda: pool.job(cluster)["NumJobStarts"] == 2, "a run on the longer worker")


def test_failures_are_shown_and_waited_out_and_a_broken_node_is_avoided(pool, slurm):
    pool.run(*ADD, "--start-hook", "echo no such module >&2; false")
    slurm.set(refusal="sbatch: error: QOSMaxSubmitJobPerUserLimit")
    cluster = pool.submit(f"{SLEEPER}queue")
    wait_for_borrowing(pool, lambda now: now["submitted"] >= 2 and now["error"], "a second try")
    assert "sbatch: error: QOSMaxSubmitJobPerUserLimit" in pool.run("pyoverflow", "list").stdout

    slurm.set(refusal="")
    for number, node, excluded in ((1, "n1", []), (2, "n2", ["--exclude=n1"])):
        name = slurm.wait_for_job(number)
        assert [word for word in slurm.read(name, "arguments").split("\0") if "exclude" in word] == excluded
        slurm.finish(name, slurm.start(name, node), node)
    # With every node avoided there would be none left.
    last = slurm.wait_for_job(3)
    assert "exclude" not in slurm.read(last, "arguments")
    wait_for_borrowing(pool, lambda now: stages(now) == ["queued"], "the record")
    listing = pool.run("pyoverflow", "list").stdout
    assert (
        "on n2 ended as FAILED before it joined: no such module / The start hook ended with status 1."
        in listing
    )
    assert re.search(rf"{last} +queued .* 103 ", listing)

    pool.run("pyrm", cluster)
    wait_until(lambda: slurm.state(last) == "CANCELLED", "the unwanted worker to be cancelled")


def test_after_a_crash_in_the_middle_of_sbatch_the_worker_is_found_and_not_submitted_again(pool, slurm):
    pool.run(*ADD, "--max-workers", 5)
    slurm.set(stall="")
    pool.submit(f"{SLEEPER}queue 20")
    name = slurm.wait_for_job(1)
    kill_allocator(pool)
    (slurm.folder / "stall").unlink()
    borrowing = wait_for_borrowing(pool, lambda now: stages(now) == ["queued"], "the worker to be found")
    assert borrowing["workers"][0]["slurm_id"] == "101"

    # Slurm's silence is not taken for an empty queue, nor is a restart of the whole pool.
    slurm.set(outage="slurm_load_jobs error: Unable to contact slurm controller")
    pool.run("pymaster", "stop")
    pool.start()
    wait_for_borrowing(pool, lambda now: "Unable to contact" in now["error"], "the outage to show")
    slurm.set(outage="")
    assert slurm.names() == [name]

    slurm.start(name)
    wait_for_borrowing(pool, lambda now: stages(now) == ["joined"] + ["queued"] * 4, "the others to follow")
    wait_until(lambda: pool.job("2.0")["JobStatus"] == JobStatus.RUNNING, "a job to run")
    assert "Removed borrowing 1 " in pool.run("pyoverflow", "remove", borrowing["id"]).stdout
    assert [slurm.state(each) for each in slurm.names()] == ["CANCELLED"] * 5
    # The fake's scancel has ended no process, so it is the pool that has cut the worker off.
    assert {job["JobStatus"] for job in pool.queue()} == {JobStatus.IDLE}
    assert borrowings(pool) == [] and lines(pool, "pystatus", "-af", "Name") == []


def test_pyhold_pauses_a_borrowing_and_pyrm_ends_it_with_its_workers(pool, slurm):
    pool.run(*ADD)
    pool.submit(f"{SLEEPER}queue")
    name = slurm.wait_for_job(1)
    pool.run("pyhold", 1)
    assert "held until `pyrelease 1`" in borrowings(pool)[0]["reason"]
    pool.run("pyrm", "-all")
    pool.wait_for_empty_queue()
    assert slurm.state(name) == "CANCELLED"


def test_jobs_in_another_hosts_queue_get_a_worker_if_their_user_is_named(tmp_path):
    with Lab(tmp_path) as lab:
        lab.central = lab.host("central")
        slurm = FakeSlurm(lab.central)
        lab.central.start(QUICK_POOL)
        desk = lab.join("desk", "--role", "submit", "--domain", "annex")
        assert "only the central host" in desk.run(*ADD, status=1).stderr
        desk.submit(f"{SLEEPER}queue")
        lab.central.run(*ADD, "--users", f"bob,{account_name()}@annex", "--may-act-as-me")
        assert "bob@lab" in slurm.read(slurm.wait_for_job(1), "script")


def test_bad_requests_are_refused_and_leave_the_pool_closed(pool, slurm):
    pool.write("bad.conf", "NUM_CPUS = many\n")
    for arguments, words in {
        ("add", "pbs"): "can only be slurm",
        ("add", "slurm"): "how long each worker may run",
        ("add", "slurm", "--time-limit", "60"): "needs a unit",
        (*ADD[1:], "--max-workers", "501"): "at most 500",
        (*ADD[1:], "--users", "a b$(c)"): "not a user's name",
        (*ADD[1:], "--users", "bob"): "Add --may-act-as-me",
        (*ADD[1:], "--users", "*"): "Add --may-act-as-me",
        (*ADD[1:], "--start-hook", "if then"): "syntax error",
        (*ADD[1:], "--config", "bad.conf"): "bad.conf:1",
        (*ADD[1:], "--via", "no-such-command"): "no-such-command cannot be run",
        (*ADD[1:], "--via", "true"): "`true bash` did not run the commands",
        (*ADD[1:], "--", "-t", "5"): "Give --time-limit",
        ("remove", "9"): 'no borrowing has the id "9"',
        ("remove",): "or --all",
    }.items():
        assert words in pool.run("pyoverflow", *arguments, status=1).stderr
    slurm.set(refusal="sbatch: error: invalid partition specified: nope")
    assert "invalid partition specified: nope" in pool.run(*ADD, "--", "-p", "nope", status=1).stderr
    assert pool.queue() == [] and not (pool.home.path / "pool.json").exists()


def test_a_job_that_waits_for_a_worker_is_not_called_hopeless(pool):
    large = f"{SLEEPER}request_cpus = 500\n"
    pool.write("fits.sub", f"{large}queue")
    pool.write("long.sub", f"{large}allowed_execute_duration = 7200\nqueue")
    with contextlib.closing(FakeSlurm(pool)):
        pool.start(QUICK_POOL.replace(WITHOUT_STARTD, ""))
        pool.run(*ADD)

        # The schedd does not wait long for a slow negotiator, and then says nothing.
        remark = wait_until(lambda: pool.run("pysubmit", "fits.sub").stderr)
        assert "Borrowing 1 asks Slurm" in remark
        assert "warning" not in remark
        story = pool.run("pyq", "-why", 2).stdout
        assert "Borrowing 1 asks Slurm" in story
        assert "To fix it" not in story

        assert "no machine in the pool can run" in wait_until(lambda: pool.run("pysubmit", "long.sub").stderr)


def test_commands_on_all_jobs_treat_a_borrowing_as_a_service(pool, slurm):
    pool.run(*ADD)
    assert "No jobs are queued" in pool.run("pywatch_q").stdout
    assert "FAILED" not in pool.run("pyq").stdout

    pool.submit(f"{SLEEPER}hold = true\nqueue")
    assert not pool.run("pyrm", "-constraint", "!isString(OverflowTerms)").stderr
    assert "also holds borrowing 1" in pool.run("pyhold", "-all").stderr
    pool.run("pyrelease", 1)
    assert "also ends borrowing 1" in pool.run("pyrm", "-all").stderr

"""Why a job is idle, as a user finds out from real daemons."""

import shlex

import pytest

from pybatchd.common.job.codes import JobStatus
from support.reasons import explain
from support.waiting import wait_until

SLEEP = "executable = /bin/sleep\narguments = 600\n"
QUICK = "executable = /bin/true\n"


def wait_for_cause(pool, job, cause):
    return wait_until(
        lambda: (why := explain(pool.home, [job])[job]).cause == cause and why, f"{job}: {cause}"
    )


def start(pool, config=""):
    """Returns once the negotiator knows both the schedd and the machine."""
    pool.start(config)
    pool.wait_for_history(f"{pool.submit(QUICK + 'queue')}.0")


def follow_advice(pool, *jobs):
    commands = pool.run("pyq", "-why", *jobs).stdout.partition("To fix it:\n")[2].splitlines()
    assert commands
    for command in commands:
        pool.run(*shlex.split(command))


def test_a_job_that_no_machine_fits_is_warned_of_explained_and_fixed(pool):
    start(pool)
    pool.write("big.sub", QUICK + "request_memory = 64G\nqueue 3")

    submitted = pool.run("pysubmit", "big.sub")

    brief = "requests Memory 65536 MiB, but the most is 4096 MiB"
    assert submitted.stdout == "Submitting job(s)...\n3 job(s) submitted to cluster 2.\n"
    assert f"warning: no machine in the pool can run job 2.0: {brief}." in submitted.stderr
    assert f"2.0-2  [idle: {brief}]\n" in pool.run("pyq").stdout
    rows = [line.split() for line in pool.run("pyq", "-nobatch").stdout.splitlines() if brief in line]
    assert [(row[0], row[5]) for row in rows] == [("2.0", "I"), ("2.1", "I"), ("2.2", "I")]
    assert pool.run("pyq", "2.0", "-af:jr", "JobStatus").stdout == "2.0 1\n"
    story = pool.run("pyq", "-why", "2").stdout
    assert story.startswith("Jobs 2.0, 2.1, 2.2: idle\n")
    assert "1  pysubmit    TARGET.Memory >= RequestMemory" in story
    assert "0  pysubmit    TARGET.Disk >= RequestDisk" in story
    assert "request_memory = 4096M" in story
    assert story == pool.run("pyq", "-better-analyze", "2").stdout == pool.run("pyq", "-analyze").stdout

    follow_advice(pool, "2")
    pool.wait_for_empty_queue()


def test_the_edit_for_any_kind_of_mistake_makes_the_job_run(pool):
    start(pool)
    mistakes = {
        'requirements = OpSys == "LINUKS"': [
            '1  you         OpSys == "LINUKS"',
            'The nearest has OpSys = "LINUX"',
        ],
        'requirements = TARGET.Arch == "ARM"': ['1  you         TARGET.Arch == "ARM"'],
        "requirements = Memroy > 3 && Cpus > 0": ["Did you mean Memory?", "(Memory > 3) && (Cpus > 0)"],
        "requirements = 99 < TotalCpus": ["requirements = TotalCpus >= 4.0"],
        'requirements = regexp("^far", Name)': ["requirements = true"],
        "request_gpus = 1": ["It requests GPUs, and no machine has any.", "request_gpus = 0"],
        "request_cpus = 9\n+Requirements = true": ["request_cpus = 4"],
    }
    for lines, expected in mistakes.items():
        job = f"{pool.submit(f'{QUICK}{lines}{chr(10)}queue')}.0"
        story = "\n".join(wait_for_cause(pool, job, "no_fit").details)
        assert all(words in story for words in expected), story
        follow_advice(pool, job)
        assert pool.wait_for_history(job)["ExitCode"] == 0


def test_a_full_pool_is_no_cause_for_a_warning_and_says_what_is_in_the_way(pool):
    start(pool, "DB_LIMIT = 1\nGROUP_NAMES = lab\nGROUP_QUOTA_lab = 1")
    pool.submit(SLEEP + "concurrency_limits = db\nqueue 2")
    pool.submit(SLEEP + "accounting_group = lab\nqueue 2")
    wait_until(lambda: explain(pool.home, ["2.1"])["2.1"].brief == "concurrency limit db (1) is reached")
    assert wait_for_cause(pool, "3.1", "quota").brief == "group lab is at its quota"
    pool.run("pyrm", "2", "3")
    pool.wait_for_empty_queue()

    pool.submit(SLEEP + "request_cpus = 4\nqueue")
    pool.wait_for_status("4.0", JobStatus.RUNNING)
    pool.write("more.sub", SLEEP + "request_cpus = 4\nqueue")
    assert pool.run("pysubmit", "more.sub").stderr == ""
    assert "CPUs in use there" in " ".join(wait_for_cause(pool, "5.0", "busy").details)

    assert pool.run("pyq", "-why", "-limit", "1").stdout.startswith("Job 5.0: idle")

    pool.write("greedy.sub", SLEEP + "concurrency_limits = db:2\nqueue")
    assert "needs more than DB_LIMIT = 1" in pool.run("pysubmit", "greedy.sub").stderr


def test_the_user_who_waits_for_fair_share_learns_who_goes_first(pool):
    start(pool, "NUM_CPUS = 1")
    pool.submit(SLEEP + "accounting_group_user = ann\nqueue 2")
    pool.wait_for_status("2.0", JobStatus.RUNNING)
    pool.submit(SLEEP + "nice_user = true\nqueue")

    assert wait_for_cause(pool, "3.0", "fair_share").brief.startswith("fair share: behind ")


def test_a_machine_that_refuses_names_its_clause_and_a_pause_is_not_a_mistake(pool):
    start(pool, 'START = Cpus > 0 && TARGET.Project =!= "banned"')
    pool.write("banned.sub", QUICK + '+Project = "banned"\nqueue')
    assert 'START demands TARGET.Project =!= "banned"' in pool.run("pysubmit", "banned.sub").stderr.replace(
        "isnt", "=!="
    )
    pool.run("pyrm", "2")

    pool.run("pymaster", "pause")
    pool.write("plain.sub", QUICK + "queue")
    assert pool.run("pysubmit", "plain.sub").stderr == ""
    assert "pymaster resume" in " ".join(wait_for_cause(pool, "3.0", "paused").details)
    pool.run("pymaster", "resume")
    pool.wait_for_history("3.0")


def test_a_gpu_in_use_is_busy_and_only_one_that_does_not_exist_is_a_mistake(pool):
    start(pool, "MACHINE_RESOURCE_GPUs = GPU-a\nGPU_PROPERTIES = [Capability = 8.0]")
    pool.submit(SLEEP + "request_gpus = 1\nqueue")
    pool.wait_for_status("2.0", JobStatus.RUNNING)
    pool.write("gpu.sub", QUICK + "request_gpus = 1\ngpus_minimum_capability = $(least)\nqueue")

    assert pool.run("pysubmit", "least=7.5", "gpu.sub").stderr == ""
    assert "no machine has such GPUs" in pool.run("pysubmit", "least=9.0", "gpu.sub").stderr

    wait_for_cause(pool, "3.0", "busy")
    hopeless = wait_for_cause(pool, "4.0", "no_fit")
    assert "Capability = 8.0" in " ".join(hopeless.details)
    assert not hopeless.fixes
    free, taken = (row.split() for row in pool.run("pystatus", "-gpus").stdout.splitlines()[2:4])
    assert (free[3], taken[3], taken[-1]) == ("0/1", "1", "GPU-a")


def test_a_resting_machine_gives_its_reason_to_the_job_and_to_pystatus(pool):
    pool.start("REST_BELOW_FREE_DISK = 2000000000")
    wait_until(lambda: "Resting" in pool.run("pystatus").stdout)
    pool.write("job.sub", QUICK + "queue")

    assert pool.run("pysubmit", "job.sub").stderr == ""

    reason = pool.run("pystatus", "-af", "RestReason").stdout.strip()
    assert reason in " ".join(wait_for_cause(pool, "1.0", "rested").details)
    assert reason in pool.run("pystatus").stdout


def test_users_text_cannot_forge_a_row_or_move_the_cursor(pool):
    start(pool)
    pool.submit(QUICK + "requirements = false\nqueue")
    pool.run("pyhold", "2", "-reason", "odd\x1b[2J\n   9.9 forged")

    for arguments in ([], ["-nobatch"], ["-why"]):
        shown = pool.run("pyq", *arguments).stdout
        assert "odd?[2J" in shown
        assert "\n   9.9" not in shown


def test_the_schedd_adds_a_start_time_a_dags_throttle_and_a_stopping_pool(pool):
    start(pool, "NUM_CPUS = 1")
    pool.submit(QUICK + "deferral_time = 4102444800\nqueue")
    assert "[idle: starts at 2100-01-01 00:00:00 UTC]" in pool.run("pyq").stdout

    pool.write("node.sub", SLEEP + "queue")
    pool.write("flow.dag", "JOB A node.sub\nJOB B node.sub\n")
    pool.run("pysubmit_dag", "-maxjobs", "1", "flow.dag")
    assert wait_for_cause(pool, "3.0", "dag_throttle").brief == "throttled by maxjobs = 1"
    assert "throttled by maxjobs = 1]" in pool.run("pyq").stdout
    pool.run("pyrm", "3")
    pool.wait_for_history("3.0")

    busy = pool.submit(SLEEP + "queue 2")
    pool.wait_for_status(f"{busy}.0", JobStatus.RUNNING)
    with pool.in_background("pymaster", "stop", "--peaceful"):
        wait_for_cause(pool, f"{busy}.1", "stopping")
        pool.run("pyrm", f"{busy}.0", status=None)


def test_a_stuck_negotiator_fails_no_submit_and_a_new_one_gives_its_reasons_again(pool):
    start(pool)
    with pool.paused("negotiator"):
        pool.submit(QUICK + "request_cpus = 99\nqueue")
        assert explain(pool.home, ["2.0"])["2.0"].brief == "not considered yet"
    wait_for_cause(pool, "2.0", "no_fit")

    pool.kill("negotiator")
    pool.kill("schedd")
    wait_for_cause(pool, "2.0", "no_fit")


@pytest.mark.parametrize(("job", "named"), [("7", "no job 7"), ("1.2.3", "1.2.3")])
def test_asking_about_no_job_is_an_error(pool, job, named):
    pool.start_alone("schedd")
    assert named in pool.run("pyq", "-why", job, status=1).stderr

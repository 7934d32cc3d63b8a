"""The home, temporary folder and thread counts that a job gets."""

import os

from support.runs import SLOT
from support.waiting import wait_until


def environment(starter, **job):
    assert starter.run(Cmd="/usr/bin/env", Out="env", **job).exit_code == 0
    return dict(line.split("=", 1) for line in starter.pool.read("env").splitlines() if "=" in line)


def test_each_job_finds_a_fresh_private_temporary_folder_which_is_then_removed(starter, pool):
    look = 'echo "$(stat -c %a "$TMPDIR")" $(ls -A "$TMPDIR") >> seen'
    for deed in ("true", 'touch "$TMPDIR/left"', 'chmod 500 "$TMPDIR"', 'rm -r "$TMPDIR"', "true"):
        assert starter.run(f"{look}; {deed}").exit_code == 0
    assert pool.read("seen") == "700 .job.ad .machine.ad\n" * 5
    wait_until(lambda: not os.listdir(pool.home.execute_folder), "the folders to go")


def test_thread_counts_follow_the_request_even_in_a_larger_slot(starter):
    seen = environment(starter, RequestCpus=3, slot=SLOT | {"Cpus": 8})
    assert (seen["OMP_NUM_THREADS"], seen["OPENBLAS_NUM_THREADS"]) == ("3", "3")


def test_a_job_can_list_the_variables_that_the_starter_added_and_omit_them(starter):
    seen = environment(starter, Environment="MKL_NUM_THREADS=7")
    added = set(seen["PYBATCHD_ADDED"].split())
    assert {"HOME", "PATH", "TMPDIR", "OMP_NUM_THREADS"} <= added and "MKL_NUM_THREADS" not in added

    seen = environment(starter, OmitEnvironment="omp_*, HOME", Environment="OMP_PLACES=cores")
    assert {name for name in seen if name.startswith(("OMP_", "HOME", "PATH"))} == {"OMP_PLACES", "PATH"}
    assert not added & environment(starter, OmitEnvironment="*").keys()


def test_an_account_without_a_home_gets_its_temporary_folder_as_one(bench, pool):
    pool.environment["HOME"] = "/nonexistent"
    bench.start_starter()
    seen = environment(bench)
    assert seen["HOME"] == seen["TMPDIR"]


def test_jobs_can_inherit_the_starters_environment_but_not_the_pools_own_variables(bench, pool):
    pool.environment |= {"MODULE": "loaded", "OMP_NUM_THREADS": "64", "CUDA_VISIBLE_DEVICES": "0,1"}
    bench.start_starter("JOB_INHERITS_STARTER_ENVIRONMENT = true")
    seen = environment(bench)
    assert (seen["MODULE"], seen["PATH"], seen["OMP_NUM_THREADS"]) == (
        "loaded",
        pool.environment["PATH"],
        "2",
    )
    assert not {"CUDA_VISIBLE_DEVICES", "PYBATCHD_HOME"} & seen.keys()

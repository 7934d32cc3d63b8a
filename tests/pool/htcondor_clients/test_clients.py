"""The examples of docs/clients.md, with the real programs from PyPI against a real pool.

Each pool and its client run in a network namespace that has only loopback.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PAGE = (Path(__file__).parents[3] / "docs" / "clients.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"^##+ ([^\n]+)\n(?:(?!^##).)*?```\w+\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
PACKAGES = [
    *("dask-jobqueue==0.9.0", "parsl==2026.10.26", "pycondor==0.6.1"),
    *("snakemake==9.27.2", "snakemake-executor-plugin-cluster-generic==1.0.9"),
    *("snakemake-executor-plugin-htcondor==0.3.0", "toil==9.6.0", "law==0.1.21"),
]
SUM_OF_SQUARES = str(sum(n * n for n in range(100)))
SESSION = """
    set -e
    ip link set lo up
    trap 'pymaster stop --fast >&2' EXIT
    pymaster start >&2
    pymaster aliases names >&2
    export PATH="$PWD/names:$PATH" PYTHONPATH="$PWD/names"
    sh -ec "$1"
    pywatch_q >&2 || true
    condor_q -af ClusterId > queue
    condor_history -json > history
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The folder of programs of an environment that has the clients, and no pybatchd."""
    folder = tmp_path_factory.mktemp("clients")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *PACKAGES], check=True)
    return folder / "bin"


@pytest.fixture
def tmp_path(short_folder):
    return short_folder()


@pytest.fixture
def run(pool, programs):
    def run(script):
        """What the script printed, and the jobs that it ran. It must leave none queued."""
        as_root = ["--map-root-user"] if os.geteuid() else []
        path = os.pathsep.join([str(programs), pool.environment["PATH"], "/usr/sbin"])
        result = subprocess.run(
            ["unshare", "--net", *as_root, "sh", "-c", SESSION, "sh", script],
            cwd=pool.work,
            env=pool.environment | {"PATH": path, "XDG_CACHE_HOME": str(pool.folder / "cache")},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        assert pool.read("queue") == ""
        return result.stdout, json.loads(pool.read("history"))

    return run


def test_dask_scales_up_computes_and_scales_down(pool, run):
    # The workers must go because of the scaling, while the cluster is still open.
    afterwards = """
    import subprocess, time
    while subprocess.check_output(["condor_q", "-af", "ClusterId"]):
        time.sleep(0.2)
    """
    pool.write("example.py", EXAMPLES["dask-jobqueue"] + afterwards)
    printed, jobs = run("python example.py")
    assert printed.split() == [SUM_OF_SQUARES]
    assert [(job["NumJobStarts"], job["DaskWorkerCores"]) for job in jobs] == [(1, 1)] * 2
    assert all("Registered to" in pool.read(f"logs/worker-{cluster}.0.err") for cluster in (1, 2))


def test_parsl_computes_in_a_block_and_cancels_it(pool, run):
    pool.write("example.py", EXAMPLES["Parsl"])
    printed, (block,) = run("python example.py")
    assert printed.split() == [SUM_OF_SQUARES]
    assert (block["NumJobStarts"], block["JobStatus"]) == (1, 3)


def test_pycondor_runs_jobs_and_a_dag(pool, run):
    pool.write("example.py", EXAMPLES["pycondor"])
    printed, jobs = run("python example.py; pywatch_q; pycondor monitor -t 1 work/flow.submit")
    assert [job["ExitCode"] for job in jobs] == [0] * 6
    assert {"one", "two"} <= set(os.listdir(pool.work))
    assert sorted(os.listdir(pool.work / "made")) == ["a", "b"]
    assert "100% Done" in printed


def test_snakemake_runs_a_workflow_and_learns_of_a_failure(pool, run):
    rules = """
        rule join:
            input: "a.part", "b.part"
            output: "whole"
            shell: "cat {input} > {output}"
        rule part:
            output: "{name}.part"
            threads: 2
            resources: mem_mb=300
            shell: "echo {wildcards.name} > {output}"
        rule broken:
            shell: "exit 1"
    """
    pool.write("Snakefile", rules)
    command = (
        EXAMPLES["With any command"].strip() + " --seconds-between-status-checks 1 --keep-going join broken"
    )
    printed, jobs = run(f"{command} || echo stopped")
    assert (pool.read("whole"), printed.split()[-1]) == ("a\nb\n", "stopped")
    requests = sorted((job["RequestCpus"], job["RequestMemory"], job["ExitCode"]) for job in jobs)
    assert requests == [(1, 1000, 0), (1, 1000, 1), (2, 300, 0), (2, 300, 0)]


def test_snakemakes_htcondor_plugin_resumes_a_workflow_after_a_failure(pool, run):
    rules = """
        rule join:
            input: "a.part"
            output: "whole"
            resources: max_retries=0
            shell: "test -e mended && cat {input} > {output}"
        rule part:
            output: "a.part"
            threads: 2
            resources: htcondor_request_mem_mb=300
            shell: "echo a > {output}"
    """
    pool.write("Snakefile", rules)
    command = EXAMPLES["Snakemake"].strip() + " --seconds-between-status-checks 1"
    printed, jobs = run(f"{command} || echo stopped; touch mended; {command}")
    assert (pool.read("whole"), printed.split()[-1]) == ("a\n", "stopped")
    assert [(job["RequestCpus"], job["ExitCode"]) for job in jobs] == [(1, 0), (1, 1), (2, 0)]
    assert jobs[-1]["RequestMemory"] == 300


def test_toil_restarts_a_workflow_after_a_failure(pool, run):
    flow = """
        import os
        from toil.common import Toil
        from toil.job import Job

        SMALL = {"cores": 1, "memory": "500M", "disk": "10M"}

        def first(job, folder):
            with open(f"{folder}/firsts", "a") as file:
                file.write("x")
            return job.addChildJobFn(second, folder, **SMALL | {"memory": "600M"}).rv()

        def second(job, folder):
            return len(os.listdir(f"{folder}/mended")) + 42

        if __name__ == "__main__":
            options = Job.Runner.getDefaultArgumentParser().parse_args()
            with Toil(options) as toil:
                root = Job.wrapJobFn(first, os.getcwd(), **SMALL)
                print(toil.restart() if options.restart else toil.start(root))
    """
    pool.write("flow.py", flow)
    command = f"HOME=$PWD {EXAMPLES['Toil'].strip()} --retryCount 0 --statePollingWait 1 --defaultMemory 600M"
    printed, jobs = run(f"{command} || echo stopped; mkdir mended; {command} --restart")
    assert (printed.split(), pool.read("firsts")) == (["stopped", "42"], "x")
    assert [job["ExitCode"] for job in jobs if "second" in job["ToilJobName"]] == [0, 1]


def test_law_runs_a_workflow_and_retries_a_failed_branch(pool, run):
    tasks = """
        import os
        import law

        law.contrib.load("htcondor")
        HERE = os.path.dirname(os.path.abspath(__file__))

        class Squares(law.htcondor.HTCondorWorkflow):
            def create_branch_map(self):
                return {0: 2, 1: 3}

            def htcondor_output_directory(self):
                return law.LocalDirectoryTarget(f"{HERE}/jobs")

            def htcondor_use_local_scheduler(self):
                return True

            def htcondor_job_config(self, config, job_num, branches):
                config.custom_content.append(("getenv", "true"))
                return config

            def output(self):
                return law.LocalFileTarget(f"{HERE}/square{self.branch}.txt")

            def run(self):
                if self.branch and not os.path.exists(f"{HERE}/tried"):
                    os.mkdir(f"{HERE}/tried")
                    raise RuntimeError("the first try fails")
                self.output().dump(str(self.branch_data**2), formatter="text")
    """
    pool.write("tasks.py", tasks)
    command = f"{EXAMPLES['law'].strip()} --poll-interval 1sec"
    _, jobs = run(f'export PYTHONPATH="$PWD" LAW_HOME="$PWD/law" LAW_JOB_FILE_DIR="$PWD/files"; {command}')
    assert (pool.read("square0.txt"), pool.read("square1.txt")) == ("4", "9")
    assert sorted(job["ExitCode"] != 0 for job in jobs) == [False, False, True]

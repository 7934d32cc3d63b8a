"""The package works away from its checkout, as a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_a_job_and_a_dag_beside_files_named_like_its_folders(pool, source):
    copy, environment = pool.folder / "copy", pool.folder / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    run(sys.executable, "-m", "venv", environment)
    pip = environment / "bin" / "pip"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", pool.folder, copy)
        run(pip, "install", *pool.folder.glob("*.whl"))
    else:
        for step in ("init", "add --all", "-c user.name=test -c user.email=test@invalid commit -m all"):
            run("git", *step.split(), cwd=copy)
        run(pip, "install", f"git+{copy.as_uri()}")
    shutil.rmtree(copy)
    for name in ("common", "config", "daemons"):
        pool.write(f"{name}.py", "raise SystemExit('the wrong module')")
    pool.configure("use POLICY : Always_Run_Jobs")
    pool.write(
        "job.sub", "executable = /bin/echo\narguments = $(Cluster)\noutput = out\nlog = job.log\nqueue\n"
    )
    pool.write("flow.dag", "JOB A job.sub\n")

    path = f"{environment / 'bin'}{os.pathsep}{os.defpath}"
    story = """
        pymaster start
        pysubmit job.sub; pywait job.log
        pysubmit_dag flow.dag; pywait flow.dag.dagman.log
        pymaster stop
    """
    run("sh", "-ec", story, cwd=pool.work, env=pool.environment | {"PATH": path})

    assert pool.read("out") == "3\n"
    assert pool.processes() == []

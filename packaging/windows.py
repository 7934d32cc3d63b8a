"""The `windows` task: the demo and the tests, on a Windows CPython under Wine. It needs root."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys

import windows_wine as wine
from environments import ROOT, Environment

# Tests of the languages, which start no process and so run on either system.
_PORTABLE_TESTS = ("tests/classad", "tests/userlog")


def run_windows(linux: Environment, arguments: list[str]) -> int:
    """Arguments go to pytest under Wine, and then nothing else runs."""
    if sys.platform != "linux" or os.geteuid():
        sys.exit("This task needs root on Linux. On Windows, run `pytest tests/windows`.")
    wine.set_up(linux)
    python = wine.windows_path(wine.SCRIPTS / "python.exe")
    pytest = ["wine", python, "-m", "pytest", "-p", "no:cacheprovider"]
    steps = [
        ["wine", python, "packaging/windows_demo.py"],
        [*pytest, "tests/windows", *_PORTABLE_TESTS],
        [str(linux.python), "-m", "pytest", "tests/windows/mixed"],
    ]
    return _run_in_turn([[*pytest, *arguments]] if arguments else steps)


def _run_in_turn(steps: list[list[str]]) -> int:
    command = wine.in_isolation("bash", "-c", " && ".join(map(shlex.join, steps)))
    variables = {**os.environ, **wine.VARIABLES, "PYBATCHD_WINE_SCRIPTS": str(wine.SCRIPTS)}
    # Python does not start under Wine if its output is a file, so there is always a pipe between.
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 4096):
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
    return process.returncode

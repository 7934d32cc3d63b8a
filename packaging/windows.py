"""The `windows` task: the demo and the tests, on a Windows CPython under Wine. It needs root."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys

import windows_wine as wine
from environments import ROOT, Environment

# Tests of the languages, which start no daemon.
_PORTABLE_TESTS = ("tests/classad", "tests/userlog", "tests/dag", "tests/macros", "tests/submit")
# Those among them that name a Linux path or program, or make a symbolic link.
_FOR_LINUX_ONLY = (
    "macros/test_expansion.py::test_references_and_functions_expand_as_in_htcondor",
    "submit/test_expansion.py::test_a_job_in_a_list_equals_the_same_job_alone",
    "submit/test_expansion.py::test_items_come_from_files_tables_commands_and_patterns",
    "submit/test_keywords.py::test_a_working_keyword_changes_the_job_in_any_spelling",
    "submit/test_mistakes.py::test_a_mistake_is_refused_with_its_line_cause_and_remedy",
    "submit/test_paths.py::test_a_parent_step_after_a_symbolic_link",
)


def run_windows(linux: Environment, arguments: list[str]) -> int:
    """Arguments go to pytest under Wine, and then nothing else runs."""
    if sys.platform != "linux" or os.geteuid():
        sys.exit("This task needs root on Linux. On Windows, run `pytest tests/windows`.")
    wine.set_up(linux)
    python = wine.windows_path(wine.SCRIPTS / "python.exe")
    pytest = ["wine", python, "-m", "pytest", "-p", "no:cacheprovider"]
    steps = [
        ["wine", python, "packaging/windows_demo.py"],
        [
            *pytest,
            "tests/windows",
            *_PORTABLE_TESTS,
            *(f"--deselect=tests/{name}" for name in _FOR_LINUX_ONLY),
        ],
        [str(linux.python), "-m", "pytest", "tests/windows/mixed"],
    ]
    return _run_in_turn([[*pytest, *arguments]] if arguments else steps)


def _run_in_turn(steps: list[list[str]]) -> int:
    script = "".join(f"{shlex.join(step)} || failed=1\n" for step in steps)
    command = wine.in_isolation("bash", "-c", f"failed=0\n{script}exit $failed")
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

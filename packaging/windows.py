"""The `windows` task: the demo and the tests, on a Windows CPython under Wine. It needs root."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys

import windows_wine as wine
from environments import ROOT, Environment

# These paths below tests/ cover the languages, the daemons' cores, and commands with real daemons.
_PORTABLE_TESTS = """
    common/classad common/userlog common/dag common/macros common/submit
    common/platform/test_windows_accounts.py
    daemons/schedd/test_core.py daemons/schedd/test_cron.py daemons/schedd/test_rights.py
    daemons/startd/test_claims.py daemons/startd/test_faulty_policies.py daemons/startd/test_layout.py
    daemons/startd/test_owners.py daemons/startd/test_policy.py daemons/negotiator/test_matching.py
    daemons/negotiator/test_sharing.py daemons/dagman/test_core.py daemons/dagman/test_any_order.py
    daemons/master/test_supervisor.py daemons/shadow/test_throttle.py daemons/collector/test_collector.py
    client/commands/test_job_actions.py client/commands/test_ad_output.py
""".split()
# Those among them that name a Linux path or program, make a symbolic link, or take too long under Wine.
_FOR_LINUX_ONLY = (
    "common/macros/test_expansion.py::test_references_and_functions_expand_as_in_htcondor",
    "common/submit/test_expansion.py::test_a_job_in_a_list_equals_the_same_job_alone",
    "common/submit/test_expansion.py::test_items_come_from_files_tables_commands_and_patterns",
    "common/submit/test_keywords.py::test_a_working_keyword_changes_the_job_in_any_spelling",
    "common/submit/test_mistakes.py::test_a_mistake_is_refused_with_its_line_cause_and_remedy",
    "common/submit/test_file_rules.py::test_a_job_that_would_lose_a_file_is_refused_with_the_cause",
    "common/submit/test_file_rules.py::test_quotes_and_file_urls_are_taken_off_a_streams_name",
    "common/submit/test_mistakes.py::test_a_program_that_is_not_marked_executable_is_refused",
    "common/submit/test_mistakes.py::test_a_queue_statement_without_items_is_an_error",
    "common/submit/test_parallel.py::test_several_queue_lines_make_one_job_even_with_other_executables",
    "common/submit/test_paths.py::test_a_parent_step_after_a_symbolic_link",
    "client/commands/test_job_actions.py::test_a_running_job_is_suspended_continued_and_removed",
    "client/commands/test_job_actions.py::test_running_clusters_that_are_suspended_together",
    "daemons/schedd/test_core.py::test_one_users_costly_policy_is_cut_off_and_anothers_still_works",
)

_Step = list[str]


def run_windows(linux: Environment, arguments: list[str]) -> int:
    """Run the demo and the tests. If there are arguments, run only pytest, with those."""
    if sys.platform != "linux" or os.geteuid():
        sys.exit("This task needs root on Linux. On Windows, run `pytest tests/windows`.")
    wine.set_up(linux)
    python = ["wine", wine.windows_path(wine.SCRIPTS / "python.exe")]
    pytest = [*python, "-m", "pytest", "-p", "no:cacheprovider"]
    if arguments:
        return _run_side_by_side([[*pytest, *arguments]])
    portable = [f"tests/{name}" for name in _PORTABLE_TESTS]
    portable += [f"--deselect=tests/{name}" for name in _FOR_LINUX_ONLY]
    return _run_side_by_side(
        [[*python, "packaging/windows_demo.py"], [*pytest, "tests/windows"]],
        [[*pytest, *portable], [str(linux.python), "-m", "pytest", "tests/windows/mixed"]],
    )


def _run_side_by_side(*lanes: list[_Step]) -> int:
    """Run the lanes side by side, and each lane's steps in turn.

    Each printed line starts with its lane's number.
    """
    script = "failed=0\n"
    for number, lane in enumerate(lanes, 1):
        steps = "".join(f"{shlex.join(step)} || failed=1\n" for step in lane)
        # In a pipeline, a daemon that a failed test has left would keep us waiting.
        script += f"({steps}exit $failed) > >(sed -u 's/^/{number}| /') 2>&1 & lanes+=($!)\n"
    script += 'for lane in "${lanes[@]}"; do wait $lane || failed=1; done; exit $failed'
    variables = {**os.environ, **wine.VARIABLES, "PYBATCHD_WINE_SCRIPTS": str(wine.SCRIPTS)}
    # Python does not start under Wine if its output is a file, so there is always a pipe between.
    with subprocess.Popen(
        wine.in_isolation("bash", "-c", script),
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

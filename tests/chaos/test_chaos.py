import subprocess
import sys
from pathlib import Path

import pytest
from chaos.evidence import Job, Run
from chaos.faults import Fault
from chaos.isolation import why_not_isolated
from chaos.verdict import judge_submission
from chaos.workload import INPUT, Submission

SHORT_FORM = "--seed 1 --jobs 300 --dags 2 --nodes 12 --faults 20 --execute-hosts 2 --lease 8"

FIRST = Run("first", "execute1", 3, start=10.0)
SECOND = Run("second", "execute2", 7, start=12.0, end=13.0)
AD = {"JobStatus": 4, "ExitCode": 7, "NumJobStarts": 2, "JobRunCount": 2, "LastRemoteHost": "slot1@execute2"}
RERUN = Job([FIRST, SECOND], [AD], [0, 1, 4, 1, 5], 7, [f"second {INPUT}\n"] * 2)
NEVER_SEEN = Job([], [], [], None, [None, None])
DEAD_STARTER = Fault("kill", "execute1", "starter", start=11.0, end=11.0)


def judge(job, fault=DEAD_STARTER, is_acknowledged=True, parents=(), is_in_place=False):
    submission = Submission("s", "central", {"job": list(parents)}, False, is_acknowledged, is_in_place)
    return "\n".join(judge_submission(submission, {"job": job}, [], [fault], lease_s=20))


@pytest.mark.slow
def test_a_pool_of_several_hosts_loses_nothing_in_a_short_storm(tmp_path):
    if reason := why_not_isolated():
        pytest.skip(reason)
    command = [sys.executable, "-m", "chaos", *SHORT_FORM.split(), "--evidence", tmp_path]
    result = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    totals = result.stdout.splitlines()[-1]
    assert "on 4 hosts, 20 faults" in totals
    assert all(kind in totals for kind in ("kill", "crash", "cut", "fill", "hold"))


def test_a_job_may_run_again_after_its_starter_died():
    assert judge(RERUN) == ""


def test_a_refused_submit_may_leave_nothing():
    assert judge(NEVER_SEEN, is_acknowledged=False) == ""


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        (NEVER_SEEN, "in history 0 times"),
        (RERUN._replace(history=[AD, AD]), "in history 2 times"),
        (RERUN._replace(outputs=[f"first {INPUT}\n", f"second {INPUT}\n"]), "not those of one whole run"),
        (RERUN._replace(outputs=[f"first {INPUT}\n"] * 2), "not those of one whole run"),
        (RERUN._replace(logged_code=3), "the log 3"),
        (RERUN._replace(history=[{**AD, "ExitCode": 3}]), "history says 3"),
        (RERUN._replace(history=[{**AD, "JobRunCount": 1}]), "more than the schedd knows"),
        (RERUN._replace(history=[{**AD, "NumJobStarts": 1}]), "not every start is counted"),
        (RERUN._replace(runs=[SECOND, FIRST]), "again after the accepted run"),
        (RERUN._replace(events=[0, 1, 4, 1, 5, 5]), "its events"),
        (RERUN._replace(events=[0, 1, 5]), "its events"),
    ],
)
def test_each_disagreement_is_caught(job, complaint):
    assert complaint in judge(job)


def test_a_parallel_job_needs_the_outputs_of_every_node():
    submission = Submission("s", "central", {"0": [], "1": []}, False, True, is_parallel=True)
    first = RERUN._replace(history=[{**AD, "ExitCode": 0}])
    nodes = {"0": first, "1": RERUN._replace(history=[], outputs=[f"first {INPUT}\n"] * 2)}
    (complaint,) = judge_submission(submission, nodes, [], [], lease_s=20)
    assert "of 1 are not those of the last" in complaint


def test_a_dead_startd_excuses_no_second_run():
    assert "without a cause" in judge(RERUN, DEAD_STARTER._replace(daemon="startd"))


@pytest.mark.parametrize(("end", "is_excused"), [(None, True), (10.5, False)])
def test_a_hold_excuses_a_second_run_only_if_the_first_had_not_ended(end, is_excused):
    job = RERUN._replace(runs=[FIRST._replace(end=end), SECOND])
    verdict = judge(job, Fault("hold", "central", "schedd", start=11.0, end=11.5), is_in_place=True)
    assert ("without a cause" not in verdict) == is_excused


def test_a_cut_link_excuses_no_two_runs_at_once():
    overlapping = RERUN._replace(runs=[FIRST._replace(start=0.0, end=12.5), SECOND])
    assert "alive together" in judge(overlapping, Fault("cut", "execute1", start=0.0, end=30.0))


def test_a_node_that_starts_before_its_parent_ends_is_caught():
    assert "before its parent" in judge(RERUN, parents=["job"])

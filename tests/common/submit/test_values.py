"""Truth values, lengths of time and units, in submit files and in edits."""

import pytest

from pybatchd.common.base.durations import parse_duration
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, evaluate, parse_line_form, unparse
from pybatchd.common.job.environment import job_environment
from pybatchd.common.submit.editing import edits_for


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *{"90": 90, "1.5h": 5400, "1h 30m": 5400, "2 Days": 172800, "00:30:00": 1800}.items(),
        *{"1-12:00:00": 129600, "1+00:00:01": 86401, "100:00:00": 360000}.items(),
        *dict.fromkeys(["", "30:00", "1h30", "5m 1h", "2 months", "-5", "1:60:00", "1,5h", "nan"]).items(),
    ],
)
def test_a_length_of_time_is_read_unless_it_is_ambiguous(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("keyword", "attribute"),
    [
        ("allowed_job_duration", "AllowedJobDuration"),
        ("allowed_execute_duration", "AllowedExecuteDuration"),
        ("job_lease_duration", "JobLeaseDuration"),
        ("job_max_vacate_time", "JobMaxVacateTime"),
        ("kill_sig_timeout", "KillSigTimeout"),
        ("max_job_retirement_time", "MaxJobRetirementTime"),
        ("deferral_window", "DeferralWindow"),
        ("+AllowedJobDuration", "AllowedJobDuration"),
    ],
)
def test_every_keyword_for_a_length_of_time_takes_units_and_clock_form(desk, keyword, attribute):
    for text in ("30m", "00:30:00", "1800"):
        assert desk.job(f"deferral_time = 5\n{keyword} = {text}")[attribute] == 1800
        assert edits_for(keyword, text) == {attribute: 1800}


@pytest.mark.parametrize(
    "line",
    [
        "periodic_hold = {}",
        "on_exit_remove = {}",
        "requirements = {}",
        "leave_in_queue = {}",
        "transfer_executable = {}",
        "getenv = {}",
        "retry_until = {}",
        "+WantX = {}",
        "if {}\narguments = a\nendif",
    ],
)
def test_yes_and_on_mean_true_and_no_and_off_mean_false(desk, line):
    true, false = (desk.job(line.format(word)) for word in ("true", "false"))
    assert true != false
    assert [desk.job(line.format(word)) for word in ("Yes", "on", "NO", "off")] == [true, true, false, false]


def test_yes_and_no_work_inside_an_expression_and_a_scoped_or_quoted_name_is_still_an_attribute():
    ad = ClassAd({"Ready": True, "No": 5})
    assert evaluate(parse_line_form("Ready == yes && !no"), ad) is True
    assert evaluate(parse_line_form(unparse(parse_line_form("MY.no + 'no'"))), ad) == 10


def test_getenv_yes_copies_the_environment(desk):
    assert job_environment(desk.job("getenv = yes")) == {"HOME": "/home/user"}


def test_the_start_folder_limits_and_checkpoint_signal_reach_the_ad(desk):
    job = desk.job(
        "remote_initialdir = /data\ncoresize = 1M\nstack_size = unlimited\n+RequestMemory = 2G\n"
        '+SuccessCheckpointExitSignal = "SIGUSR2"\n+NiceUser = true'
    )
    names = "RemoteIwd CoreSize StackSize RequestMemory SuccessCheckpointExitSignal AcctGroup".split()
    assert [job[name] for name in names] == ["/data", 2**20, -1, 2048, 12, "nice-user"]


@pytest.mark.parametrize(
    ("name", "text", "changes"),
    [
        ("request_memory", "1G", {"RequestMemory": 1024}),
        ("requestdisk", "1M", {"RequestDisk": 1024}),
        ("priority", "-3", {"JobPrio": -3}),
        ("batch_name", "my run", {"JobBatchName": "my run"}),
        ("arguments", "a it's", {"Arguments": "a 'it''s'", "Args": ""}),
        ("Arguments", 'strcat("a", ProcId)', {"Arguments": Expr('strcat("a",ProcId)')}),
        ("Project", '"genome"', {"Project": "genome"}),
        ("+RequestMemroy", "1", {"RequestMemroy": 1}),
    ],
)
def test_an_edit_takes_a_keyword_or_an_attribute(name, text, changes):
    assert edits_for(name, text) == changes


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("RequestMemroy", "1", "Did you mean RequestMemory"),
        ("request_memroy", "1", "Did you mean request_memory"),
        ("request_memory", "1,5G", "comma"),
        ("OutputDirectory", '"a"', "not supported"),
        ("universe", "local", "cannot be changed"),
        ("hold", "true", "pyhold"),
        ("JobPrio", "1.5", "not a whole number"),
        ("priority", "-1.5", "not a whole number"),
        ("JobMaxRetries", "2.5", "not a whole number"),
    ],
)
def test_an_edit_that_would_have_no_effect_is_refused(name, text, message):
    with pytest.raises(UserError, match=message):
        edits_for(name, text)

"""pyq -userlog and pyhistory -userlog, which need no pool."""

import json
from xml.etree import ElementTree

import pytest

from pybatchd.commands import pyhistory, pyq
from pybatchd.common.userlog.events import Event, EventType
from pybatchd.common.userlog.writer import format_event

START = 1_800_000_000


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("PYBATCHD_HOME", str(tmp_path / "no pool"))
    events = [
        *((EventType.SUBMIT, proc, 0, {}) for proc in range(4)),
        (EventType.EXECUTE, 1, 5, {}),
        (EventType.JOB_EVICTED, 1, 15, {}),
        (EventType.EXECUTE, 1, 20, {}),
        (EventType.JOB_TERMINATED, 1, 27, {"TerminatedNormally": True, "ReturnValue": 3}),
        (EventType.EXECUTE, 1, 20, {}),
        (EventType.JOB_ABORTED, 0, 30, {"Reason": "by request"}),
        (EventType.JOB_HELD, 2, 31, {"HoldReason": "no input"}),
    ]
    path = tmp_path / "job.log"
    path.write_text(
        "".join(format_event(Event(n, 7, proc, START + at, d)) for n, proc, at, d in events), "utf-8"
    )
    return str(path)


def test_history_shows_the_ended_jobs_of_a_log_with_the_latest_first(log, capsys):
    assert (
        pyhistory.main(["-userlog", log, "-af", "ProcId", "JobStatus", "ExitCode", "RemoteWallClockTime"])
        == 0
    )
    assert capsys.readouterr().out.splitlines() == ["0 3 undefined 0.0", "1 4 3 17.0"]


def test_the_queue_of_a_log_can_be_selected_and_counted(log, capsys):
    assert pyq.main(["-userlog", log, "-hold", "-af:j", "HoldReason"]) == 0
    assert capsys.readouterr().out == "7.2 no input\n"
    assert pyq.main(["-userlog", log, "7.1", "7.3"]) == 0
    assert "2 jobs; 1 completed, 0 removed, 1 idle" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"), [(["-why"], "-why needs a schedd"), (["alice"], "does not say who owns")]
)
def test_what_a_log_cannot_tell_is_refused(log, capsys, words, cause):
    assert pyq.main(["-userlog", log, *words]) == 1
    assert cause in capsys.readouterr().err


def test_a_file_of_ads_prints_as_xml_in_which_text_stays_text(tmp_path, capsys):
    path = tmp_path / "history"
    ad = 'ClusterId = 3\nJobStatus = 4\nOwner = "{}"\nArgs = "<b> & /Expr(1)/"\nRank = Memory > 1\n*** end\n'
    path.write_text(ad.format("ann") + ad.format("bob"), "utf-8")
    assert pyhistory.main(["-file", str(path), "bob", "-xml", "-attributes", "Args,Rank,JobStatus"]) == 0
    (job,) = ElementTree.fromstring(capsys.readouterr().out)
    values = {each.get("n"): (each[0].tag, each[0].text) for each in job}
    assert values == {"Args": ("s", "<b> & /Expr(1)/"), "JobStatus": ("i", "4"), "Rank": ("e", "Memory > 1")}


def test_json_keeps_equal_values_of_different_types_apart_and_indents_nested_ones(tmp_path, capsys):
    texts = ["1", "true", "1.0", "0.0", "-0.0", '{ 1,[ a = "x" ],{} }']
    (path := tmp_path / "ads").write_text("".join(f"JobStatus = 4\nA = {text}\n\n" for text in texts))
    assert pyhistory.main(["-file", str(path), "-forwards", "-json"]) == 0
    values = [1, True, 1.0, 0.0, -0.0, [1, {"a": "x"}, []]]
    ads = (json.dumps({"A": value, "JobStatus": 4}, indent=2) for value in values)
    assert capsys.readouterr().out == "[\n" + "\n,\n".join(ads) + "\n]\n"

"""Inputs that once took unbounded time or memory, and large ones that must go on working."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, evaluate
from pybatchd.common.dag import building, check_dag
from pybatchd.common.job.match_macros import expand_match_macros, matched_values
from pybatchd.common.macros import limits
from pybatchd.common.submit import submit_file
from pybatchd.userlog.records import RecordSplitter
from support.config_home import load_text
from support.submitting import Desk

LARGE = "large = xxxxxxxx\n" + "large = $(large)$(large)\n" * 14
SLOW_PATTERN = "^(a|aa)+$"
HARD_NAME = "a" * 70 + "b"


@pytest.fixture
def small_totals(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TOTAL_CHARS", 2**20)
    monkeypatch.setattr(limits, "MAX_TOTAL_REFERENCES", 1000)


def repeated(line, times=50):
    return "".join(line.format(n=n) + "\n" for n in range(times))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(repeated("b{n} = xxxxxxxx\n" + "b{n} = $(b{n})$(b{n})\n" * 14), id="self-references"),
        pytest.param(LARGE + repeated("warning : $(large)"), id="warnings"),
        pytest.param(LARGE + repeated('+A{n} = "$(large)"'), id="attributes"),
        pytest.param(LARGE + '+A = "$(large)$(Process)"\nqueue 50', id="jobs"),
        pytest.param(LARGE + repeated("queue 0 in ($(large))"), id="items"),
        pytest.param(LARGE + repeated("large = $(large)x\nqueue 0"), id="kept copies"),
        pytest.param("wide = " + "$(none)" * 500 + "\n" + repeated("if $(wide)1\nendif"), id="conditions"),
        pytest.param("sum = 1" + " + 1" * 2000 + "\n" + repeated("+A{n} = $INT(sum)"), id="evaluations"),
    ],
)
def test_values_within_the_limits_are_refused_when_they_are_too_many(tmp_path, small_totals, text):
    with pytest.raises(UserError, match=r"job\.sub:\d+: Together, this file's macros pass the limit"):
        Desk(tmp_path).jobs(text)


def test_a_list_may_grow_a_line_at_a_time(tmp_path, small_totals):
    text = "names = first\n" + repeated("names = $(names) name{n}", 2000) + '+Names = "$(names)"'
    assert len(Desk(tmp_path).job(text)["Names"].split()) == 2001


def test_more_jobs_may_use_more_references(tmp_path, small_totals):
    assert Desk(tmp_path).jobs("+N = $(Process)\nqueue 2000")[-1]["N"] == 1999


def test_ever_more_macros_between_queue_statements_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(submit_file, "MAX_KEPT_MACROS", 10_000)
    with pytest.raises(UserError, match="Counted at each queue statement"):
        Desk(tmp_path).jobs(repeated("name{n} = 1\nqueue", 200))


@pytest.mark.parametrize("opener", ["$$([", "$$(A:"])
def test_many_unclosed_match_macros_stay_as_they_are(opener):
    job, slot = ClassAd({"Args": "$$(Memory)" + opener * 200_000}), ClassAd({"Memory": 8})
    assert expand_match_macros(job, slot) == {"Args": "8" + opener * 200_000}
    assert matched_values(job, slot) == {"MATCH_Memory": 8}


@pytest.mark.parametrize(("value", "uses"), [("x" * 2**20, 5), ("x", 10_001)], ids=["size", "number"])
def test_match_macros_cannot_blow_a_job_up(value, uses):
    with pytest.raises(UserError, match="pass the limit"):
        expand_match_macros(ClassAd({"A": value, "Args": "$$(A)" * uses}), ClassAd())


def test_a_long_splice_name_cannot_be_repeated_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "MAX_NAME_CHARS", 10_000)
    (tmp_path / "inner.dag").write_text(repeated("JOB N{n} job.sub"), encoding="utf-8")
    (tmp_path / "flow.dag").write_text(f"SPLICE {'s' * 1000} inner.dag\n", encoding="utf-8")
    (fault,) = check_dag("flow.dag", str(tmp_path)).faults()
    assert "more than 10,000 characters" in fault.problem


def test_a_slow_pattern_for_config_files_is_refused(tmp_path):
    (tmp_path / HARD_NAME).touch()
    with pytest.raises(UserError, match=r"site\.conf:2: LOCAL_CONFIG_DIR_EXCLUDE_REGEXP takes too long"):
        load_text(
            tmp_path, f"LOCAL_CONFIG_DIR = {tmp_path}\nLOCAL_CONFIG_DIR_EXCLUDE_REGEXP = {SLOW_PATTERN}"
        )


def test_a_no_break_space_in_a_config_file_is_named_as_the_cause(tmp_path):
    with pytest.raises(UserError, match="no-break space"):
        load_text(tmp_path, "if\xa0defined START\nendif")


def test_a_slow_pattern_for_a_dump_is_refused(pool):
    pool.configure(f"{HARD_NAME} = 1")
    assert "takes too long" in pool.run("pyconfig_val", "-dump", SLOW_PATTERN, status=1).stderr


def test_a_chain_of_10000_terms_is_matched_run_and_shown(pool):
    chain = " || ".join(f"N == {n}" for n in range(10_000))
    pool.start()
    pool.submit(f"executable = /bin/true\n+N = 9999\nrequirements = {chain}\nhold = true\nqueue")
    assert chain in pool.run("pyq", "-long").stdout
    # One argument has at most 128 KiB on Linux.
    assert pool.run("pyq", "-constraint", chain.replace(" ", ""), "-af", "N").stdout == "9999\n"
    pool.run("pyrelease", "1")
    pool.run("pyq", "-better-analyze", "1.0", status=None)
    assert pool.wait_for_history(1)["ExitCode"] == 0


def test_a_character_with_some_bytes_escaped_is_that_character():
    assert evaluate(Expr('"\udcc3\\251"')) == "é"


@pytest.mark.parametrize("cut", range(36, 50))
def test_a_log_with_doubled_returns_gives_its_event_wherever_it_is_cut(cut):
    log, splitter = b"008 (1.0.0) 2026-01-01 00:00:00 note\r\r\n...\r\r\n", RecordSplitter()
    records = splitter.feed(log[:cut], 0) + splitter.feed(log[cut:], 0)
    assert [record.body for record in records] == ["note\n"]

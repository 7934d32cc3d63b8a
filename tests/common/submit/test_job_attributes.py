import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.arguments import job_arguments, join_arguments
from pybatchd.common.job.environment import job_environment, join_environment
from pybatchd.common.job.files import parse_remaps, split_file_list
from pybatchd.common.job.match_macros import expand_match_macros

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
words = st.text("a '\"\\\t\n=;\u00a0", max_size=6)
SLOT = ClassAd({"Name": "slot1@host", "Cpus": 4, "Twice": Expr("Cpus * 2")})


@seeded
@given(st.lists(words, max_size=4))
def test_any_arguments_survive_the_ad(arguments):
    assert job_arguments(ClassAd({"Arguments": join_arguments(arguments)})) == arguments


@seeded
@given(st.dictionaries(st.text("a. '", min_size=1, max_size=3), words, max_size=3))
def test_any_environment_survives_the_ad(variables):
    assert job_environment(ClassAd({"Environment": join_environment(variables)})) == variables


def test_the_old_syntaxes_have_no_quoting():
    ad = ClassAd({"Args": "'a b'", "Env": "A='x y'; B=2"})
    assert job_arguments(ad) == ["'a", "b'"]
    assert job_environment(ad) == {"A": "'x y'", "B": "2"}


def test_file_names_may_hold_spaces_and_escaped_separators():
    assert split_file_list(" a b.txt ,, set/ ,") == ["a b.txt", "set/"]
    assert parse_remaps(r"a = out/a; b\;c = x\=y; a = later;") == {"a": "out/a", "b;c": "x=y"}
    with pytest.raises(UserError, match="name = new name"):
        parse_remaps("a = b; c")


def test_match_macros_take_values_from_the_slot():
    job = ClassAd(
        {
            "Arguments": "$$(name) $$(Twice) $$(Absent:none) $$([TARGET.Cpus + MY.Extra]) $$(DOLLARDOLLAR)",
            "Places": Expr('{ "$$(Name)" }'),
            "Extra": 1,
            "LastHoldReason": "$$(Absent) has no value",
        }
    )
    assert expand_match_macros(job, SLOT) == {
        "Arguments": "slot1@host 8 none 5 $$",
        "Places": Expr('{ "slot1@host" }'),
    }


def test_a_match_macro_without_a_value_is_named():
    with pytest.raises(UserError, match=r"\$\$\(Absent\) has no value"):
        expand_match_macros(ClassAd({"Cmd": "run.$$(Absent)"}), SLOT)


def test_a_users_note_for_the_submit_event_reaches_the_job(desk):
    assert desk.job("submit_event_user_notes = second try")["SubmitEventUserNotes"] == "second try"
    assert desk.warnings == []

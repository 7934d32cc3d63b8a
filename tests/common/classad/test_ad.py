import pickle
import subprocess
import sys

import pytest

from pybatchd.common.classad import UNDEFINED, ClassAd, Expr, attribute_from, evaluate, referenced_closure


def test_a_name_is_found_in_any_case_and_keeps_its_spelling():
    ad = ClassAd({"RequestCpus": 1})
    ad["REQUESTCPUS"] = 4
    assert ad.own() == {"RequestCpus": 4}
    assert ad["requestcpus"] == 4
    del ad["requestCPUS"]
    assert "RequestCpus" not in ad
    with pytest.raises(KeyError):
        del ad["RequestCpus"]


def test_of_two_spellings_in_one_mapping_the_later_wins():
    assert ClassAd({"a": 1, "A": 2}).own() == {"A": 2}


def test_changing_an_ad_changes_neither_its_source_nor_an_ad_with_the_same_names():
    source = {"A": 1, "B": 2}
    changed, twin = ClassAd(source), ClassAd(source)
    changed["C"] = 3
    assert changed.pop("a") == 1
    assert (twin.get("a"), twin.get("c"), source) == (1, None, {"A": 1, "B": 2})


def test_a_job_inherits_from_its_cluster_and_expressions_see_the_job():
    cluster = ClassAd({"Size": 1, "Twice": Expr("Size * 2")})
    job = ClassAd({"size": 5}, parent=cluster)
    assert job.evaluate("twice") == 10
    assert job.flat() == {"Size": 5, "Twice": Expr("Size * 2")}
    assert job.pop("Twice") is None
    assert job.copy().parent is cluster


def test_ads_are_equal_only_if_the_types_are():
    assert ClassAd({"a": 1}) == ClassAd({"A": 1})
    assert ClassAd({"a": 1}) != ClassAd({"a": True})


def test_typed_getters_evaluate_and_fall_back():
    ad = ClassAd({"Age": Expr("time() - TARGET.Born"), "Name": "x", "Load": 2.9, "Odd": Expr('real("NaN")')})
    assert ad.integer("Age", target=ClassAd({"Born": 40}), now=100) == 60
    assert (ad.integer("Name", 7), ad.string("Load", "none"), ad.boolean("Gone", True)) == (7, "none", True)
    assert (ad.integer("Load"), ad.number("Odd", 1.0), ad.integer("Odd", 3)) == (2, 1.0, 3)
    assert ad.evaluate("Gone") is UNDEFINED


def test_changing_a_result_does_not_change_the_next_one():
    evaluate(Expr("{1, 2}")).append(3)
    assert evaluate(Expr("{1, 2}")) == [1, 2]


def test_an_expression_is_immutable_and_can_be_pickled():
    expr = Expr("A + 1")
    with pytest.raises(AttributeError):
        expr.text = "2"
    assert pickle.loads(pickle.dumps(expr)) == expr


def test_only_plain_literals_fold_to_python_values():
    texts = ["-5", "2.5", "TRUE", '"a\\n"', "undefined", "1 + 1", "{1}", "1 +"]
    assert [attribute_from(Expr(text)) for text in texts] == [-5, 2.5, True, "a\n", *map(Expr, texts[4:])]


def test_references_reach_through_scopes_and_other_attributes():
    ad = ClassAd(
        {"A": Expr('TARGET.Cpus > MY.B && MY["C"] && eval("D")'), "B": Expr("A + E"), "F": Expr("G")}
    )
    assert referenced_closure(ad, ["A"]) == {"a", "b", "c", "d", "e", "cpus"}


def test_reading_literals_loads_neither_the_parser_nor_any_library():
    script = (
        "import sys; from pybatchd.common.classad import ClassAd; ClassAd({'A': 1}).integer('a');"
        "print({'regex', 'attrs', 'pybatchd.common.classad.parser'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], encoding="utf-8").strip() == "set()"

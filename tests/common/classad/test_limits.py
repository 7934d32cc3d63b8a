import gc
import time

import pytest

from pybatchd.common.classad import ERROR, ClassAd, Expr, ParseError, decide, evaluate, parse, parse_line_form
from pybatchd.common.classad.limits import MAX_NESTING, MAX_TEXT_LENGTH, MAX_TOKENS, TextCache

TERMS = range(10_000)
BIG = "x" * 1_000_000


def doubling(first, step):
    """A1 is made of A0 twice, A2 of A1 twice, and so on up to A60."""
    return ClassAd({"A0": first} | {f"A{n + 1}": Expr(step.replace("@", f"A{n}")) for n in range(60)})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        pytest.param(" || ".join(f"(N == {n})" for n in TERMS), True, id="or"),
        pytest.param(" && ".join(f"N >= {n}" for n in TERMS), True, id="and"),
        pytest.param(" + ".join("1" for _ in TERMS), 10_000, id="sum"),
        pytest.param("".join(f"N == {n} ? {-n} : " for n in TERMS) + "0", -9999, id="conditional"),
        pytest.param("Gone ?: " * 10_000 + "N", 9999, id="default"),
    ],
)
def test_ten_thousand_terms_are_ordinary_input(text, value):
    assert evaluate(parse_line_form(text), ClassAd({"N": 9999})) == value


@pytest.mark.parametrize(("opener", "closer"), [("(", ")"), ("int(", ")"), ("-", ""), ("true ? ", " : 0")])
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(opener, closer):
    assert evaluate(parse(opener * MAX_NESTING + "N" + closer * MAX_NESTING), ClassAd({"N": 1})) == 1
    with pytest.raises(ParseError, match="nested more than"):
        parse(opener * 5000 + "N" + closer * 5000)


def test_operators_count_toward_the_depth_of_a_tree():
    with pytest.raises(ParseError, match="nested more than"):
        parse_line_form("(" * 100 + "1" + " * 1 + 1 << 1 < 1 == 1 & 1 ^ 1 | 1 && 1 || 1)" * 100)


def test_a_policy_first_compiled_deep_in_the_stack_still_works_afterwards():
    policy = Expr("(" * 100 + "77" + ")" * 100)
    ad = ClassAd({"A0": policy} | {f"A{n + 1}": Expr(f"A{n} + 0") for n in range(190)})
    ad.evaluate("A190")
    assert evaluate(policy) == 77


def test_oversized_text_is_refused_with_its_limit():
    with pytest.raises(ParseError, match=f"{MAX_TEXT_LENGTH:,} characters"):
        parse('"' + "x" * MAX_TEXT_LENGTH + '"')
    with pytest.raises(ParseError, match=f"{MAX_TOKENS:,} tokens"):
        parse("1+" * MAX_TOKENS + "1")


@pytest.mark.parametrize(
    ("first", "step"),
    [
        (1, "@ + @"),
        ("x", "strcat(@, @)"),
        (1, "{@, @}"),
        ("xx", 'replaceAll("x", @, @)'),
        ("x", "join(@, {1, 2, 3})"),
        (1, 'eval("@ + @")'),
        (1, "sum(evalInEachContext(@ + 1, {[], []}))"),
        (Expr("Big == Big"), "@ && @"),
        (Expr('regexp("y", Big)'), "@ || @"),
    ],
)
def test_an_expression_that_exceeds_a_limit_gives_error(first, step):
    ad = doubling(first, step)
    ad["Big"] = BIG
    assert ad.evaluate("A60") is ERROR


def test_the_diagnosis_of_an_exceeded_limit_names_the_limit_and_the_attribute():
    fault = decide(Expr("A60 > 0"), doubling(1, "@ + @")).fault
    assert fault == "ERROR because it needs more than 1,000,000 steps, in A60"


def test_a_list_that_holds_itself_gives_error():
    assert ClassAd({"L": Expr("{L}")}).evaluate("L") is ERROR


@pytest.mark.parametrize(
    "pattern", ["^(a|aa)+$", "((a{9999}){9999}){9999}", "(?x)(a{999} #)\\n){999}", "(" * 5000]
)
def test_a_slow_or_huge_pattern_gives_error(pattern):
    assert evaluate(Expr(f'regexp("{pattern}", "{"a" * 60}!")')) is ERROR


def test_the_cache_does_not_grow_without_end():
    cache = TextCache(len)
    assert all(cache[f"{n:1000}"] == 1000 for n in range(5000))
    assert len(cache) < 1100


@pytest.mark.parametrize(
    ("text", "value"), [('regexp("b", "abab")', True), ('replaceAll("b", "abab", "c")', "acac")]
)
def test_a_long_garbage_collection_is_not_charged_to_a_pattern(monkeypatch, request, text, value):
    # Other tests raise the threshold, and the regex library's own timeout counts the time to reach it.
    thresholds = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*thresholds))
    gc.set_threshold(100)

    def clock():
        # Enough new objects to start a collection, each of which counts as a second.
        [[] for _ in range(2 * gc.get_threshold()[0])]
        return sum(each["collections"] for each in gc.get_stats())

    monkeypatch.setattr(time, "thread_time", clock)
    assert evaluate(Expr(text)) == value
    assert gc.isenabled()

import pytest

from pybatchd.common.classad import ClassAd, Decision, Expr, decide, evaluate, holds, matches, set_debug_sink

SLOT = ClassAd(
    {
        "Memory": 4096,
        "Word": "yes",
        "Alias": Expr("Word"),
        "Age": Expr("time() - JobStart"),
        "Ratio": Expr("Memory / 0"),
        "Ping": Expr("Pong + 1"),
        "Pong": Expr("Ping"),
        "Broken": Expr("1 +"),
    }
)


@pytest.mark.parametrize(("policy", "yes"), [(True, True), (0, False), (0.5, True), (Expr("Memory"), True)])
def test_booleans_and_numbers_decide_without_fault(policy, yes):
    assert decide(policy, SLOT) == Decision(yes, None)
    assert holds(policy, SLOT) is yes


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        ("Age > 60", "UNDEFINED because JobStart is not defined"),
        (
            "(isUndefined(Harmless) || Unread) && TARGET.Gpus > 0",
            "UNDEFINED because TARGET.Gpus is not defined",
        ),
        ("ifThenElse(Memory > 0, Taken, NotTaken)", "UNDEFINED because Taken is not defined"),
        ("floor(Gone) > 1", "ERROR because Gone is not defined"),
        ("Alias", "a string, from Word"),
        ("Word > 1", "ERROR from Word > 1, where Word is a string"),
        ("Ratio > 1", "ERROR from Memory / 0 in Ratio, where Memory is an integer"),
        ("isError(Ping)", "a circular reference through Ping"),
        ("sizeOf(Word)", "ERROR because there is no function sizeOf"),
        ("Broken", "ERROR because Broken does not parse: expected a value, but found the end"),
        ("1 1", "ERROR because the expression does not parse"),
    ],
)
def test_a_faulty_policy_counts_as_false_and_names_its_cause(policy, fault):
    decision = decide(Expr(policy), SLOT)
    assert not decision.yes
    assert not holds(Expr(policy), SLOT)
    assert decision.fault.startswith(fault)


def test_a_match_needs_the_requirements_of_both_ads():
    job = ClassAd({"Owner": "ada", "Requirements": Expr("TARGET.Memory >= 1024")})
    slot = ClassAd({"Memory": 4096, "Requirements": Expr('Owner == "ADA"')})
    assert matches(job, slot)
    assert not matches(ClassAd({"Owner": "bob"}, parent=job), slot)
    assert not matches(job, ClassAd({"Memory": 512}, parent=slot))
    assert not matches(job, ClassAd({"Memory": 4096}))


def test_the_given_time_is_the_only_clock():
    assert evaluate(Expr("{time(), CurrentTime, TARGET.CurrentTime}"), SLOT, SLOT, now=12.7) == [12, 12, 12]


def test_debug_reports_the_steps_that_were_taken():
    lines = []
    set_debug_sink(lines.append)
    try:
        assert evaluate(Expr("debug(Memory > 1 || Unread)"), SLOT) is True
    finally:
        set_debug_sink(None)
    assert lines == ["Memory --> 4096", "Memory > 1 --> true", "Memory > 1 || Unread --> true"]

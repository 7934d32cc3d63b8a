import pytest

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros import MacroTable, Reader, Trace

MACROS = """
N = 3
EMPTY =
HALF = 1.5
WORD = hello
QUOTED = "a b.c"
P = /x/y/z/a.tar.gz
LIST = a, b c, d
"""


def table_of(text, **environment):
    table = MacroTable(environment, cwd="/work")
    Reader(table).read(text, "file")
    return table


# The answers are those of HTCondor 25.7.2.
@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(X:a:b) $(X:$(Y:$(N))) $(X:$INT(N,%03d))", "a:b 3 003"),
        ("$$(N) $$($(N)) $$$(N) $$INT(N) $$([$(N)+1])", "$$(N) $$(3) $$3 $$INT(N) $$([3+1])"),
        ("$(a-b) $(N?) $INT(N $Fz(P)", "$(a-b) $(N?) $INT(N $Fz(P)"),
        ("$INT(N,%d%%) $INT(N,%ld) $INT(N,%#o) $INT(-1,%x) $INT(N,%+d)", "3% 3 03 ffffffff +3"),
        ("$REAL(N) $REAL(1/3.0) $REAL(1e20) $REAL(N,%g)", "3 0.3333333333333333 1E+20 3.0"),
        ("$STRING(QUOTED) $STRING(WORD,%.3s) $STRING(X)", "a b.c hel X"),
        ("$EVAL(1+2) $EVAL(1>0) $EVAL(X) $EVAL(HALF)", "3 true undefined 1.500000000000000E+00"),
        ("$SUBSTR(WORD,N) $SUBSTR(WORD,-30,2) [$SUBSTR(WORD,1,0)$SUBSTR(X,1)]", "lo he []"),
        ("$CHOICE(1,LIST) $CHOICE(1,a,,b) $CHOICE(1,a,$(N)) $RANDOM_CHOICE(N)", "b c b 3 3"),
        ("$Fddd(P) $Fpx(P) $Fdnb(P) $Fn(QUOTED) $Fn(.rc)", "x/y/z/ /x/y/z/a.tar.gz z/a.tar a b .rc"),
        ("$BASENAME(P, .GZ) $Fq(EMPTY) $Ff(./a)", 'a.tar "" /work/a'),
        ("$ENV(LAB) $ENV(X:$(N)) [$ENV(BLANK:d)]", "3 3 []"),
    ],
)
def test_references_and_functions_expand_as_in_htcondor(text, expanded):
    assert table_of(MACROS, LAB="$(N)", BLANK="").expand(text) == expanded


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$INT(WORD)", '"hello" is not a number'),
        ("$INT(1e999)", "is not a number"),
        ("$INT($(N) + 1)", "cannot stand here"),
        ("$INT(N,%s)", "is not a format"),
        ("$INT(N,%d%d)", "is not a format"),
        ("$INT(N,%999999999d)", "wider than the limit"),
        ("$SUBSTR(WORD)", "the start is missing"),
        ("$CHOICE(3,LIST)", "a list of 3 has no item 3"),
        ("$CHOICE(0,X)", 'no macro is named "X"'),
        ("$RANDOM_CHOICE()", "nothing to choose from"),
        ("$RANDOM_INTEGER(5,4)", "the range is empty"),
        ("$EVAL(1 +)", "is not an expression"),
    ],
)
def test_a_bad_call_is_reported_at_the_line_that_makes_it(text, cause):
    table = table_of(f"OUTER = $(INNER)\nINNER = {text}\n{MACROS}")
    with pytest.raises(UserError, match=cause) as refusal:
        table.value("OUTER")
    assert refusal.value.where == Location("file", 2)


def test_a_jobs_variables_win_over_the_table_and_the_trace_shows_what_was_read():
    table = table_of("out = $(stem).$(Process)$(unset)\nstem = $(Item)\nitem = unused")
    trace = Trace()

    assert table.value("OUT", variables={"process": "7", "item": "x"}, trace=trace) == "x.7"
    assert trace.names == {"out", "stem", "item", "process", "unset"}
    assert not trace.random


def test_a_random_value_stays_on_its_steps_and_shows_in_the_trace():
    trace = Trace()
    drawn = {MacroTable().expand("$RANDOM_INTEGER(0, 9, 4)", trace=trace) for _ in range(200)}
    assert drawn == {"0", "4", "8"}
    assert trace.random


def test_a_default_may_have_any_characters():
    assert table_of("A = $(X:run-1) $(Y:--n=$(Z:2))").value("A") == "run-1 --n=2"


def test_a_macro_may_pass_its_earlier_value_through_a_function_or_a_default():
    assert table_of("A = in/a.txt\nA = $Fn(A)\nA = $(X:$(A))!").value("A") == "a!"


def test_a_literal_path_keeps_its_dollar_signs():
    table = table_of("A = no\nLOG = $(DIR)/log")
    table.define_literal("DIR", "/tmp/$(A)$$", Location("test"))
    assert table.value("LOG") == "/tmp/$(A)$$/log"


def test_a_copy_does_not_see_later_definitions():
    table = table_of("A = 1")
    earlier = table.copy()
    table.define("A", "2", Location("test"))
    assert (earlier.value("A"), table.value("A")) == ("1", "2")


def doubling(seed):
    return f"M0 = {seed}\n" + "".join(f"M{n + 1} = $(M{n})$(M{n})\n" for n in range(60)) + "A = $(M60)"


RUNAWAYS = {
    "loop": ("A = $(B)\nB = $INT(A)", "loop: A -> B -> A"),
    "long-chain": ("A = $(M0)\n" + "".join(f"M{n} = $INT(M{n + 1})\n" for n in range(500)), "limit of 100"),
    "deep-brackets": ("A = " + "$(" * 20_000 + "X" + ")" * 20_000, "limit of 100"),
    "doubling-text": (doubling("x" * 1000), "limit of 4,194,304 characters"),
    "doubling-nothing": (doubling(""), "limit of 100,000 macro references"),
    "doubling-itself": ("A = x\n" + "A = $(A)$(A)\n" * 60, "limit of 4,194,304 characters"),
}


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_a_runaway_expansion_is_refused_with_its_limit_and_a_line(kind):
    text, cause = RUNAWAYS[kind]
    with pytest.raises(UserError, match=cause) as refusal:
        table_of(text).value("A")
    assert refusal.value.where.line > 0

import sys

import pytest

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros import MacroTable, Reader, limits
from pybatchd.common.macros.templates import fill_arguments


def read(text, folder="", statement=None):
    reader = Reader(MacroTable(cwd=str(folder)), statement=statement)
    reader.read(text, "file")
    return reader


def python(code):
    return f'"{sys.executable}" -I -S -c "{code}"'


def test_every_definition_knows_the_line_where_it_starts(tmp_path):
    (tmp_path / "more").write_text("\nC = 3\n", encoding="utf-8")
    table = read("# note\nA = one \\\n two\nB @=end\nx\n@end\ninclude : more\n", tmp_path).table
    assert [(d.name, str(d.where)) for d in table.definitions()] == [
        ("A", "file:2"),
        ("B", "file:4"),
        ("C", "more:2"),
    ]


def test_a_submit_statement_takes_its_own_lines_and_reading_goes_on_after_them():
    seen = []

    def queue(line, lines):
        seen.append(line)
        while (item := lines.next_logical()).text != ")":
            seen.append(item.text)
        return True

    text = "if false\nqueue 9\nendif\nqueue a from ( x=1\n  # skipped\nb = 2\n)\nc = 3"
    table = read(text, statement=queue).table

    assert seen == [("queue a from ( x=1", Location("file", 4)), "b = 2"]
    assert [definition.name for definition in table.definitions()] == ["c"]


def test_plus_and_my_name_the_same_attribute_in_a_submit_file_and_minus_takes_it_back():
    table = read(
        "my.Count = 1\n+Count = $(MY.Count) + 1\n+Gone = 1\n-Gone =", statement=lambda *_: False
    ).table
    assert (table.value("MY.Count"), table.value("MY.Gone")) == ("1 + 1", "")


@pytest.mark.parametrize("line", ["arguments : x", "[section]", "output += x", "queue = 3", "use ROLE : X"])
def test_a_submit_file_refuses_what_htcondor_refuses_there(line):
    with pytest.raises(UserError, match=r"^file:2: "):
        read(f"a = 1\n{line}", statement=lambda *_: False)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("just words", "no equals sign"),
        ("NUM CPUS = 4", "no space in the name"),
        ("+A = 1", "cannot be a name"),
        ("A\u00a0= 1", r"\\xa0"),
        ("= 1", "name is missing"),
        ("include other.conf", "include : FILE"),
        ("include maybe : x", 'no option "maybe"'),
        ("A@=end", "A @=end"),
        ("A @=end", "only `@end`"),
        ("if 3 > 2\nendif", r"\$INT\(TEST\)"),
        ("if true", "Add `endif`"),
        ("error : needs $(OK) more", "needs 1 more"),
    ],
)
def test_a_mistake_names_its_line_and_a_remedy(line, advice):
    with pytest.raises(UserError, match=advice) as refusal:
        read(f"OK = 1\n{line}")
    assert refusal.value.where == Location("file", 2)


@pytest.mark.parametrize(
    ("condition", "answer"),
    [("version == 25.7", "y"), ("version > 25.7", "n"), ("version > 25.7.1", "y"), ("!version < 9.0", "y")],
)
def test_a_version_is_compared_as_far_as_it_is_written(condition, answer):
    assert read(f"if {condition}\nA = y\nelse\nA = n\nendif").table.value("A") == answer


def test_else_if_means_elif():
    reader = read("if false\nelse if false\nA = wrong\nelse if on\nA = right\nendif")
    assert (reader.table.value("A"), reader.warnings) == ("right", [])


def test_a_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "self").write_text("include : self\n", encoding="utf-8")
    with pytest.raises(UserError, match=r'^self:1: "self" includes itself'):
        read("include : self", tmp_path)


def test_includes_that_multiply_are_refused(tmp_path):
    for level in range(15):
        (tmp_path / str(level)).write_text(f"include ifexist : {level + 1}\n" * 10, encoding="utf-8")
    with pytest.raises(UserError, match="limit of 1,000 files"):
        read("include : 0", tmp_path)


def test_a_programs_output_is_read_in_both_spellings():
    program = python("print('A = $(A)x')")
    assert (
        read(f"include command : {program}\ninclude : {program} |".replace("$", "$(DOLLAR)")).table.value("A")
        == "xx"
    )


def test_a_program_runs_only_until_its_output_is_cached(tmp_path):
    read(f"include command into cache : {python('print(chr(65), chr(61), 1)')}", tmp_path)
    assert read("include command into cache : no-such-program", tmp_path).table.value("A") == "1"


@pytest.mark.parametrize(
    ("code", "cause"),
    [("raise SystemExit(3)", "exit status is 3"), ("while 1: print('#' * 65536)", "limit of 16 MiB")],
)
def test_a_program_that_fails_or_never_stops_printing_is_an_error(code, cause):
    with pytest.raises(UserError, match=cause):
        read(f"include command : {python(code)}")


def test_a_program_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COMMAND_SECONDS", 0.1)
    with pytest.raises(UserError, match="ran past the limit"):
        read(f"include command : {python('import time; time.sleep(600)')}")


def test_a_template_sees_its_arguments_in_every_form():
    template = "$(1)|$(2+)|$(0)|$(0#)|$(3?)$(4?)|$(4:none)|$(SLOT_$(1))"
    assert fill_arguments(template, "a, f(b, c), d") == "a|f(b, c), d|a, f(b, c), d|3|10|none|$(SLOT_a)"

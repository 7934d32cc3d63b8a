"""Each example in the manual passes the parser that would read it.

The README's and the tutorial's are run in test_first_steps.py. The Python and YAML examples are run with the
API, the clients and the dashboard. A `text` block is output or a diagram.
"""

import re
import shlex
from itertools import takewhile

import pytest
from manual.pages import PAGES, blocks_in, code_spans_of
from manual.reference import commands_by_title

from pybatchd.common.classad import Expr

COMMANDS = commands_by_title()
PROGRAMS = {title.split()[0] for title in COMMANDS}


def each(*languages):
    return pytest.mark.parametrize("block", blocks_in(*languages), ids=str)


@each("submit")
def test_a_submit_file_makes_jobs_without_a_warning(pool, block):
    [program] = re.findall(r"^executable *= *(\S+)$", block.text, re.MULTILINE)
    pool.write(program, "#!/bin/sh\n")
    pool.write("data/words.txt", "")
    pool.write("job.sub", re.sub(r"^queue \d+$", "queue 2", block.text, flags=re.MULTILINE))
    result = pool.run("pysubmit", "-dry-run", "-", "job.sub")
    assert "ProcId=0" in result.stdout.replace(" ", "")
    assert result.stderr == ""


@each("dag")
def test_a_dag_passes_the_checks_before_its_start(pool, block):
    for name in re.findall(r"\S+\.sub", block.text):
        pool.write(name, "shell = echo $(rate)\nqueue\n")
    pool.write("flow.dag", block.text)
    assert pool.run("pysubmit_dag", "-no_submit", "flow.dag").stderr == ""


@each("config")
def test_a_configuration_loads_without_a_warning(pool, block):
    pool.configure(block.text)
    assert pool.run("pyconfig_val", "-summary").stderr == ""


@each("classad")
def test_an_expression_parses(block):
    assert Expr(block.text).references


@each("python")
def test_a_python_example_is_on_a_page_whose_examples_are_run(block):
    assert block.page.name in ("python-api.md", "clients.md")
    compile(block.text, str(block), "exec")


@each("sh", "bat", "console")
def test_a_command_line_has_only_flags_that_exist(block):
    lines = block.text.replace("\\\n", "").splitlines()
    if block.language == "console":
        lines = [prompted[1] for line in lines if (prompted := re.fullmatch(r"\w*\$ (.*)", line))]
    for line in lines:
        for command, arguments in our_commands_in(line):
            command.parse(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_so_has_a_command_in_the_prose(page):
    for span in code_spans_of(page):
        for command, arguments in our_commands_in(span):
            # Prose may name a flag without its values.
            command.parse([*arguments, "VALUE", "VALUE"])


def our_commands_in(line):
    """Each with its arguments. Where Windows has its own form of a command, either one's flags will do."""
    if not any(program in line for program in PROGRAMS):
        return
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    for index, word in enumerate(words):
        is_a_value = index > 0 and words[index - 1].startswith("-")
        if (program := word.rpartition("/")[2]) in PROGRAMS and not is_a_value:
            rest = list(takewhile(lambda word: word.strip("|&;<>()"), words[index + 1 :]))
            command = COMMANDS.get(" ".join([program, *rest[:1]]), COMMANDS[program])
            if on_windows := COMMANDS.get(f"{command.name} on Windows"):
                command = command._replace(flags=[*command.flags, *on_windows.flags])
            yield command, rest

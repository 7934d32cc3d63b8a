"""Walks the table of settings: a working one is read and checked, and every other one warns."""

import ast
import collections
import functools
import re
from pathlib import Path

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import declarations, load_config, unsupported, values
from pybatchd.common.config.templates import CATEGORIES, shipped_templates
from support.config_home import load_text

REPOSITORY = Path(__file__).resolve().parents[3]
WORKING = declarations.declared()
ARGUMENTS = {
    "preempt_if": "IsVanilla",
    "want_hold_if": "IsVanilla, 1, why",
    "startdcrononeshot": "probe, /bin/probe",
    "startdcroncontinuous": "probe, /bin/probe",
    "startdcronperiodic": "probe, 5m, /bin/probe",
}
BAD_VALUES = {
    "boolean": "perhaps",
    "integer": "1 GB",
    "number": "soon",
    "duration": "30:00",
    "expression": "(1 +",
    "choice": "?",
}


def example_of(name):
    return name.replace("<N>", "1").replace("<NAME>", "EXAMPLE").replace("*", "EXAMPLE")


@functools.cache
def texts_in_source():
    """Every string in the code, with * for each field of an f-string. Docstrings do not count."""
    texts = set()
    for folder in ("client", "common", "daemons"):
        for path in set((REPOSITORY / folder).rglob("*.py")) - {Path(unsupported.__file__).resolve()}:
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.JoinedStr):
                    texts.add("".join(p.value if isinstance(p, ast.Constant) else "*" for p in node.values))
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    texts.add(node.value)
    return {text for text in texts if re.fullmatch(r"[A-Z_*]*[A-Z]{2}[A-Z0-9_*]*", text)}


def is_read(setting):
    """Whether the code has the name whole, adds a suffix to it, formats it, or uses its family's prefix."""
    stem, underscore, ending = setting.name.rpartition("_")
    if {stem, underscore + ending} <= texts_in_source():
        return True
    fixed_parts = {part.strip("_") for part in re.split("<N>|<NAME>", setting.name)} - {""}
    for text in texts_in_source():
        if re.fullmatch(text.replace("*", ".+"), example_of(setting.name)):
            return True
        if setting.is_family and text.strip("_") in fixed_parts:
            return True
    return False


@pytest.mark.parametrize("setting", WORKING, ids=lambda setting: setting.name)
def test_a_working_setting_is_read_by_the_code(setting):
    assert is_read(setting), f"{setting.where} declares {setting.name}, but nothing reads it"


@pytest.mark.parametrize("setting", WORKING, ids=lambda setting: setting.name)
def test_a_working_setting_accepts_its_default_and_refuses_a_value_of_another_kind(setting, tmp_path):
    name = example_of(setting.name)
    assert unsupported.status(name) == setting
    if default := load_config(tmp_path, environment={}).text(name):
        values.check(setting, default)
    if setting.kind in BAD_VALUES:
        with pytest.raises(UserError, match=rf"site\.conf:1: {name} "):
            load_text(tmp_path, f"{name} = {BAD_VALUES[setting.kind]}")


def test_no_setting_is_declared_twice():
    counts = collections.Counter(setting.name for setting in WORKING)
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("group", unsupported.UNSUPPORTED, ids=lambda group: group.names.split()[0])
def test_every_unsupported_setting_warns_by_name_with_its_line_and_a_remedy(group, tmp_path):
    names = [example_of(name) for name in group.names.split()]
    text = "".join(f"{name} = 1\n" for name in names)
    warnings = load_text(tmp_path, f"{text}MACHINE_RESOURCE_1 = 1").warnings

    assert [(warning.where.line, warning.problem) for warning in warnings] == [
        (line, f"{name} is not supported, and has no effect.") for line, name in enumerate(names, start=1)
    ]
    assert all(group.remedy in warning.remedy for warning in warnings)


@pytest.mark.parametrize("category", CATEGORIES)
def test_every_template_that_we_lack_warns_and_every_shipped_one_sets_only_what_works(category, tmp_path):
    shipped = shipped_templates(category)
    for name in unsupported.UNSUPPORTED_TEMPLATES[category].names.split():
        [warning] = load_text(tmp_path, f"use {category} : {name}").warnings
        assert (warning.where.line, name in warning.problem) == (1, True)
    for name in shipped:
        warnings = load_text(tmp_path, f"use {category} : {name}({ARGUMENTS.get(name, '')})").warnings
        assert [warning for warning in warnings if "use SECURITY" not in warning.problem] == []


def test_a_declaration_gives_a_kind_and_a_range_or_choices():
    text = "#: number 0.05..\n# Why.\nA = 5\n#: choice on off\nB=on\n#: integer ..9 for C_<N>, D"
    assert [(s.name, s.kind, s.least, s.most, s.choices) for s in declarations.parse(text, "x")] == [
        ("A", "number", 0.05, None, ()),
        ("B", "choice", None, None, ("on", "off")),
        ("C_<N>", "integer", None, 9, ()),
        ("D", "integer", None, 9, ()),
    ]
    with pytest.raises(UserError, match=r"^x:1: "):
        declarations.parse("#: intger\nA = 1", "x")

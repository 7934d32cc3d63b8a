import os
import re

import pytest

import pybatchd
from pybatchd.commands import pyconfig_val, pyversion
from support.config_home import write_config

SITE = "Lab = west\nUID_DOMAIN = $(Lab).org\nSCHEDD.Lab = queue\nuse ROLE : Submit\nSum = 2 + 3\nNone =\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith(("_CONDOR_", "_PYBATCHD_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYBATCHD_HOME", str(tmp_path))
    return write_config(tmp_path, SITE)


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ("uid_domain Sum", ["west.org", "2 + 3"]),
        ("-raw UID_DOMAIN", ["$(Lab).org"]),
        ("-schedd UID_DOMAIN", ["queue.org"]),
        ("-subsystem schedd Lab", ["queue"]),
        ("-evaluate Sum DAEMON_LIST", ["5", "MASTER SCHEDD"]),
        ("-default -raw UID_DOMAIN", ["$(FULL_HOSTNAME)"]),
        ("-macro $INT(Sum)-$(Lab)", ["5-west"]),
        ("-v MINUTE", ["MINUTE = 60", " # at: <Default>", " # raw: MINUTE = 60", ""]),
        ("-config", ["\t{site}"]),
    ],
)
def test_values_print_without_a_running_pool(site, capsys, words, lines):
    assert pyconfig_val.main(words.split()) == 0
    assert capsys.readouterr().out.splitlines() == [line.format(site=site) for line in lines]


def test_verbose_says_where_each_value_came_from(site, capsys, monkeypatch):
    monkeypatch.setenv("_CONDOR_CONDOR_HOST", "localhost")
    assert pyconfig_val.main(["-v", "UID_DOMAIN", "DAEMON_LIST", "CONDOR_HOST", "OPSYS"]) == 0
    assert re.findall(" # at: (.*)", capsys.readouterr().out) == [
        f"{site}, line 2",
        f"{site}, line 4, use ROLE:Submit",
        "<Environment>",
        "<Detected>",
    ]


def test_an_unset_or_empty_name_fails_after_the_others_are_printed(site, capsys):
    assert pyconfig_val.main(["nope", "None", "Sum"]) == 1
    assert capsys.readouterr() == ("2 + 3\n", "Not defined: NOPE\nNot defined: NONE\n")


def test_a_dump_picks_names_by_pattern_and_lists_the_files(site, capsys):
    assert pyconfig_val.main(["-dump", "-expand", "^uid_|^lab"]) == 0
    assert capsys.readouterr().out.splitlines()[2:] == [
        "# Parameters with names that match ^uid_|^lab:",
        "Lab = west",
        "UID_DOMAIN = west.org",
        "# Contributing configuration file(s):",
        f"#\t{site}",
    ]


def test_a_summary_is_a_config_file_that_gives_the_same_values(site, tmp_path, capsys):
    write_config(tmp_path, "Block @=x\none\ntwo\n@x", "z.conf")
    assert pyconfig_val.main(["-summary"]) == 0
    (tmp_path / "summary").write_text(capsys.readouterr().out, encoding="utf-8")

    assert pyconfig_val.main(["-root-config", str(tmp_path / "summary"), "Block", "DAEMON_LIST"]) == 0
    assert capsys.readouterr().out == "one\ntwo\nMASTER SCHEDD\n"


def test_a_misspelt_name_is_warned_about_even_when_it_is_the_one_asked_for(site, tmp_path, capsys):
    write_config(tmp_path, "UID_DOMIAN = lab")
    assert pyconfig_val.main(["UID_DOMIAN"]) == 0
    output = capsys.readouterr()
    assert output.out == "lab\n"
    assert output.err.startswith(f"{site}:1: warning: UID_DOMIAN")


def test_a_bad_config_fails_with_its_line_and_prints_no_value(site, tmp_path, capsys):
    write_config(tmp_path, "\nMAX_NUM_DEFAULT_LOG = lots")
    assert pyconfig_val.main(["MINUTE"]) == 1
    output = capsys.readouterr()
    assert (output.out, output.err.startswith(f"{site}:2: ")) == ("", True)


@pytest.mark.parametrize("words", ["", "-dump (", "use NOPE", "use ROLE:nope", "-set A=1"])
def test_a_bad_command_line_fails_with_a_message(site, capsys, words):
    assert pyconfig_val.main(words.split()) == 1
    assert capsys.readouterr().err.splitlines()[-2].startswith("pyconfig_val: ")


def test_templates_can_be_listed_and_shown(capsys):
    assert pyconfig_val.main(["use", "role"]) == 0
    assert "  execute" in capsys.readouterr().out.splitlines()
    assert pyconfig_val.main(["use", "ROLE:Execute"]) == 0
    assert "\tDAEMON_LIST = $(DAEMON_LIST) STARTD" in capsys.readouterr().out.splitlines()


def test_the_version_lines_have_the_shape_that_htcondors_clients_parse(capsys):
    assert pyversion.main([]) == 0
    version, platform = capsys.readouterr().out.splitlines()
    assert re.fullmatch(rf"\$CondorVersion: \d+\.\d+\.\d+ pybatchd {pybatchd.__version__} \$", version)
    assert re.fullmatch(r"\$CondorPlatform: \w+-\S+ \$", platform)

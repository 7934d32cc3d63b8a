"""No flag is ignored: a combination works, or is refused by name before any pool is asked."""

import contextlib
import importlib
import shlex
from datetime import datetime

import pytest

from pybatchd.commands import pyq
from pybatchd.commands.catalogue import all_commands
from pybatchd.jobs.history_since import parse_time


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYBATCHD_HOME", str(tmp_path))

    def run(line):
        name, *words = shlex.split(line)
        return importlib.import_module(f"pybatchd.commands.{name}").main(words), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("pyq -totals -af Owner", "-totals and -autoformat"),
        ("pyq -batch -nobatch", "-nobatch and -batch"),
        ("pyq -hold -idle", "-hold and -idle"),
        ("pyq -why -dag", "-dag and -why"),
        ("pyq -json -format %s Owner", "-json and -format"),
        ("pyq -json -af 'ProcId + 1'", "ProcId + 1"),
        ("pyq -long -af:h Owner", "-af:h and -long"),
        ("pyq -af:hl Owner", '"h" and "l"'),
        ("pyq -af Owner 12.0", "before -af"),
        ("pyq -attributes Owner", "-attributes needs -long or -json"),
        ("pyq -wide:40 -long", "-wide:N and -long"),
        ("pyq -limit 1 -limit 2", "-limit is given twice"),
        ("pyhistory -forwards -backwards", "-backwards and -forwards"),
        ("pyhistory -3 -limit 4", "-limit is given twice"),
        ("pystatus -total -json", "-total and -json"),
        ("pystatus -total -any", "-any and -total"),
        ("pystatus -available -claimed", "-available and -claimed"),
        ("pyuserprio -flat -hierarchical", "-flat and -hierarchical"),
        ("pyuserprio -usage -long", "-usage and -long"),
        ("pyvacate -fast -graceful", "-fast and -graceful"),
        ("pyvacate -all somehost", "-all does not go with"),
        ("pydrain -quick -fast", "-quick and -fast"),
        ("pydrain -request-id 1", "-request-id needs -cancel"),
        ("pyrm -forcex -reason why 1", "-reason and -forcex"),
        ("pyrm -version 12", "-version goes with nothing else"),
        ("pyrm -v 12", '"-v" is not a supported option'),
        ("pywait -echo:json,xml job.log", "JSON and XML"),
    ],
)
def test_flags_that_cannot_both_take_effect_are_refused_by_name(run, line, named):
    status, output, errors = run(line)
    assert (status, output) == (1, "")
    assert named in errors


def test_every_flag_that_a_rule_names_exists():
    for command in all_commands():
        names = {name for flag in command.flags for name in (flag.name, flag.group)}
        for flag in command.flags:
            assert names >= {*flag.excludes, *flag.needs}, (command.name, flag.name)


@pytest.mark.parametrize("flag", ["-ana", "-anal", "-bet", "-better-anal", "--analyse"])
def test_the_other_names_of_a_flag_can_be_shortened(flag):
    assert pyq.COMMAND.parse([flag]).has("why")


def test_debug_changes_nothing_but_stderr(run):
    status, output, errors = run("pyversion -debug:D_FULLDEBUG -ar")
    assert (status, output) == run("pyversion -arch")[:2]
    assert errors.endswith("reads as: pyversion -arch\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("yesterday", "2026-03-03 00:00"),
        ("Today", "2026-03-04 00:00"),
        ("monday", "2026-03-02 00:00"),
        ("2h", "2026-03-04 08:00"),
        ("2 days ago", "2026-03-02 10:00"),
        ("9:30", "2026-03-04 09:30"),
        ("23:00", "2026-03-03 23:00"),
        ("2026-01-02", "2026-01-02 00:00"),
        ("2026-01-02 03:04", "2026-01-02 03:04"),
        ("12", None),
        ("12.0", None),
        ("09:30:00", None),
        ("2026-13-01", None),
        ("ProcId == 1", None),
    ],
)
def test_since_reads_days_dates_and_durations(text, expected):
    moment = parse_time(text, datetime(2026, 3, 4, 10))
    assert moment == (expected and datetime.fromisoformat(expected).timestamp())


def test_a_command_without_standard_output_says_so(capsys):
    with contextlib.redirect_stdout(None):
        assert pyq.main([]) == 1
    assert "standard output is closed" in capsys.readouterr().err

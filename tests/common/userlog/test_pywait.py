"""Tests pywait on log files, without a pool."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from pybatchd.commands import pywait
from pybatchd.common.userlog.events import Event
from pybatchd.common.userlog.writer import format_event

HOST = "<127.0.0.1:9618>"


def logged(number, cluster=1, proc=0, code=0):
    details = {"SubmitHost": HOST, "ExecuteHost": HOST, "TerminatedNormally": True, "ReturnValue": code}
    return format_event(Event(number, cluster, proc, 1_790_000_000, details))


@pytest.fixture
def wait_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text, *arguments):
        Path("job.log").write_text(text, encoding="utf-8")
        return pywait.main(arguments), *capsys.readouterr()

    return run


@pytest.mark.parametrize("order", list(itertools.permutations([0, 1, 5])), ids=str)
def test_a_job_is_done_in_whatever_order_its_events_came(order, wait_on):
    assert wait_on("".join(map(logged, order)) * 2, "job.log") == (0, "All jobs done.\n", "")


SHARED_LOG = (
    logged(0, 1, 0) + logged(0, 1, 1) + logged(0, 2) + logged(5, 1, 0) * 2 + logged(9, 2) + logged(1, 3)
)


@pytest.mark.parametrize(
    ("arguments", "status", "output"),
    [
        ("job.log", 1, "Time expired."),
        ("job.log -1", 1, "Time expired."),
        ("job.log 1", 1, "Time expired."),
        ("job.log 3", 1, "Time expired."),
        ("job.log 1.0", 0, "All jobs done."),
        ("job.log 1.0.0", 0, "All jobs done."),
        ("-log job.log 2", 0, "All jobs done."),
        ("-num 2 job.log", 0, "Specifed number of jobs (2) done."),
        ("-num 3 job.log", 1, "Time expired."),
    ],
)
def test_only_the_selected_jobs_count_and_each_counts_once(arguments, status, output, wait_on):
    assert wait_on(SHARED_LOG, "-wait", "0", *arguments.split())[:2] == (status, output + "\n")


def test_status_names_each_step(wait_on):
    _, output, _ = wait_on(logged(0) + logged(1) + logged(12) + logged(9), "-status", "job.log")

    assert output == f"1.0.0 submitted\n1.0.0 executing on host {HOST}\n1.0.0 aborted\nAll jobs done.\n"


def test_a_job_that_did_not_exit_with_0_is_named(wait_on):
    status, output, errors = wait_on(logged(5) + logged(5, 2, code=3) + logged(9, 3), "-status", "job.log")

    assert status == 0
    assert "2.0.0 completed: it exited with code 3\n" in output
    assert "2 of 3 jobs did not exit with 0: 2.0 exited with code 3, 3.0 was removed." in errors


def test_echo_transcribes_a_log_that_has_not_ended(wait_on):
    def echoed(formats):
        status, output, _ = wait_on(logged(0), "-all", f"-echo:{formats}", "job.log")
        assert status == 0
        return output

    assert echoed("UTC") == f"000 (001.000.000) 09/21 14:13:20Z Job submitted from host: {HOST}\n...\n"
    assert echoed("iso_date") == logged(0)
    assert json.loads(echoed("JSON"))["MyType"] == "SubmitEvent"
    assert '<a n="SubmitHost"><s>&lt;127.0.0.1:9618&gt;</s></a>' in echoed("XML")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name the log"),
        ("-wait 0 absent.log", "Couldn't open absent.log"),
        ("-wait 0 job.log 99", "does not mention job 99"),
        (".", "not a plain file"),
        ("job.log abc", "Couldn't understand job number: abc"),
        ("job.log 1 2", "Extra argument: 2"),
        ("-num 0 job.log", "-num needs"),
        ("-num 1 -allevents job.log", "do not go together"),
        ("-echo:yaml job.log", 'no format "YAML"'),
    ],
)
def test_a_mistake_is_named(arguments, message, wait_on):
    status, output, errors = wait_on(SHARED_LOG, *arguments.split())

    assert (status, output) == (1, "")
    assert message in errors


def test_pywait_waits_until_a_partly_written_event_is_complete(tmp_path):
    log = tmp_path / "job.log"
    log.write_text(logged(0) + logged(5)[:-2], encoding="utf-8")
    program = "import sys; from pybatchd.commands.pywait import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "-status", "-wait", "60", str(log)]

    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as waiting:
        assert waiting.stdout.readline() == "1.0.0 submitted\n"
        assert waiting.poll() is None
        with log.open("a", encoding="utf-8") as file:
            file.write(".\n")
        assert waiting.stdout.read() == "1.0.0 completed\nAll jobs done.\n"

    assert waiting.returncode == 0

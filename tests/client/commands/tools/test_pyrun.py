import os
import signal
import subprocess
import sys

import pytest

from support.terminal import Terminal
from support.waiting import wait_until

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def test_a_command_runs_as_typed_and_passes_on_its_streams_and_status(running):
    words = ["$(Cluster)", 'it\'s "x"', "two\nlines", "", "-j"]
    script = 'printf "[%s]" "$@" "$PYBATCHD_HOME"; echo oops >&2; exit 7'
    result = running.run("pyrun", "--", "sh", "-c", script, "sh", *words, status=7)
    assert result.stdout == "".join(f"[{word}]" for word in [*words, running.home.path])
    assert result.stderr == "oops\n"
    assert not list(running.work.iterdir()) and not list(running.home.run_folder.glob("pyrun*"))


def test_a_waiting_pyrun_holds_one_connection(running):
    with running.in_background("pyrun", "--", "sh", "-c", f"touch began; {UNTIL_GO}"):
        wait_until((running.work / "began").exists, "the job")
        (pyrun,) = (each for each in running.processes() if "pyrun" in " ".join(each.cmdline()[:2]))
        try:
            wait_until(lambda: len(pyrun.net_connections()) == 1, "the stream of the empty input to close")
        finally:
            running.write("go", "")
        running.wait_for_empty_queue()
    for name in ("began", "go"):
        (running.work / name).unlink()


def test_flags_after_the_command_are_its_own(running):
    assert running.run("pyrun", "-set", "priority=1", "echo", "-j", "4", "--").stdout == "-j 4 --\n"


@pytest.mark.parametrize("transfer", ["NO", "YES"])
def test_output_is_shown_once_and_while_the_job_runs(running, transfer):
    running.write("job.sh", f"#!/bin/sh\necho early; cd {running.work}; {UNTIL_GO}; echo late")
    with Terminal(
        running, "pyrun", "-set", f"should_transfer_files={transfer}", "--", "./job.sh"
    ) as terminal:
        terminal.wait_for("early")
        running.write("go", "")
        assert terminal.exit_status() == 0
        assert [word for word in terminal.text.split() if word in ("early", "late")] == ["early", "late"]


def test_each_line_is_a_job_and_the_first_failure_gives_the_status(running):
    script = 'mkdir lock || exit 99; echo "<$0>"; rmdir lock; case $0 in 4|5) exit $0;; esac'
    lines = "a b\r\n\n4\n$$(x)\n5\n'$(y)"
    result = running.run("pyrun", "-j", "1", "--", "sh", "-c", script, stdin=f"\ufeff{lines}", status=4)
    assert result.stdout == "<a b>\n<4>\n<5>\n<'$(y)>\n"
    assert "pyrun: 4: job" in result.stderr and "pyrun: $$(x): " in result.stderr


def test_short_jobs_are_queued_ahead_and_still_run_only_so_many_at_a_time(running):
    script = "for lock in a b; do if mkdir $lock.lock; then echo $0; exec rmdir $lock.lock; fi; done; exit 99"
    numbers = [str(number) for number in range(300)]
    result = running.run("pyrun", "-j", "2", "--", "sh", "-c", script, stdin="\n".join(numbers))
    assert sorted(result.stdout.split()) == sorted(numbers)
    sizes = running.run("pyhistory", "-limit", 300, "-af", "TotalSubmitProcs").stdout.split()
    assert max(map(int, sizes)) > 2


def test_jobs_run_side_by_side_and_their_lines_do_not_mix(running):
    script = "printf {}; touch {}; until [ -e a -a -e b ]; do sleep 0.05; done; sleep 0.2; echo {}"
    result = subprocess.run(
        ["pyrun", "-j", "2", "--", "sh", "-c", script],
        env=running.environment,
        input="a\r\nb\r\n".encode("utf-16"),
        capture_output=True,
        check=True,
    )
    assert sorted(result.stdout.split()) == [b"aa", b"bb"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_removes_its_jobs_and_no_others(running, number):
    other = running.submit("executable = /bin/true\nhold = true\nqueue")
    with Terminal(running, "pyrun", "-j", "3", "--", "sh", "-c", "echo $0=$$; exec sleep 1000") as terminal:
        terminal.type("a\nb\n")
        pids = [terminal.wait_for(rf"{name}=(\d+)")[1] for name in "ab"]
        terminal.type("\x03") if number == signal.SIGINT else terminal.process.terminate()
        assert terminal.exit_status() == 128 + number
    assert [job["ClusterId"] for job in running.queue()] == [other]
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_a_reader_that_goes_away_ends_the_job(running):
    command = "pyrun -- sh -c 'while echo y; do sleep 0.05; done' | head -1"
    assert subprocess.check_output(command, shell=True, env=running.environment) == b"y\n"
    assert running.queue() == []


def test_a_job_that_cannot_start_says_why(running):
    script = "from pybatchd.commands import pyrun, running\n"
    script += "running.active_jobs._EXPLAIN_AFTER_S = 0; exit(pyrun.main())"
    with Terminal(running, sys.executable, "-c", script, "-set", "request_memory=9T", "true") as terminal:
        terminal.wait_for(r"is waiting: .*`pyq -why \d+\.0`")
        terminal.type("\x03")
        assert terminal.exit_status() == 130


def test_a_job_that_is_held_or_killed_says_so(running):
    assert "signal 9" in running.run("pyrun", "--", "sh", "-c", "kill -9 $$", status=137).stderr
    held = running.run("pyrun", "-set", "on_exit_hold=true", "--", "true", status=125)
    assert "was held" in held.stderr
    wait_until(lambda: not running.queue())


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ([], 1, "name the command"),
        (["--", "no-such-program"], 127, "command not found"),
        (["-set", '+Err="x"', "--", "true"], 1, "pyrun sets +Err itself"),
        (["-j", "2", "-no-stdin", "--", "true"], 1, "do not go together"),
        (["-set", "output=x", "--", "true"], 1, "pyrun sets output itself"),
        (["-set", "request_memory=4 GG", "--", "true"], 1, "unknown unit"),
    ],
)
def test_pyrun_names_each_mistake_in_its_command_line(running, words, status, complaint):
    assert complaint in running.run("pyrun", *words, status=status).stderr


def test_a_detached_job_is_judged_in_one_word(running):
    def detach(*words):
        return running.run("pyrun", "-detach", *words).stdout.strip()

    def word_for(job):
        return running.run("pyjob_status", job).stdout

    good, paused = detach("--", "sh", "-c", UNTIL_GO), detach("-set", "hold=true", "--", "true")
    bad, stuck = detach("--", "false"), detach("-set", "on_exit_hold=true", "--", "true")
    assert word_for(good) == word_for(paused) == "running\n"
    running.write("go", "")
    running.run("pyrm", paused)
    running.wait_for_history(good), running.wait_for_history(bad), running.wait_for_status(stuck, 5)
    assert word_for(good.partition(".")[0]) == "success\n"
    assert {word_for(job) for job in (bad, stuck, paused, "999999")} == {"failed\n"}

"""pytail -follow shows every line."""

import contextlib
import subprocess

import pytest

from support.pool import SCRIPTS
from support.terminal import Terminal


@contextlib.contextmanager
def following(pool, script, lines, *words):
    wait = f"await() {{ until [ -e {pool.work}/$1 ]; do sleep 0.02; done; }}"
    pool.write("job.sh", f"#!/bin/sh\n{wait}\n{script}\n")
    job = pool.submit(f"executable = job.sh\noutput = out\n{lines}\nqueue")
    command = [SCRIPTS / "pytail", "-follow", "-auto-retry", str(job), *words]
    with subprocess.Popen(command, env=pool.environment, stdout=subprocess.PIPE, text=True) as follower:
        try:
            yield follower.stdout
            assert follower.wait() == 0
        finally:
            follower.kill()


def test_the_last_lines_of_a_file_that_never_comes_back_are_shown(running):
    script = "echo first > progress; await go; seq 300000 >> progress"
    lines = 'should_transfer_files = YES\ntransfer_output_files = ""'
    with following(running, script, lines, "-no-stdout", "progress") as shown:
        assert shown.readline() == "first\n"
        running.write("go", "")
        assert shown.read().split() == [str(number) for number in range(1, 300001)]


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_file_that_is_written_anew_is_shown_from_its_start(running, transfer):
    script = "echo short; await go; echo a longer line > /dev/stdout"
    with following(running, script, f"should_transfer_files = {transfer}") as shown:
        assert shown.readline() == "short\n"
        running.write("go", "")
        assert shown.read() == "a longer line\n"


def test_a_further_run_is_shown_even_if_it_is_over_at_once(running):
    script = "echo begun; [ -e tried ] && echo done && exit; touch tried; await go; echo failed; exit 1"
    with following(running, script, "max_retries = 1") as shown:
        assert shown.readline() == "begun\n"
        running.write("go", "")
        assert shown.read() == "failed\nbegun\ndone\n"


def test_a_job_that_is_over_before_the_first_look_is_shown(running):
    with following(running, "echo quick", "") as shown:
        assert shown.read() == "quick\n"


def test_pytail_says_why_it_waits_for_a_job_that_is_held_before_its_start(running):
    job = running.submit("executable = /bin/echo\narguments = done\noutput = out\nhold = true\nqueue")
    with Terminal(running, "pytail", "-follow", "-auto-retry", str(job)) as terminal:
        terminal.wait_for("which is held: .*hold")
        running.run("pyrelease", job)
        assert terminal.exit_status() == 0
    assert terminal.text.count("is held") == 1 and "done" in terminal.text

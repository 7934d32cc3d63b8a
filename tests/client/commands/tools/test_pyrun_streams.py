"""pyrun passes on all input and all output, whatever happens to its job or its pool."""

import hashlib
import random
import subprocess

import pytest

from support.terminal import Terminal
from support.waiting import wait_until


def shell(pool, command, **options):
    return subprocess.run(
        command, shell=True, env=pool.environment, cwd=pool.work, capture_output=True, timeout=60, **options
    )


def test_lines_written_to_dev_stderr_all_arrive_in_their_order(running):
    script = "for n in 1 2; do echo out $n; echo err $n > /dev/stderr; done"
    assert running.run("pyrun", "--", "sh", "-c", script).stderr == "err 1\nerr 2\n"
    assert shell(running, f"pyrun -- sh -c '{script}' 2>&1").stdout == b"out 1\nerr 1\nout 2\nerr 2\n"


@pytest.mark.parametrize("setting", ["should_transfer_files=YES", "universe=local"])
def test_a_large_binary_input_reaches_the_job_whole(running, setting):
    data = random.Random(1).randbytes(5_000_000)
    result = shell(running, f"pyrun -set {setting} -- sha256sum", input=data)
    assert result.stdout.split()[0].decode() == hashlib.sha256(data).hexdigest()


def test_an_endless_input_does_not_keep_the_job_from_ending(running):
    assert shell(running, "yes | pyrun -- head -2").stdout == b"y\ny\n"


def test_a_loop_around_pyrun_keeps_its_input(running):
    running.write("list", "a\nb\n")
    assert shell(running, "while read x; do pyrun -- sed s/^/$x/; done < list").stdout == b"ab\n"
    loop = 'cat list | while read x; do pyrun -no-stdin -- sh -c "cat; echo $x"; done'
    assert shell(running, loop).stdout == b"a\nb\n"


def test_a_job_that_starts_again_gets_its_input_again_and_loses_no_output(running):
    script = "cat; [ -e tried ] && exit; touch tried; exit 1"
    result = running.run("pyrun", "-set", "max_retries=1", "--", "sh", "-c", script, stdin="data\n")
    assert result.stdout == "data\ndata\n" and "has started again" in result.stderr


def test_typed_input_is_answered_and_a_restart_of_the_pool_is_waited_out(running):
    with Terminal(running, "pyrun", "--", "sed", "-u", "s/^/got /") as terminal:
        terminal.type("one\n")
        terminal.wait_for("got one")
        running.run("pymaster", "stop", "--fast")
        try:
            terminal.wait_for("Waiting for it")
        finally:
            running.start()
        terminal.type("two\n\x04")
        assert terminal.exit_status() == 0
        wait_until(lambda: "got two" in terminal.text)
        assert terminal.text.count("got one") == 2

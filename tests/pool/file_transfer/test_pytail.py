"""pytail shows a running job's output in a real pool."""

import subprocess

import pytest

from support.pool import SCRIPTS
from support.waiting import wait_until

SCRIPT = """
#!/bin/sh
echo oops >&2; echo half > progress; ln -s {0}/job.sh link; echo first line
until [ -e {0}/more ]; do sleep 0.02; done; echo second line
until [ -e {0}/end ]; do sleep 0.02; done
"""


def submit(pool, lines):
    pool.write("job.sh", SCRIPT.format(pool.work))
    return pool.submit(f"executable = job.sh\noutput = out\nerror = err\n{lines}\nqueue")


def wait_for_first_line(pool, job):
    wait_until(lambda: pool.run("pytail", "-auto-retry", job).stdout == "first line\n", "the first line")


@pytest.mark.parametrize(
    "lines", ["should_transfer_files = YES", "should_transfer_files = NO", "universe = local"]
)
def test_following_shows_each_line_once_and_ends_with_the_job(pool, lines):
    job = submit(pool.start(), lines)
    wait_for_first_line(pool, job)
    assert pool.run("pytail", "-stderr", job).stdout == "oops\n"
    assert (pool.run("pytail", job, "progress", status=None).returncode == 0) == ("YES" in lines)

    command = [SCRIPTS / "pytail", "-f", "-maxbytes", "5", f"{job}.0"]
    with subprocess.Popen(command, env=pool.environment, stdout=subprocess.PIPE) as follower:
        try:
            assert follower.stdout.readline() == b"line\n"
            pool.write("more", "")
            assert follower.stdout.readline() == b"second line\n"
        finally:
            # If the job were left waiting, a failed assertion would wait for the follower for ever.
            pool.write("more", "")
            pool.write("end", "")
        assert (follower.stdout.read(), follower.wait()) == (b"", 0)


def test_only_a_running_jobs_own_sandbox_is_shown(pool):
    job = submit(pool.start(), "should_transfer_files = YES\nhold = true")
    assert "is not running" in pool.run("pytail", job, status=1).stderr
    assert "not in the queue" in pool.run("pytail", "-auto-retry", 99, status=1).stderr
    pool.run("pyrelease", job)
    wait_for_first_line(pool, job)

    assert pool.run("pytail", job, "progress").stdout == "first line\nhalf\n"
    for name in ("link", "..", str(pool.work / "job.sh")):
        assert "outside the sandbox" in pool.run("pytail", "-no-stdout", job, name, status=1).stderr
    assert "No such file" in pool.run("pytail", job, "absent", status=1).stderr

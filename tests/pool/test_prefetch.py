"""Lines on real slots."""

from collections import Counter

from support.events import events_by_job
from support.waiting import wait_until

_JOB = """
#!/bin/sh
echo $1 >> ran
if [ $1 = 30 ]; then until [ -e go ]; do sleep 0.05; done; fi
exit $(($1 % 50 == 49))
"""


def test_every_job_runs_once_around_failures_and_one_long_job(pool):
    pool.start("NUM_CPUS = 2")
    pool.write("job.sh", _JOB)
    pool.submit("executable = job.sh\narguments = $(Process)\nlog = job.log\nqueue 200")
    wait_until(lambda: len(pool.queue()) == 1, "the other slot to run all that waited behind the long job")
    pool.write("go", "")
    pool.run("pywait", "job.log")

    assert Counter(pool.read("ran").split()) == Counter(map(str, range(200)))
    stories = events_by_job(pool.read("job.log")).values()
    assert [[event for event in story if event != 6] for story in stories] == [[0, 1, 5]] * 200
    assert {(ad["NumJobStarts"], ad["NumJobMatches"]) for ad in pool.history()} == {(1, 1)}

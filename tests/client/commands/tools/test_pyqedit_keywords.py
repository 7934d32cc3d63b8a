"""`pyqedit` takes submit keywords, and refuses what would change nothing."""

import shlex

HELD = "executable = /bin/sh\nhold = true\n"


def test_a_job_runs_with_the_values_that_keywords_gave_it(running):
    running.write("job.sh", '#!/bin/sh\necho "$1" >> seen\nexit 3\n')
    cluster = running.submit("executable = job.sh\narguments = old\nhold = true\nqueue")

    running.run("pyqedit", cluster, "request_memory", "0.25G", "arguments=new", "max_retries", "1")
    running.run("pyrelease", cluster)

    running.wait_for_history(f"{cluster}.0")
    assert running.read("seen") == "new\nnew\n"
    assert running.job(f"{cluster}.0")["MemoryProvisioned"] == 256


def test_edited_requirements_keep_the_submits_clauses_and_follow_the_requests(running):
    cluster = running.submit(HELD + "requirements = Old\nqueue")

    def requirements_after(*words):
        running.run("pyqedit", cluster, *words)
        return running.job(f"{cluster}.0")["Requirements"].text

    edited = requirements_after("requirements", "New || Other")
    assert "New || Other" in edited and "TARGET.Arch" in edited and "Old" not in edited
    assert "TARGET.GPUs >= RequestGPUs" in requirements_after("request_gpus", "1")
    assert requirements_after("request_gpus", "0") == edited


def test_near_misses_and_edits_without_an_effect_are_refused(running):
    cluster = running.submit(HELD + "universe = local\nqueue")
    before = running.job(f"{cluster}.0")

    for words, cause in [
        ("RequestMemroy 900", "Did you mean RequestMemory?"),
        ("request_memory 1G", "takes no slot"),
        ("Out result.txt", "must be text"),
        ("""PeriodicRemove '"true"'""", "without quotes"),
        ("""RemoteHost '"other"'""", "only records"),
    ]:
        assert cause in running.run("pyqedit", cluster, *shlex.split(words), status=1).stderr
    assert running.job(f"{cluster}.0") == before

"""What the dashboard answers about batches at their limits, and which files it serves as images."""

from urllib.parse import quote

import pytest

from pybatchd.common.job.ids import JobId
from pybatchd.rpc.connect import Target
from pybatchd.web import rows
from pybatchd.web.pool_client import PoolClient, Visitor
from support.waiting import wait_until
from support.web import MARKUP, Web

NEVER_RUNS = "executable = /bin/true\nrequirements = false\n"


def test_the_parts_of_a_batch_of_several_clusters_have_each_row_once(web):
    clusters = {
        web.pool.submit(f"{NEVER_RUNS}batch_name = parts\nqueue {size}"): size for size in (1000, 1, 950)
    }
    pool, start, found = PoolClient(Target(web.pool.home), Visitor()), "0.0", []
    while start:
        part = rows.read_part(pool, min(clusters), JobId(*map(int, start.split("."))), size=333)
        found += map(part.row_at, range(len(part.states)))
        start = part.next
    assert found == [JobId(cluster, proc) for cluster, size in clusters.items() for proc in range(size)]


def test_an_action_on_a_batch_that_has_ended_touches_no_other_job(web):
    ended = web.pool.submit("executable = /bin/true\nqueue")
    web.pool.wait_for_history(ended)
    other = web.pool.submit(f"{NEVER_RUNS}queue")
    for action in ("hold", "release", "remove", "rerun"):
        assert web.post(f"batches/{ended}/{action}") == {"message": f"There was no job to {action}."}
    web.post(f"batches/{ended}/change?priority=5")
    assert [(ad["ClusterId"], ad["JobStatus"], ad["JobPrio"]) for ad in web.pool.queue()] == [(other, 1, 0)]


@pytest.mark.parametrize(
    ("name", "content", "media_type"),
    [
        ("a.png", r"\211PNG\r\n\032\n", "image/png"),
        ("b.png", r"\377\330\377\340", "image/jpeg"),
        ("c.webp", r"RIFF\n\0\0\0WEBP", "image/webp"),
        ("d.png", MARKUP, None),
        ("e.svg", r"\211PNG\r\n\032\n", None),
    ],
)
def test_a_file_is_served_as_an_image_only_if_its_first_bytes_are_one(web, name, content, media_type):
    web.pool.write("make", f"#!/bin/sh\nprintf '{content}' > {name}")
    cluster = web.pool.submit(
        f"executable = make\nshould_transfer_files = YES\ntransfer_output_files = {name}\n"
        f'transfer_output_remaps = "{name} = kept-{name}"\nqueue'
    )
    web.pool.wait_for_history(cluster)
    path = str(web.pool.work / f"kept-{name}")

    listed = [image["path"] for image in web.get(f"batches/{cluster}/images")["images"]]
    assert listed == ([] if name.endswith(".svg") else [path])
    response = web.request(f"/api/jobs/{cluster}.0/image?path={quote(path)}")
    assert (response.status, response.headers["Content-Type"]) == (
        (200, media_type) if media_type else (404, "application/json")
    )
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    web.get(f"jobs/{cluster}.0/image?path={quote(str(web.pool.work / 'other.png'))}", 404)


def test_a_batch_lists_the_outcomes_of_jobs_that_history_has_dropped(pool):
    pool.start("MAX_HISTORY_JOBS = 10")
    large = pool.submit("executable = /bin/true\narguments = $(Process)\nnoop_job = true\nqueue 3000")
    small = pool.submit("executable = /bin/false\nqueue 2")
    pool.wait_for_empty_queue()
    pool.submit("executable = /bin/true\nnoop_job = true\nqueue 3000")
    wait_until(lambda: not pool.history(small), "history to drop the jobs")
    with Web(pool) as web:
        for page in (0, 100):
            jobs = web.get(f"batches/{large}/jobs?page={page}")["jobs"]
            assert [(job["state"], job["is_dropped"]) for job in jobs] == [("succeeded", True)] * 25
        assert [job["state"] for job in web.get(f"batches/{small}/jobs")["jobs"]] == ["failed"] * 2
        assert web.get(f"batches/{small}")["counts"] == {"failed": 2}


def test_a_rerun_does_not_reveal_whether_a_file_exists(web):
    path = web.pool.write("call", "")
    cluster = web.pool.submit(f"executable = /bin/false\ninput = {path}\n+IsPythonCall = true\nqueue")
    web.pool.wait_for_history(cluster)
    answer = web.post(f"jobs/{cluster}.0/rerun", 503)
    path.unlink()
    assert web.post(f"jobs/{cluster}.0/rerun", 503) == answer
    assert "pyrerun" in answer["remedy"]

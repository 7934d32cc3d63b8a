import asyncio

import numpy
import pytest

import pybatchd


def test_jobs_are_yielded_as_they_end_even_behind_hundreds_that_wait(client):
    jobs = client.submit(executable="/bin/true", hold=True, count=300)
    ended = client.as_completed(jobs, past_holds=True, attributes=["ProcId"], timeout=60)
    for proc in (299, 0, 250):
        client.act("release", jobs.ids[proc])
        assert next(ended).attributes == {"ProcId": proc}
    client.act("remove", jobs)
    assert [job.status for job in ended] == ["removed"] * 297
    assert sorted(job.id for job in client.as_completed(list(jobs.clusters))) == sorted(jobs.ids)
    assert {job.id for job in client.as_completed(f"{jobs.ids[-2]}-9999999999")} == set(jobs.ids[-2:])


def test_a_held_job_is_yielded_unless_it_is_waited_for_and_an_unknown_one_is_refused(client):
    jobs = client.submit(executable="/bin/true", hold=True)
    assert [job.status for job in client.as_completed(jobs)] == ["held"]
    assert list(client.as_completed([])) == []
    with pytest.raises(TimeoutError):
        next(client.as_completed(jobs, past_holds=True, timeout=0.05))
    for unknown in (9999, "9999.0"):
        with pytest.raises(pybatchd.Error, match="neither the queue nor the history"):
            next(client.as_completed(unknown))


def test_numpys_numbers_are_numbers(client, running):
    jobs = client.submit(
        executable="/bin/echo",
        items=[{"arguments": row} for row in numpy.array([[0.1, 2]], "float32")],
        count=numpy.int8(1),
        output="out",
        request_cpus=numpy.int64(2),
        **{"+Rate": numpy.float32(0.1), "+Steps": numpy.uint16(7), "+Fast": numpy.True_},
    )
    clusters, names = numpy.array(list(jobs.clusters)), ["RequestCpus", "Rate", "Steps", "Fast"]
    (job,) = client.wait(clusters, timeout=numpy.float32(60), attributes=names)
    assert repr(list(job.attributes.values())) == "[2, 0.1, 7, True]"
    assert running.read("out") == "0.1 2.0\n"
    assert len(client.query(clusters[0], history=True, limit=numpy.int32(1))) == 1


def test_under_asyncio_a_cancelled_wait_keeps_the_job_and_a_cancelled_submit_keeps_none(running):
    async def story():
        async with pybatchd.AsyncPool(running.home.path) as pool:
            jobs = await pool.submit(executable="/bin/true", hold=True, log="job.log")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(pool.wait(jobs, past_holds=True), 0.1)
            assert await pool.act("release", jobs) == 1
            assert [job.succeeded async for job in pool.as_completed(jobs)] == [True]
            assert [event.type async for event in pool.events("job.log")][-1] == "job_terminated"

            submitting = asyncio.create_task(pool.submit(executable="/bin/true", hold=True))
            await asyncio.sleep(0)
            submitting.cancel()
            with pytest.raises(asyncio.CancelledError):
                await submitting
            (withdrawn,) = await pool.wait(max(jobs.clusters) + 1)
            assert withdrawn.status == "removed"

    asyncio.run(story())


def test_a_wait_for_ranges_refuses_only_a_range_that_has_no_job(client):
    jobs, _ = (client.submit(executable="/bin/true", hold=True, count=10) for _ in range(2))
    (cluster,) = jobs.clusters
    ranges = [f"{cluster}.1-2", f"{cluster}.9-20"]
    assert [job.id for job in client.wait(ranges)] == [jobs.ids[proc] for proc in (1, 2, 9)]
    with pytest.raises(pybatchd.Error, match=f"{cluster}.10-20 is in neither"):
        client.wait([*ranges, f"{cluster}.10-20", cluster + 1])

import trio

import pybatchd


def test_a_cancelled_wait_leaves_the_job_and_the_client_in_order(running):
    async def story():
        async with pybatchd.AsyncPool(running.home.path) as pool:
            jobs = await pool.submit(executable="/bin/true", hold=True, log="job.log")
            with trio.move_on_after(0.1) as waiting:
                await pool.wait(jobs, past_holds=True)
            with trio.move_on_after(0.1) as following:
                [event async for event in pool.events("job.log")]
            assert waiting.cancelled_caught and following.cancelled_caught
            assert [job.status for job in await pool.query(jobs)] == ["held"]

            assert await pool.act("release", jobs) == 1
            assert (await pool.wait(jobs))[0].succeeded
            assert [event.type async for event in pool.events("job.log")][-1] == "job_terminated"

    trio.run(story)


def test_more_waits_than_threads_do_not_block_other_calls_in_a_temporary_pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ended = []

    async def wait_for(pool, job):
        ended.extend(await pool.wait(job, past_holds=True))

    async def story():
        trio.to_thread.current_default_thread_limiter().total_tokens = 2
        async with pybatchd.AsyncPool.temporary() as pool, trio.open_nursery() as nursery:
            jobs = await pool.submit(executable="/bin/true", hold=True, count=8)
            for job in jobs.ids:
                nursery.start_soon(wait_for, pool, job)
            await trio.sleep(0.1)
            await pool.act("release", jobs)
        return pool.home

    assert not trio.run(story).exists()
    assert [job.succeeded for job in ended] == [True] * 8

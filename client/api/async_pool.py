"""The API for asyncio and trio. Short calls run the blocking client in a thread. A wait needs no thread."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pybatchd.api.argument_types import check_types
from pybatchd.api.completions import AsCompleted
from pybatchd.api.event_loops import in_thread, is_readable_within, sleep, to_the_end
from pybatchd.api.events import Event, Follower
from pybatchd.api.jobs import Job, Jobs, Submission
from pybatchd.api.pool import Action, File, Pool
from pybatchd.api.reports import Batch, Summary, When
from pybatchd.api.submit_description import Item
from pybatchd.api.temporary_pool import Setting, TemporaryPool
from pybatchd.api.values import Value
from pybatchd.api.waiting import Wait
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.rpc.connect import ANSWER_TIMEOUT_S, ConnectionLostError
from pybatchd.rpc.connection import ATTEMPTS
from pybatchd.userlog.reader import LOOK_INTERVAL_S

if TYPE_CHECKING:
    from pybatchd.api.calls.executor import Executor
    from pybatchd.api.calls.futures import Future


class AsyncPool:
    """`Pool` for asyncio and trio, with cancellation in place of timeouts.

    A call that changes the queue finishes once it has begun. No job id is lost: trio returns it, and under
    asyncio a cancelled submit removes its jobs. Any other is cancelled at once, and leaves the jobs alone.
    """

    def __init__(self, home: File | None = None, *, schedd: str = "") -> None:
        self._pool = Pool(home, schedd=schedd)
        self._client = self._pool._client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @classmethod
    @contextlib.asynccontextmanager
    async def temporary(cls, **settings: Setting) -> AsyncIterator[Self]:
        temporary = await to_the_end(partial(TemporaryPool, settings), TemporaryPool.close)
        try:
            await to_the_end(temporary.wait_until_ready)
            async with cls(temporary.home.path) as pool:
                yield pool
        finally:
            await to_the_end(temporary.close, shield=True)

    @property
    def home(self) -> Path:
        return self._pool.home

    def close(self) -> None:
        self._pool.close()

    async def submit(
        self,
        file: File | None = None,
        /,
        *,
        items: Iterable[Item] | None = None,
        count: int | None = None,
        **keywords: Value | None,
    ) -> Submission:
        submit = partial(self._pool.submit, file, items=items, count=count, **keywords)
        return await to_the_end(submit, self._withdraw)

    async def submit_dag(
        self,
        file: File,
        /,
        *more_files: File,
        force: bool = False,
        rerun: str | Iterable[str] = (),
        keep_succeeded: bool = False,
        **keywords: Value | None,
    ) -> Submission:
        submit = partial(self._pool.submit_dag, file, *more_files, force=force, rerun=rerun)
        return await to_the_end(partial(submit, keep_succeeded=keep_succeeded, **keywords), self._withdraw)

    async def query(
        self,
        jobs: Jobs | None = None,
        /,
        *,
        constraint: str = "",
        attributes: Iterable[str] = (),
        history: bool = False,
        latest: bool = False,
        limit: int | None = None,
    ) -> list[Job]:
        query = partial(self._pool.query, jobs, constraint=constraint, attributes=attributes, limit=limit)
        return await in_thread(partial(query, history=history, latest=latest))

    async def act(
        self, action: Action, jobs: Jobs | None = None, /, *, constraint: str = "", reason: str = ""
    ) -> int:
        return await to_the_end(partial(self._pool.act, action, jobs, constraint=constraint, reason=reason))

    async def edit(self, jobs: Jobs, /, *, priority_step: int = 0, **keywords: Value) -> int:
        return await to_the_end(partial(self._pool.edit, jobs, priority_step=priority_step, **keywords))

    async def rerun(self, jobs: Jobs, /, *, removed: bool = False, **keywords: Value) -> Submission:
        return await to_the_end(partial(self._pool.rerun, jobs, removed=removed, **keywords), self._withdraw)

    async def wait(
        self, jobs: Jobs, /, *, past_holds: bool = False, attributes: Iterable[str] = ()
    ) -> list[Job]:
        check_types(locals())
        wait = Wait(jobs, None, past_holds, attributes)
        with self._pool._showing(wait.sizes):
            while True:
                answer = await self._await_jobs(wait.request())
                if (ended := await in_thread(partial(wait.result, answer, self._client))) is not None:
                    return ended

    async def as_completed(
        self, jobs: Jobs, /, *, past_holds: bool = False, attributes: Iterable[str] = ()
    ) -> AsyncIterator[Job]:
        check_types(locals())
        wait = await in_thread(partial(AsCompleted, self._client, jobs, None, past_holds, attributes))
        with self._pool._showing(wait.sizes):
            while wait.pending:
                for job in await in_thread(partial(wait.result, await self._await_jobs(wait.request()))):
                    yield job

    async def summary(self, batch: Jobs | Batch, /) -> Summary:
        return await in_thread(partial(self._pool.summary, batch))

    async def batches(
        self,
        name: str = "",
        *,
        owner: str = "",
        since: When | None = None,
        until: When | None = None,
        limit: int | None = None,
    ) -> list[Batch]:
        return await in_thread(
            partial(self._pool.batches, name, owner=owner, since=since, until=until, limit=limit)
        )

    async def usage(
        self, *, by: Iterable[str] = ("user",), since: When | None = None, until: When | None = None
    ) -> list[dict[str, str | float]]:
        return await in_thread(partial(self._pool.usage, by=by, since=since, until=until))

    def executor(self, *, desktops: bool = False, **keywords: Value | None) -> Executor:
        return self._pool.executor(desktops=desktops, **keywords)

    async def futures(self, batch_id: int | str, /) -> list[Future[Any]]:
        return await in_thread(partial(self._pool.futures, batch_id))

    async def events(self, log: File, /) -> AsyncIterator[Event]:
        check_types(locals())
        with contextlib.closing(await to_the_end(partial(Follower, log))) as follower:
            while (events := await to_the_end(follower.read)) is not None:
                for event in events:
                    yield event
                if not events:
                    await sleep(LOOK_INTERVAL_S)

    def _withdraw(self, jobs: Submission) -> None:
        self._pool.act("remove", jobs, reason="its submit was cancelled")

    async def _await_jobs(self, request: AwaitJobs) -> JobsAwaited:
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(ConnectionLostError):
                return await self._await_once(request)
        return await self._await_once(request)

    async def _await_once(self, request: AwaitJobs) -> JobsAwaited:
        with self._client.using(await in_thread(self._client.take)) as schedd:
            # Sending cannot block, because the request fits in the socket's buffer.
            schedd.send(request)
            if await is_readable_within(schedd.fileno(), ANSWER_TIMEOUT_S):
                return await in_thread(partial(schedd.expect, JobsAwaited))
            raise ConnectionLostError("the schedd did not answer in time.")

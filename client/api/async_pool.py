"""The API for trio. Short calls run the blocking client in a thread, and a wait needs no thread."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path
from typing import Self

import trio

from pybatchd.api.events import Event, Follower
from pybatchd.api.jobs import Job, Jobs, Submission
from pybatchd.api.pool import Action, File, Pool
from pybatchd.api.submit_description import Item
from pybatchd.api.temporary_pool import Setting, TemporaryPool
from pybatchd.api.values import Value
from pybatchd.api.waiting import Wait
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.rpc.connect import ANSWER_TIMEOUT_S, ConnectionLostError
from pybatchd.rpc.connection import ATTEMPTS
from pybatchd.userlog.reader import LOOK_INTERVAL_S


class AsyncPool:
    """`Pool` for trio, with cancel scopes in place of timeouts.

    A call that changes the queue is cancelled before it starts or not at all, so that no job id is lost.
    Any other is cancelled at once, and leaves the jobs alone.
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
        temporary = await trio.to_thread.run_sync(TemporaryPool, settings)
        try:
            await trio.to_thread.run_sync(temporary.wait_until_ready)
            async with cls(temporary.home.path) as pool:
                yield pool
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(temporary.close)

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
        return await trio.to_thread.run_sync(
            partial(self._pool.submit, file, items=items, count=count, **keywords)
        )

    async def submit_dag(self, file: File, /, *, force: bool = False) -> Submission:
        return await trio.to_thread.run_sync(partial(self._pool.submit_dag, file, force=force))

    async def query(
        self,
        jobs: Jobs | None = None,
        /,
        *,
        constraint: str = "",
        attributes: Iterable[str] = (),
        history: bool = False,
        limit: int | None = None,
    ) -> list[Job]:
        query = partial(
            self._pool.query, jobs, constraint=constraint, attributes=attributes, history=history, limit=limit
        )
        return await trio.to_thread.run_sync(query, abandon_on_cancel=True)

    async def act(
        self, action: Action, jobs: Jobs | None = None, /, *, constraint: str = "", reason: str = ""
    ) -> int:
        return await trio.to_thread.run_sync(
            partial(self._pool.act, action, jobs, constraint=constraint, reason=reason)
        )

    async def wait(
        self, jobs: Jobs, /, *, past_holds: bool = False, attributes: Iterable[str] = ()
    ) -> list[Job]:
        wait = Wait(jobs, None, past_holds, attributes)
        while True:
            answer = await self._await_jobs(wait.request())
            ended = await trio.to_thread.run_sync(wait.result, answer, self._client, abandon_on_cancel=True)
            if ended is not None:
                return ended

    async def events(self, log: File, /) -> AsyncIterator[Event]:
        with contextlib.closing(await trio.to_thread.run_sync(Follower, log)) as follower:
            while (events := await trio.to_thread.run_sync(follower.read)) is not None:
                for event in events:
                    yield event
                if not events:
                    await trio.sleep(LOOK_INTERVAL_S)

    async def _await_jobs(self, request: AwaitJobs) -> JobsAwaited:
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(ConnectionLostError):
                return await self._await_once(request)
        return await self._await_once(request)

    async def _await_once(self, request: AwaitJobs) -> JobsAwaited:
        with self._client.using(
            await trio.to_thread.run_sync(self._client.take, abandon_on_cancel=True)
        ) as schedd:
            # Sending cannot block, because the request fits in the socket's buffer.
            schedd.send(request)
            with trio.move_on_after(ANSWER_TIMEOUT_S):
                await trio.lowlevel.wait_readable(schedd.fileno())
                return await trio.to_thread.run_sync(schedd.expect, JobsAwaited)
            raise ConnectionLostError("the schedd did not answer in time.")

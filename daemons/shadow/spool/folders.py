"""Makes sure that no spool folder outlasts its job.

After each write that may have made a folder, the shadow announces that folder to the schedd, and it announces
all of them to a new schedd. The schedd answers with those whose jobs have left the queue. So a folder is
deleted whether its last write comes before or after its job's removal.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

import trio

from pybatchd.common.base import paths
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.platform.user_files import remove_tree
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.shadow import SpoolsHere
from pybatchd.common.protocol.schema import Message
from pybatchd.common.transfer.names import SPOOLED_LOG
from pybatchd.daemons.runtime.threads import Threads

_THREADS = 2
_JOBS_PER_MESSAGE = 10_000


class SpoolFolders:
    """Names, announces and deletes the spool folders of one owner's jobs."""

    def __init__(self, home: Home, user: str, send: Callable[[Message], None], nursery: trio.Nursery) -> None:
        self.folder = str(home.spool_of(user, "0.0").parent)
        self._send = send
        self._nursery = nursery
        self._threads = Threads(_THREADS)
        self._to_delete: dict[str, None] = {}
        self._is_deleting = False

    def path(self, job_id: str) -> str:
        return os.path.join(self.folder, job_id)

    def job_with_log(self, path: str) -> str | None:
        """Return the id of the spooled job whose user log is at this path, or None."""
        job_id = paths.base_name(paths.folder_of(path))
        return job_id if _is_job_id(job_id) and path == os.path.join(self.path(job_id), SPOOLED_LOG) else None

    def announce(self, job_id: str) -> None:
        self._send(SpoolsHere([job_id]))

    async def announce_all(self) -> None:
        jobs = await self._threads.run(self._list)
        for start in range(0, len(jobs), _JOBS_PER_MESSAGE):
            self._send(SpoolsHere(jobs[start : start + _JOBS_PER_MESSAGE]))

    def drop(self, job_ids: Iterable[str]) -> None:
        self._to_delete.update(dict.fromkeys(filter(_is_job_id, job_ids)))
        if not self._is_deleting:
            self._is_deleting = True
            self._nursery.start_soon(self._delete_pending)

    async def _delete_pending(self) -> None:
        while self._to_delete:
            job_ids, self._to_delete = self._to_delete, {}
            await self._threads.run(self._delete, job_ids)
        self._is_deleting = False

    def _delete(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            remove_tree(self.path(job_id))

    def _list(self) -> list[str]:
        try:
            return list(filter(_is_job_id, os.listdir(self.folder)))
        except OSError:
            return []


def _is_job_id(name: str) -> bool:
    selector = parse_job_selector(name)
    return selector is not None and selector[1] is not None

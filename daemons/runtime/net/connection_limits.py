"""Limits on a daemon's connections. A caller who reaches a limit locks out nobody else."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.frames import MAX_FRAME_BYTES, ProtocolError
from pybatchd.daemons.runtime.net.link import Link

MAX_UNAUTHENTICATED = 256
# The limit on incomplete frames, summed over all connections that share one limit.
MAX_BUFFERED_BYTES = 4 * MAX_FRAME_BYTES
# At the limit, a connection that has been silent for this long is closed to make room for a new one.
IDLE_AFTER_S = 10.0


class Unauthenticated:
    """The connections that have not yet said who they are. When full, the busiest source loses its oldest."""

    def __init__(self) -> None:
        self._by_source: dict[str, dict[Link, None]] = {}

    @contextlib.contextmanager
    def waiting(self, link: Link) -> Iterator[None]:
        self._by_source.setdefault(link.source, {})[link] = None
        if sum(map(len, self._by_source.values())) > MAX_UNAUTHENTICATED:
            busiest = max(self._by_source.values(), key=len)
            oldest = next(iter(busiest))
            self._remove(oldest)
            oldest.close("too many connections have not said who they are")
        try:
            yield
        finally:
            self._remove(link)

    def _remove(self, link: Link) -> None:
        links = self._by_source.get(link.source, {})
        links.pop(link, None)
        if not links:
            self._by_source.pop(link.source, None)


class ConnectionLimits:
    """The admitted connections, grouped by a phrase for their callers, such as "commands of ann"."""

    def __init__(self) -> None:
        self._by_callers: dict[str, dict[Link, None]] = {}

    @contextlib.contextmanager
    def admit(
        self, link: Link, callers: str, limit: int, setting: str | None, keeps_silent: bool = False
    ) -> Iterator[None]:
        """Count the link while the context lasts. Raise UserError, naming `setting`, if there is no room.

        Without a `setting`, the connection that has been silent longest is closed instead.
        """
        links = self._by_callers.setdefault(callers, {})
        if len(links) >= limit:
            stalest = min(links, key=lambda each: each.heard_at)
            if setting and (keeps_silent or trio.current_time() - stalest.heard_at < IDLE_AFTER_S):
                problem = f"there are too many connections for {callers}: {setting} is {limit}."
                raise UserError(problem, "Let some of them finish, and try again.")
            del links[stalest]
            stalest.close("a newer connection took its place")

        def check_buffers() -> None:
            if sum(each.buffered_bytes for each in links) > MAX_BUFFERED_BYTES:
                raise ProtocolError(f"{callers} are sending over {MAX_BUFFERED_BYTES >> 20} MiB at once")

        links[link] = None
        link.on_large_frame = check_buffers
        try:
            yield
        finally:
            links.pop(link, None)
            if not links and self._by_callers.get(callers) is links:
                del self._by_callers[callers]

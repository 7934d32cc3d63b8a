"""Limits on a daemon's callers, such that whoever fills a limit locks out nobody else."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.frames import MAX_FRAME_BYTES, ProtocolError
from pybatchd.daemons.runtime.net.link import Link

MAX_STRANGERS = 256
# Of frames that have not arrived whole, over all of one party's connections.
MAX_BUFFERED_BYTES = 4 * MAX_FRAME_BYTES
# At the limit, a connection that has been silent for this long gives way to a new one.
IDLE_AFTER_S = 10.0


class Unauthenticated:
    """Connections that have yet to show who they are. The busiest source loses its oldest to make room."""

    def __init__(self) -> None:
        self._by_source: dict[str, dict[Link, None]] = {}

    @contextlib.contextmanager
    def waiting(self, link: Link, source: str) -> Iterator[None]:
        self._by_source.setdefault(source, {})[link] = None
        if sum(map(len, self._by_source.values())) > MAX_STRANGERS:
            busiest = max(self._by_source, key=lambda each: len(self._by_source[each]))
            oldest = next(iter(self._by_source[busiest]))
            self._remove(oldest, busiest)
            oldest.close("too many connections have not said who they are")
        try:
            yield
        finally:
            self._remove(link, source)

    def _remove(self, link: Link, source: str) -> None:
        links = self._by_source.get(source, {})
        links.pop(link, None)
        if not links:
            self._by_source.pop(source, None)


class ConnectionLimits:
    """The admitted connections, by party: a phrase such as "commands of ann"."""

    def __init__(self) -> None:
        self._parties: dict[str, dict[Link, None]] = {}

    @contextlib.contextmanager
    def seat(self, link: Link, party: str, limit: int, setting: str | None) -> Iterator[None]:
        """Raises UserError if there is no room. With no `setting` to name, the newest always wins."""
        links = self._parties.setdefault(party, {})
        if len(links) >= limit:
            stalest = min(links, key=lambda each: each.heard_at)
            if setting and trio.current_time() - stalest.heard_at < IDLE_AFTER_S:
                problem = f"there are too many connections for {party}: {setting} is {limit}."
                raise UserError(problem, "Let some of them finish, and try again.")
            del links[stalest]
            stalest.close("it gave way to a newer connection")

        def check_buffers() -> None:
            if sum(each.buffered_bytes for each in links) > MAX_BUFFERED_BYTES:
                raise ProtocolError(f"{party} are sending over {MAX_BUFFERED_BYTES >> 20} MiB at once")

        links[link] = None
        link.on_large_frame = check_buffers
        try:
            yield
        finally:
            links.pop(link, None)
            if not links and self._parties.get(party) is links:
                del self._parties[party]

"""Tasks that each run for as long as their name is wanted, such as the link to one schedd."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Set

import trio

Work = Callable[[str], Awaitable[None]]


class NamedTasks:
    """A set of running tasks, each started and cancelled by its name."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._scopes: dict[str, trio.CancelScope] = {}

    @property
    def names(self) -> Set[str]:
        return self._scopes.keys()

    def keep_exactly(self, names: Set[str], work: Work) -> None:
        for name in self.names - names:
            self.cancel(name)
        for name in names - self.names:
            self.start(name, work)

    def start(self, name: str, work: Work) -> None:
        scope = self._scopes[name] = trio.CancelScope()

        async def run() -> None:
            with scope:
                await work(name)

        self._nursery.start_soon(run)

    def cancel(self, name: str) -> None:
        self._scopes.pop(name).cancel()

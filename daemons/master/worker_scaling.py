"""Decides which shadows and starters a system pool needs, and when the others stop. It does no I/O."""

from __future__ import annotations

from pybatchd.common.pool.worker_names import owner_of
from pybatchd.daemons.master.events import Effect, Release, Settings
from pybatchd.daemons.master.supervised_daemon import DaemonState, SupervisedDaemon

# An unwanted worker is stopped after this long even if busy, since its owner could make it lie.
UNWANTED_BUSY_S = 120.0
_SHORTAGE_S = 1.0


class WorkerScaling:
    """The workers that the schedd and the startd have asked for, and how long the others have been idle."""

    def __init__(self, daemons: dict[str, SupervisedDaemon], settings: Settings) -> None:
        self.wanted: frozenset[str] = frozenset()
        self._daemons = daemons
        self._requested_by: dict[str, frozenset[str]] = {}
        self._unwanted_since: dict[str, float] = {}
        self._short_until = 0.0
        self._misplaced = set(settings.misplaced_owners)

    def note_settings(self, settings: Settings) -> None:
        """Note the owners whose account must change. That needs their workers to stop, once they are idle."""
        self._misplaced = set(settings.misplaced_owners)

    def note_request(self, requester: str, names: frozenset[str]) -> None:
        self._requested_by[requester] = names
        self.wanted = frozenset().union(*self._requested_by.values())
        for name in sorted(names - self._daemons.keys()):
            self._daemons[name] = SupervisedDaemon(name)

    def note_shortage(self, now: float) -> None:
        """Note that no pool account was free, which makes idle workers stop at once."""
        self._short_until = now + _SHORTAGE_S

    def stop_idle(self, settings: Settings, are_requesters_up: bool, now: float) -> list[Effect]:
        idle_s = 0.0 if now < self._short_until else settings.worker_idle_s
        unwanted = [name for name in self._daemons if owner_of(name) and name not in self.wanted]
        if not are_requesters_up:
            unwanted = []
        for name in unwanted:
            if name not in self._unwanted_since:
                # Ping it again, because a job may have filled its cache since it last answered.
                self._daemons[name].discard_answers()
        self._unwanted_since = {name: self._unwanted_since.get(name, now) for name in unwanted}
        effects: list[Effect] = []
        for name, since in self._unwanted_since.items():
            daemon = self._daemons[name]
            # A starter's cached inputs end with it, so it stays until they expire or its account is needed.
            keeps_cache = daemon.has_cache and daemon.state is DaemonState.UP and now >= self._short_until
            if (now < since + idle_s or keeps_cache) and owner_of(name) not in self._misplaced:
                continue
            if daemon.state is DaemonState.DOWN:
                del self._daemons[name]
                if owner_of(name) not in map(owner_of, self._daemons):
                    self._misplaced.discard(owner_of(name))
                    effects.append(Release(name))
            elif daemon.is_quiet or now >= since + idle_s + UNWANTED_BUSY_S:
                effects += daemon.terminate(now)
        return effects

    def deadlines(self, settings: Settings, now: float) -> list[float]:
        ends = (since + settings.worker_idle_s for since in self._unwanted_since.values())
        return [end for end in ends if end > now]

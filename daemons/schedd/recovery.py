"""Keeping the core and the store in agreement when a step or a commit fails.

A failed step or commit is rolled back by building a new core from the store. The connections of daemons are
closed. They reconnect and repeat what we missed, just as after a restart.
"""

from __future__ import annotations

import traceback

from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import (
    Close,
    Connected,
    Disconnected,
    HostsRevoked,
    Log,
    Now,
    Peer,
    Received,
    Send,
    WindDownChanged,
)
from pybatchd.daemons.schedd.core import Event, Schedd, StepError
from pybatchd.daemons.schedd.model.context import Effect, ScheddIdentity
from pybatchd.daemons.schedd.model.records import Changes
from pybatchd.daemons.schedd.requests.handlers import Query
from pybatchd.daemons.schedd.requests.job_streams import JobStreams
from pybatchd.daemons.schedd.requests.submits import ReservedIds
from pybatchd.daemons.schedd.settings import Settings
from pybatchd.daemons.schedd.store.database import Store

_RETRY_COMMIT_AFTER_S = 1.0


class RecoveringSchedd:
    """The core as the shell sees it. It replaces the real core whenever that has failed."""

    def __init__(self, identity: ScheddIdentity, settings: Settings, store: Store, now: Now) -> None:
        self.settings = settings
        self._identity = identity
        self._store = store
        self._reserved_ids = ReservedIds()
        self._rebuilds = 0
        # The latest event of each kind that a new core must hear again.
        self._latest: dict[type[Event], Event] = {}
        self._daemons: dict[Peer, None] = {}
        # The commands that have asked and are not answered yet.
        self._asking: dict[Peer, Received] = {}
        self._to_replay: list[Event] = []
        self._set_aside: dict[JobId, str] = {}
        self._commit_error = ""
        self._retry_at = 0.0
        self._core = self._build(now)

    @property
    def wake_at(self) -> float:
        return max(self._core.wake_at, self._retry_at)

    @property
    def is_quiet(self) -> bool:
        return self._core.is_quiet

    def answer(self, peer: Peer, request: Message, now: Now) -> Message | None:
        return self._core.answer(peer, request, now)

    def job_streams(self) -> JobStreams:
        return self._core.job_streams

    def shadow_for(self, run: str, ticket: str) -> str | None:
        return self._core.shadow_for(run, ticket)

    def step(self, events: list[Event], now: Now) -> tuple[Changes, list[Effect]]:
        """Run a step. The caller must then try the commit, and call `committed` or `commit_failed`."""
        events = [event for event in events if self._track(event)]
        if now.steady < self._retry_at:
            return Changes(), self._refuse_changes(now)
        events, self._to_replay = self._to_replay + events, []
        try:
            with self._store.reading():
                return self._core.step(events, now)
        except StepError as error:
            return Changes(), self._recover(error, events, now)

    def committed(self, changes: Changes, effects: list[Effect]) -> None:
        if changes:
            self._set_aside.clear()
        for effect in effects if self._asking else ():
            if isinstance(effect, Send):
                self._asking.pop(effect.peer, None)

    def commit_failed(self, reason: str, now: Now) -> list[Effect]:
        """Roll the step back. For a short while we then answer only what needs no change."""
        self._commit_error, self._retry_at = reason, now.steady + _RETRY_COMMIT_AFTER_S
        self._core = self._build(now)
        effects = [Log("commit_failed", {"reason": reason}, is_warning=True), *self._refuse_changes(now)]
        self._asking.clear()
        return effects

    def validate(self) -> None:
        """Check the core's indexes, and that the store holds the same jobs. Call it after a commit."""
        self._core.validate(self._store)

    def _track(self, event: Event) -> bool:
        """Remember what a new core would need of the event. Return False if its connection was closed."""
        match event:
            case Received(peer) if peer.role is Role.CLIENT:
                self._asking[peer] = event
            case Received(peer):
                return peer in self._daemons
            case Connected(peer) if peer.role is not Role.CLIENT:
                self._daemons[peer] = None
            case Disconnected(peer):
                self._daemons.pop(peer, None)
                self._asking.pop(peer, None)
            case WindDownChanged() | HostsRevoked():
                self._latest[type(event)] = event
            case Settings():
                self.settings = event
        return True

    def _build(self, now: Now) -> Schedd:
        self._rebuilds += 1
        identity = self._identity._replace(incarnation=f"{self._identity.incarnation}.{self._rebuilds}")
        stored = self._store.load()
        stored.damaged.update(self._set_aside)
        self._to_replay = list(self._latest.values())
        return Schedd(identity, self.settings, stored, self._reserved_ids, now)

    def _recover(self, error: StepError, events: list[Event], now: Now) -> list[Effect]:
        """Roll back a failed step, set its job aside, and decide which requests to handle again."""
        if error.event is None and error.job is None:
            raise error
        fault = f"an internal error ({error.__cause__!r}), which the schedd's log describes"
        fields: dict[str, object] = {"exception": "".join(traceback.format_exception(error.__cause__))}
        if error.job:
            fields["job"] = str(error.job)
            self._set_aside[error.job] = fault
        self._core = self._build(now)
        effects: list[Effect] = [Log("step_failed", fields, is_warning=True), *self._cut_off_daemons()]
        # We cannot tell which request led to a failure while settling, so only queries are tried again.
        for peer, request in self._asking.items():
            is_innocent = error.event is not None and any(request is event for event in events)
            if request is not error.event and (is_innocent or isinstance(request.message, Query)):
                self._to_replay.append(request)
            elif any(request is event for event in events):
                effects.append(Send(peer, Refusal(f"the request failed on {fault}.", "Nothing was changed.")))
            else:
                effects.append(Close(peer))
        return effects

    def _refuse_changes(self, now: Now) -> list[Effect]:
        self._to_replay = [self.settings, *self._latest.values()]
        effects = self._cut_off_daemons()
        refusal = Refusal(f"the queue cannot be written: {self._commit_error}.", "Free some disk space.")
        for peer, request in self._asking.items():
            effects.append(Send(peer, self.answer(peer, request.message, now) or refusal))
        return effects

    def _cut_off_daemons(self) -> list[Effect]:
        daemons, self._daemons = self._daemons, {}
        return [Close(peer) for peer in daemons]

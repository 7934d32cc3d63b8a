"""When each member was last heard from and which version it ran, and the rows of `pymaster hosts`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

import trio

from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.members import SILENCE_S, MemberRow
from pybatchd.common.protocol.roles import HostRole
from pybatchd.daemons.collector.members import Member
from pybatchd.daemons.collector.subscribers import Subscriber
from pybatchd.daemons.runtime.stored_files import read_or_set_aside, write_whole

_SAVE_INTERVAL_S = 300.0
_LONGEST_TEXT = 1000


class Contacts:
    """Remembers the last contact with each key, also across restarts of the collector."""

    def __init__(self, home: Home) -> None:
        self._path = home.state_folder / "contacts.json"
        stored = read_or_set_aside(self._path, _parse, "Hosts that are away show no last contact.")
        self._known = stored or {}
        self._save_at = 0.0
        # Why a member's last call was refused, by key id.
        self.refusals: dict[str, str] = {}

    def note(self, subscriber: Subscriber, *, is_news: bool = False) -> None:
        if subscriber.key_id:
            heard_at = time.time() - (trio.current_time() - subscriber.link.heard_at)
            self._known[subscriber.key_id] = heard_at, subscriber.status.version[:_LONGEST_TEXT]
            self.refusals.pop(subscriber.key_id, None)
            self._save_at = 0.0 if is_news else self._save_at

    def save_if_due(self, subscribers: Iterable[Subscriber], members: dict[str, Member]) -> None:
        if trio.current_time() >= self._save_at:
            for subscriber in subscribers:
                self.note(subscriber)
            self._known = {key: each for key, each in self._known.items() if key in members}
            self._save_at = trio.current_time() + _SAVE_INTERVAL_S
            with contextlib.suppress(OSError):
                write_whole(self._path, self._known, must_outlive_reboot=False)

    def row(
        self, key_id: str, member: Member, subscriber: Subscriber | None, digest: str, domain: str
    ) -> MemberRow:
        row = MemberRow(member.name, member.standing.value, "away", "", domain, member.expires_at, "")
        row.is_guest, row.users = member.visit is not None, " ".join(member.users)
        if member.is_revoked:
            row.state = "revoked"
        elif subscriber:
            self.note(subscriber)
            status, silent_s = subscriber.status, trio.current_time() - subscriber.link.heard_at
            row.state, row.address, row.started_at = "connected", subscriber.link.source, status.started_at
            is_checked = status.handout == digest
            row.config = (status.handout_problem[:_LONGEST_TEXT] or "current") if is_checked else "pending"
            row.health = f"silent for {silent_s:.0f} s" if silent_s > SILENCE_S else status.health
            row.health = row.health[:_LONGEST_TEXT]
        elif time.time() >= member.expires_at:
            row.state = "expired"
        elif member.standing is HostRole.USER:
            row.state = "valid"
        else:
            row.health = self.refusals.get(key_id, "")
        row.last_contact, row.version = self._known.get(key_id, (0.0, ""))
        return row


def _parse(stored: dict[str, tuple[float, str]]) -> dict[str, tuple[float, str]]:
    return {key: (float(at), str(version)) for key, (at, version) in dict(stored).items()}

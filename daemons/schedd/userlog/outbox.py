"""The notifications that are stored until a shadow has delivered them, and when each is tried again."""

from __future__ import annotations

import attrs

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.protocol.messages.shadow import MAX_UNANSWERED_NOTIFICATIONS, Notified
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import StepContext, Transaction
from pybatchd.daemons.schedd.model.records import Notification

_MAX_WAITING = 10_000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 2.0, 3600.0


@attrs.define
class _Queue:
    """One shadow's notifications by serial."""

    waiting: dict[int, Notification] = attrs.Factory(dict)
    # Those that were sent on this connection, and are not answered yet.
    peer: Peer | None = None
    sent: set[int] = attrs.Factory(set)
    # The pause grows with the failures of the one notification, so that a bad one delays no other.
    failures: dict[int, int] = attrs.Factory(dict)
    retry_at: dict[int, float] = attrs.Factory(dict)
    # No notification is due before this.
    idle_until: float = 0.0


class Outbox:
    """Delivers each notification at least once, through restarts."""

    def __init__(
        self, context: StepContext, transaction: Transaction, stored: dict[int, Notification]
    ) -> None:
        self._context = context
        self._transaction = transaction
        self._queues: dict[str, _Queue] = {}
        # These wait for their batch's summary.
        self.unwritten = {serial: each for serial, each in stored.items() if each.batch}
        for serial, notification in stored.items():
            if not notification.batch:
                self._queues.setdefault(notification.shadow, _Queue()).waiting[serial] = notification

    @property
    def shadows_with_work(self) -> list[str]:
        return [name for name, queue in self._queues.items() if queue.idle_until <= self._context.now.steady]

    def put(self, notification: Notification, serial: int = 0) -> None:
        """Store a new notification, or the completed one in place of that with this serial."""
        serial = notification.message.serial = serial or self._transaction.next_serial()
        self._transaction.changes.notifications[serial] = notification
        if notification.batch:
            self.unwritten[serial] = notification
            return
        queue = self._queues.setdefault(notification.shadow, _Queue())
        queue.waiting[serial], queue.idle_until = notification, 0.0
        if len(queue.waiting) > _MAX_WAITING:
            oldest = min(queue.waiting)
            reason = f"{_MAX_WAITING} later ones are waiting"
            self._context.warn("notification_dropped", job=queue.waiting[oldest].message.job, reason=reason)
            self._forget(queue, oldest)

    def on_notified(self, peer: Peer, answer: Notified) -> None:
        if (queue := self._queues.get(peer.dialled)) is None:
            return
        queue.sent.discard(serial := answer.serial)
        if (notification := queue.waiting.get(serial)) is None:
            return
        if answer.is_delivered:
            self._forget(queue, serial)
            return
        if answer.served != notification.message.served:
            notification.message = notification.message.replace(served=answer.served)
            self._transaction.changes.notifications[serial] = notification
        failures = queue.failures.get(serial, 0)
        queue.failures[serial], queue.waiting[serial] = failures + 1, queue.waiting.pop(serial)
        queue.retry_at[serial] = self._context.now.steady + backoff_s(
            failures, _FIRST_PAUSE_S, _LONGEST_PAUSE_S
        )

    def try_all_again(self) -> None:
        """End every pause, because the configuration may have been fixed."""
        for queue in self._queues.values():
            queue.retry_at, queue.idle_until = {}, 0.0

    def settle(self, shadows: dict[str, Peer]) -> None:
        now = self._context.now.steady
        if self.unwritten:
            self._context.wake_by(now)
        for name, queue in list(self._queues.items()):
            peer = shadows.get(name)
            if not queue.waiting:
                del self._queues[name]
            elif peer and queue.idle_until <= now:
                self._send_due(queue, peer, now)
            if queue.idle_until > now:
                self._context.wake_by(queue.idle_until)

    def _send_due(self, queue: _Queue, peer: Peer, now: float) -> None:
        if queue.peer is not peer:
            queue.peer, queue.sent = peer, set()
        for serial, notification in queue.waiting.items():
            if len(queue.sent) >= MAX_UNANSWERED_NOTIFICATIONS:
                return
            if serial not in queue.sent and queue.retry_at.get(serial, now) <= now:
                queue.sent.add(serial)
                self._context.send(peer, notification.message)
        if not queue.sent:
            queue.idle_until = min(queue.retry_at.values())

    def _forget(self, queue: _Queue, serial: int) -> None:
        for table in (queue.waiting, queue.failures, queue.retry_at):
            table.pop(serial, None)
        self._transaction.changes.notifications[serial] = None

"""Moves one transfer's batches over a connection, within the limits on concurrency and rate."""

from __future__ import annotations

import contextlib
from typing import Protocol

import attrs
import structlog
import trio

from pybatchd.common.protocol.messages.transfer import GoAhead, Pieces
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.packing import FIRST_BATCH_BYTES, Packer
from pybatchd.common.transfer.verification import Verifier
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.shadow.transfer.throttle import Throttle

# A peer that takes or sends no batch for this long loses its turn.
_STALLED_AFTER_S = 300.0

log = structlog.get_logger()


class Receiver(Protocol):
    """Stores the files of a transfer. Its calls block.

    It keeps the first `problem`, and sets `must_abort` once none of the transfer can be kept.
    """

    problem: HoldError | None

    @property
    def must_abort(self) -> bool: ...
    def write(self, batch: Pieces) -> None: ...
    def commit(self) -> None: ...
    def discard(self) -> None: ...


@attrs.define
class BatchChannel:
    """Sends or receives one transfer. One that fits its small first batch does not wait for a turn."""

    _link: Link
    _threads: Threads
    _throttle: Throttle
    _user: str
    _job_id: str

    async def send(self, packer: Packer) -> None:
        batch = await self._pack(packer)
        if batch.is_last:
            self._link.send(batch)
            return
        async with self._turn():
            while not batch.is_last:
                self._link.send(batch)
                batch = await self._pack(packer)
                with trio.fail_after(_STALLED_AFTER_S):
                    await self._link.drain()
            self._link.send(batch)

    async def receive(self, first: Pieces, verifier: Verifier, receiver: Receiver) -> None:
        """Receive and write all batches, but do not commit them.

        It raises HoldError or DamagedError only when the sender is waiting for an answer.
        """
        is_small = first.is_last and _size(first) <= FIRST_BATCH_BYTES
        async with contextlib.nullcontext() if is_small else self._turn():
            batch = first
            while True:
                verifier.check(batch)
                await self._throttle.pace(_size(batch))
                if not batch.is_last:
                    self._link.send(GoAhead())
                await self._threads.run(receiver.write, batch)
                if batch.is_last:
                    break
                batch = await next_batch(self._link)
                _abort_if_needed(receiver)
        _abort_if_needed(receiver)

    async def _pack(self, packer: Packer) -> Pieces:
        batch = await self._threads.run(packer.next_batch)
        if packer.problem:
            raise packer.problem
        await self._throttle.pace(_size(batch))
        return batch

    def _turn(self) -> contextlib.AbstractAsyncContextManager[None]:
        if self._throttle.is_full:
            log.info("transfer_queued", job=self._job_id)
        return self._throttle.turn(self._user)


async def next_batch(link: Link) -> Pieces:
    with trio.fail_after(_STALLED_AFTER_S):
        return await link.expect(Pieces)


def _abort_if_needed(receiver: Receiver) -> None:
    if receiver.problem and receiver.must_abort:
        raise receiver.problem


def _size(batch: Pieces) -> int:
    return sum(len(piece.data) for piece in batch.pieces)

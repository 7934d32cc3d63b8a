"""The starter's connections to shadows, which are kept for the next transfer of the same owner."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
import trio

from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.runs import StartRun
from pybatchd.common.protocol.messages.transfer import RunUnwanted, StillBusy, TransferDamaged, TransferFailed
from pybatchd.common.protocol.schema import Message
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.common.transfer.packing import Direction
from pybatchd.common.transfer.verification import MAX_TRANSFER_TRIES, DamagedError
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError
from pybatchd.daemons.runtime.net.network import Network

_MOST_IDLE_LINKS = 16
# A firewall may forget a connection that is idle for longer, and tell neither end.
_LONGEST_IDLE_S = 30.0
_LONGEST_SILENCE_S = 120.0
_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 1.0

_Result = TypeVar("_Result")
_Answer = TypeVar("_Answer", bound=Message)
# The submit host's address, and the owner.
_Shadow = tuple[str, str]
log = structlog.get_logger()


class ShadowHoldError(HoldError):
    """The trouble is on the submit host."""


class ShadowLinks:
    def __init__(self, network: Network) -> None:
        self._network = network
        # With the time of each one's last use, the oldest first.
        self._idle: dict[Link, tuple[_Shadow, float]] = {}

    async def converse(
        self, start: StartRun, direction: Direction, transfer: Callable[[Link], Awaitable[_Result]]
    ) -> _Result:
        """Run a transfer, again after each break. Only the end of the run, or damage, ends the tries."""
        pause_s = _FIRST_PAUSE_S
        tries_left = MAX_TRANSFER_TRIES
        while True:
            try:
                return await self._try(start, transfer)
            except DamagedError as damage:
                log.warning("transfer_damaged", job=start.job_id, file=damage.name)
                if not (tries_left := tries_left - 1):
                    raise damage.as_hold(direction) from None
            except (LinkClosedError, ProtocolError) as error:
                if pause_s == _FIRST_PAUSE_S:
                    log.warning("transfer_retried", job=start.job_id, reason=str(error))
            while link := self._take_idle(start):
                link.close()
            await trio.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)

    async def _try(self, start: StartRun, transfer: Callable[[Link], Awaitable[_Result]]) -> _Result:
        link = self._take_idle(start)
        link = link or await self._network.dial_shadow(start.schedd_address, start.run, start.ticket)
        try:
            result = await transfer(link)
        except BaseException:
            link.close()
            raise
        self._idle[link] = (_shadow_of(start), trio.current_time())
        return result

    def _take_idle(self, start: StartRun) -> Link | None:
        for link, (_, used_at) in list(self._idle.items()):
            if len(self._idle) > _MOST_IDLE_LINKS or trio.current_time() - used_at > _LONGEST_IDLE_S:
                del self._idle[link]
                link.close()
        for link, (shadow, _) in reversed(self._idle.items()):
            if shadow == _shadow_of(start):
                del self._idle[link]
                return link
        return None


def _shadow_of(start: StartRun) -> _Shadow:
    return start.schedd_address, start.user


async def expect_answer(link: Link, kind: type[_Answer]) -> _Answer:
    message: Message = StillBusy()
    while isinstance(message, StillBusy):
        with trio.move_on_after(_LONGEST_SILENCE_S) as silence:
            message = await link.receive()
        if silence.cancelled_caught:
            raise LinkClosedError(f"the shadow was silent for {_LONGEST_SILENCE_S:g} s")
    if isinstance(message, kind):
        return message
    if isinstance(message, TransferFailed):
        raise ShadowHoldError(message.hold_code, message.hold_subcode, message.reason)
    if isinstance(message, TransferDamaged):
        raise DamagedError(message.name)
    if isinstance(message, RunUnwanted):
        raise RunUnwantedError
    raise ProtocolError(f"expected {kind.__name__}, not {type(message).__name__}")

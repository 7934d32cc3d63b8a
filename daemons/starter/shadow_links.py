"""The starter's connections to the shadow, which are kept for the next transfer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
import trio

from pybatchd.common.transfer.holds import HoldError, RunUnwantedError
from pybatchd.common.wire.frames import ProtocolError
from pybatchd.common.wire.messages.transfer import RunUnwanted, TransferFailed
from pybatchd.common.wire.schema import Message, Role
from pybatchd.daemons.runtime.link import Link, LinkClosedError
from pybatchd.daemons.runtime.network import Network

_MOST_IDLE_LINKS = 16
_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 1.0

_Result = TypeVar("_Result")
_Answer = TypeVar("_Answer", bound=Message)
log = structlog.get_logger()


class ShadowLinks:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._idle: list[Link] = []

    async def converse(self, job_id: str, transfer: Callable[[Link], Awaitable[_Result]]) -> _Result:
        """Run a transfer, again after each break. Only the end of the run ends the tries."""
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                return await self._try(transfer)
            except (LinkClosedError, ProtocolError) as error:
                if pause_s == _FIRST_PAUSE_S:
                    log.warning("transfer_retried", job=job_id, reason=str(error))
            while self._idle:
                self._idle.pop().close()
            await trio.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)

    async def _try(self, transfer: Callable[[Link], Awaitable[_Result]]) -> _Result:
        link = self._idle.pop() if self._idle else await self._network.dial(Role.SHADOW.value)
        try:
            result = await transfer(link)
        except BaseException:
            link.close()
            raise
        if len(self._idle) < _MOST_IDLE_LINKS:
            self._idle.append(link)
        else:
            link.close()
        return result


async def answer(link: Link, kind: type[_Answer]) -> _Answer:
    message = await link.receive()
    if isinstance(message, kind):
        return message
    if isinstance(message, TransferFailed):
        raise HoldError(message.hold_code, message.hold_subcode, message.reason)
    if isinstance(message, RunUnwanted):
        raise RunUnwantedError
    raise ProtocolError(f"expected {kind.__name__}, not {type(message).__name__}")

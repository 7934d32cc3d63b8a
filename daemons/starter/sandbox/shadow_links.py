"""The starter's connections to shadows, which are kept for the next transfer of the same owner."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
import trio

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.transfer import RunUnwanted, StillBusy, TransferDamaged, TransferFailed
from pybatchd.common.protocol.schema import Message
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.common.transfer.packing import Direction
from pybatchd.common.transfer.verification import MAX_TRANSFER_TRIES, DamagedError
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError
from pybatchd.daemons.runtime.net.network import Network
from pybatchd.daemons.starter.run_spec import RunSpec

_MAX_IDLE_LINKS = 16
# A firewall may forget a connection that is idle for longer, and tell neither end.
_MAX_IDLE_S = 30.0
_MAX_SILENCE_S = 120.0
_FIRST_PAUSE_S = 0.01
_MAX_PAUSE_S = 1.0

_Result = TypeVar("_Result")
_Answer = TypeVar("_Answer", bound=Message)
# A shadow is identified by its submit host's address and its owner.
_Shadow = tuple[str, str]
log = structlog.get_logger()


class ShadowHoldError(HoldError):
    """A hold whose cause is on the submit host."""


class ShadowLinks:
    """A pool of connections to shadows, which retries a transfer when its connection breaks."""

    def __init__(self, network: Network) -> None:
        self._network = network
        # Each idle link's shadow and time of last use, the oldest first.
        self._idle: dict[Link, tuple[_Shadow, float]] = {}

    async def run_transfer(
        self, spec: RunSpec, direction: Direction, transfer: Callable[[Link], Awaitable[_Result]]
    ) -> _Result:
        """Run a transfer, retrying after each broken connection until the run is cancelled.

        Raise HoldError if a file arrives damaged too many times.
        """
        retries, tries_left = 0, MAX_TRANSFER_TRIES
        while True:
            try:
                return await self._try(spec, transfer)
            except DamagedError as damage:
                log.warning("transfer_damaged", job=spec.job_id, file=damage.name)
                if not (tries_left := tries_left - 1):
                    raise damage.as_hold(direction) from None
            except (LinkClosedError, ProtocolError) as error:
                if not retries:
                    log.warning("transfer_retried", job=spec.job_id, reason=str(error))
            while link := self._take_idle(spec):
                link.close()
            await trio.sleep(backoff_s(retries, _FIRST_PAUSE_S, _MAX_PAUSE_S, factor=1.5))
            retries += 1

    async def _try(self, spec: RunSpec, transfer: Callable[[Link], Awaitable[_Result]]) -> _Result:
        link = self._take_idle(spec)
        link = link or await self._network.dial_shadow(spec.schedd_address, spec.run, spec.ticket)
        try:
            result = await transfer(link)
        except BaseException:
            link.close()
            raise
        self._idle[link] = (_shadow_of(spec), trio.current_time())
        return result

    def _take_idle(self, spec: RunSpec) -> Link | None:
        for link, (_, used_at) in list(self._idle.items()):
            if len(self._idle) > _MAX_IDLE_LINKS or trio.current_time() - used_at > _MAX_IDLE_S:
                del self._idle[link]
                link.close()
        for link, (shadow, _) in reversed(self._idle.items()):
            if shadow == _shadow_of(spec):
                del self._idle[link]
                return link
        return None


def _shadow_of(spec: RunSpec) -> _Shadow:
    return spec.schedd_address, spec.user


async def expect_answer(link: Link, kind: type[_Answer]) -> _Answer:
    """Return the shadow's next answer, or raise the error that the shadow sends in its place."""
    message: Message = StillBusy()
    while isinstance(message, StillBusy):
        with trio.move_on_after(_MAX_SILENCE_S) as silence:
            message = await link.receive()
        if silence.cancelled_caught:
            raise LinkClosedError(f"the shadow was silent for {_MAX_SILENCE_S:g} s")
    if isinstance(message, kind):
        return message
    if isinstance(message, TransferFailed):
        raise ShadowHoldError(message.hold_code, message.hold_subcode, message.reason)
    if isinstance(message, TransferDamaged):
        raise DamagedError(message.name)
    if isinstance(message, RunUnwanted):
        raise RunUnwantedError
    raise ProtocolError(f"expected {kind.__name__}, not {type(message).__name__}")

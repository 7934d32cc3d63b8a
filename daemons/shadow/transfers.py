"""The shadow's side of each transfer that a starter asks for."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

import structlog
import trio

from pybatchd.common.classad import ClassAd
from pybatchd.common.transfer import names
from pybatchd.common.transfer.delivery import Delivery, write_stream
from pybatchd.common.transfer.holds import HoldError, RunUnwantedError, check_initial_folder
from pybatchd.common.transfer.names import Source
from pybatchd.common.transfer.packing import INPUT, OUTPUT, Packer
from pybatchd.common.transfer.routes import OutputRoutes, input_sources
from pybatchd.common.wire.frames import ProtocolError
from pybatchd.common.wire.messages.transfer import (
    FetchInputs,
    Pieces,
    RunUnwanted,
    SendOutputs,
    StreamAt,
    StreamOutput,
    TransferDone,
    TransferFailed,
)
from pybatchd.daemons.runtime.daemon import Daemon
from pybatchd.daemons.runtime.link import Link, LinkClosedError
from pybatchd.daemons.runtime.transfer.threads import Threads
from pybatchd.daemons.shadow.checkpoints import CheckpointDelivery, latest_checkpoint
from pybatchd.daemons.shadow.schedd_link import ScheddLink

_THREADS = 16
_REMEMBERED_JOBS = 256
_DISCARD_PATIENCE_S = 2.0

log = structlog.get_logger()


class Transfers:
    def __init__(self, daemon: Daemon, schedd: ScheddLink) -> None:
        self._daemon = daemon
        self._schedd = schedd
        self._threads = Threads(_THREADS)
        # The ads of recent runs say where drafts go, which spares a question to the schedd.
        self._jobs: dict[str, ClassAd] = {}
        # A repeated transfer waits for the broken one to clear up.
        self._turns: weakref.WeakValueDictionary[str, trio.Semaphore] = weakref.WeakValueDictionary()

    async def serve(self, link: Link) -> None:
        while True:
            request = await link.receive()
            if not isinstance(request, FetchInputs | SendOutputs | StreamOutput):
                raise ProtocolError(f"{type(request).__name__} does not start a transfer")
            try:
                async with self._turns.setdefault(request.run, trio.Semaphore(1)):
                    await self._transfer(link, request)
            except RunUnwantedError:
                link.send(RunUnwanted())
            except HoldError as hold:
                job = self._jobs.get(request.run)
                log.warning("transfer_failed", job=job and _job_id(job), reason=hold.reason)
                link.send(TransferFailed(hold.reason, hold.code, hold.subcode))
            except (LinkClosedError, ProtocolError):
                raise
            except Exception as error:
                # A fault of ours would recur, and the starter would try for ever.
                code = (INPUT if isinstance(request, FetchInputs) else OUTPUT).error_code
                link.send(TransferFailed(f"The shadow failed: {error!r}. Its log says more.", int(code), 0))
                raise

    async def _transfer(self, link: Link, request: FetchInputs | SendOutputs | StreamOutput) -> None:
        if isinstance(request, FetchInputs):
            await self._send_inputs(link, await self._check(request.run))
        elif isinstance(request, SendOutputs):
            await self._receive_outputs(link, request)
        else:
            routes = OutputRoutes(await self._check(request.run))
            link.send(StreamAt(await self._threads.run(write_stream, routes, request)))

    async def _check(self, run: str) -> ClassAd:
        job = await self._schedd.check(run)
        self._jobs.pop(run, None)
        if job is None:
            raise RunUnwantedError
        self._jobs[run] = job
        if len(self._jobs) > _REMEMBERED_JOBS:
            del self._jobs[next(iter(self._jobs))]
        return job

    async def _send_inputs(self, link: Link, job: ClassAd) -> None:
        inputs, folder, spool = input_sources(job), job.string("Iwd"), self._spool_of(job)

        def sources() -> Iterator[Source]:
            check_initial_folder(folder)
            yield from inputs
            if checkpoint := latest_checkpoint(spool):
                yield Source(checkpoint, "", is_restored=True, counts_towards_limit=False)

        default_mb = self._daemon.config.integer("MAX_TRANSFER_INPUT_MB")
        packer = Packer(sources(), INPUT, names.limit_bytes(job, "MaxTransferInputMB", default_mb))
        while True:
            batch = await self._threads.run(packer.next_batch)
            if packer.problem:
                raise packer.problem
            link.send(batch)
            if batch.is_last:
                return
            await link.drain()

    async def _receive_outputs(self, link: Link, request: SendOutputs) -> None:
        try:
            delivery = self._delivery(request, self._jobs.get(request.run) or await self._check(request.run))
        except (HoldError, RunUnwantedError):
            while not (await link.expect(Pieces)).is_last:
                pass
            raise
        try:
            is_last = False
            while not is_last:
                batch = await link.expect(Pieces)
                await self._threads.run(delivery.write, batch)
                is_last = batch.is_last
            await self._check(request.run)
        except BaseException:
            with trio.move_on_after(_DISCARD_PATIENCE_S, shield=True):
                await self._threads.run(delivery.discard)
            raise
        await self._threads.run(delivery.commit)
        if delivery.problem:
            raise delivery.problem
        link.send(TransferDone())

    def _delivery(self, request: SendOutputs, job: ClassAd) -> Delivery | CheckpointDelivery:
        if request.is_checkpoint:
            return CheckpointDelivery(self._spool_of(job))
        return Delivery(request.run, OutputRoutes(job), str(self._daemon.home.spool_folder))

    def _spool_of(self, job: ClassAd) -> str:
        return str(self._daemon.home.spool_folder / _job_id(job))


def _job_id(job: ClassAd) -> str:
    return f"{job.integer('ClusterId')}.{job.integer('ProcId')}"

"""The shadow's side of each transfer that a starter or a command asks for."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from hashlib import sha256

import attrs
import structlog
import trio

from pybatchd.common.classad import ClassAd
from pybatchd.common.config import Config
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.transfer import (
    HEARTBEAT_S,
    FetchBundleInputs,
    FetchInputs,
    FetchSpool,
    FillSpool,
    Pieces,
    RunUnwanted,
    SendBundleOutputs,
    SendOutputs,
    StillBusy,
    StreamAt,
    StreamOutput,
    TransferDamaged,
    TransferDone,
    TransferFailed,
)
from pybatchd.common.transfer import names
from pybatchd.common.transfer.delivery import OutputDelivery
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.common.transfer.output_folders import OutputFolders
from pybatchd.common.transfer.packing import BATCH_BYTES, FIRST_BATCH_BYTES, INPUT, OUTPUT, Direction, Packer
from pybatchd.common.transfer.verification import DamagedError, Verifier
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.shadow.schedd_link import ScheddLink
from pybatchd.daemons.shadow.spool.deliveries import CheckpointDelivery, InputDelivery
from pybatchd.daemons.shadow.spool.folders import SpoolFolders
from pybatchd.daemons.shadow.transfer.batches import BatchChannel, Receiver, next_batch
from pybatchd.daemons.shadow.transfer.bundles import BundleDelivery, InputReader
from pybatchd.daemons.shadow.transfer.draft_record import DraftRecordFile
from pybatchd.daemons.shadow.transfer.job_files import JobFiles
from pybatchd.daemons.shadow.transfer.offers import FileHashes, InputPacker
from pybatchd.daemons.shadow.transfer.streams import write_stream
from pybatchd.daemons.shadow.transfer.throttle import Throttle
from pybatchd.daemons.shadow.userlog.writers import UserLogs

_THREADS = 16
_CACHED_JOBS = 256
_CACHED_BUNDLES = 64
_DISCARD_TIMEOUT_S = 2.0
_LOG_TIMEOUT_S = 10.0

_Request = (
    FetchInputs | SendOutputs | StreamOutput | FillSpool | FetchSpool | FetchBundleInputs | SendBundleOutputs
)
log = structlog.get_logger()


@attrs.define
class _Transfer:
    """One request that is being served."""

    link: Link
    request: _Request
    # The spools that its connection has filled, by job.
    filled: dict[str, str]
    job: JobFiles | None = None
    ended: trio.Event = attrs.Factory(trio.Event)

    @property
    def key(self) -> tuple[str, str]:
        return self.request.run, self.request.ticket


class TransferServer:
    """Serves transfer requests, one at a time for each connection and for each run."""

    def __init__(
        self,
        config: Config,
        schedd: ScheddLink,
        spools: SpoolFolders,
        logs: UserLogs,
        drafts: DraftRecordFile,
    ) -> None:
        self._drafts = drafts
        self._schedd = schedd
        self._spools = spools
        self._logs = logs
        self._threads = Threads(_THREADS)
        self._uploads, self._downloads = Throttle(), Throttle()
        # The cached ads of recent runs say where drafts go, which saves a question to the schedd.
        self._jobs: dict[tuple[str, str], JobFiles] = {}
        self._bundles: dict[tuple[str, str], dict[str, JobFiles]] = {}
        self._under_way: dict[tuple[str, str], _Transfer] = {}
        self._hashes = FileHashes()
        self._links: set[Link] = set()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._limits_mb = {
            INPUT: config.integer("MAX_TRANSFER_INPUT_MB"),
            OUTPUT: config.integer("MAX_TRANSFER_OUTPUT_MB"),
        }
        bytes_per_s = config.number("MAX_TRANSFER_MB_PER_SECOND") * names.MB
        self._uploads.configure(config.integer("MAX_CONCURRENT_UPLOADS"), bytes_per_s)
        self._downloads.configure(config.integer("MAX_CONCURRENT_DOWNLOADS"), bytes_per_s)

    async def send_heartbeats(self) -> None:
        while True:
            await trio.sleep(HEARTBEAT_S)
            for link in self._links:
                link.send(StillBusy())

    def abort(self, job_ids: Collection[str]) -> None:
        for transfer in self._under_way.values():
            if transfer.job and transfer.job.id in job_ids:
                transfer.link.close("the job has left the queue")

    async def serve(self, link: Link) -> None:
        filled: dict[str, str] = {}
        while True:
            request = await link.receive()
            if not isinstance(request, _Request):
                raise ProtocolError(f"{type(request).__name__} does not start a transfer")
            self._links.add(link)
            try:
                await self._replace_earlier_try(_Transfer(link, request, filled))
            finally:
                self._links.remove(link)

    async def _replace_earlier_try(self, transfer: _Transfer) -> None:
        # After a partition, the first try may still be waiting on a connection that its peer has given up.
        while earlier := self._under_way.get(transfer.key):
            earlier.link.close("the transfer was started anew")
            await earlier.ended.wait()
        self._under_way[transfer.key] = transfer
        try:
            await self._answer(transfer)
        finally:
            del self._under_way[transfer.key]
            transfer.ended.set()

    async def _answer(self, transfer: _Transfer) -> None:
        """Carry out the transfer, and tell the peer if it fails."""
        link = transfer.link
        try:
            await self._carry_out(transfer)
        except RunUnwantedError:
            link.send(RunUnwanted())
        except DamagedError as damage:
            log.warning("transfer_damaged", job=transfer.job and transfer.job.id, file=damage.name)
            link.send(TransferDamaged(damage.name))
        except HoldError as hold:
            log.warning("transfer_failed", job=transfer.job and transfer.job.id, reason=hold.reason)
            link.send(TransferFailed(hold.reason, hold.code, hold.subcode))
        except (LinkClosedError, ProtocolError, trio.TooSlowError):
            raise
        except Exception as error:
            # A bug in the shadow would recur, so the job is held rather than left to retry for ever.
            is_input = isinstance(transfer.request, FetchInputs | FetchBundleInputs | FillSpool)
            code = (INPUT if is_input else OUTPUT).error_code
            link.send(TransferFailed(f"The shadow failed: {error!r}. Its log says more.", int(code), 0))
            raise

    async def _carry_out(self, transfer: _Transfer) -> None:
        match request := transfer.request:
            case FetchInputs():
                job = await self._check_ticket(transfer)
                packer = InputPacker(job, request, self._hashes)
                await self._channel(transfer, job, self._uploads).send(packer)
            case SendOutputs():
                with self._drafts.in_use():
                    await self._receive_outputs(transfer, request)
            case FetchBundleInputs():
                await self._send_bundle_inputs(transfer)
            case SendBundleOutputs():
                with self._drafts.in_use():
                    await self._receive_bundle_outputs(transfer, request)
            case StreamOutput():
                await self._receive_stream(transfer, request)
            case FillSpool():
                await self._fill_spool(transfer)
            case FetchSpool():
                await self._send_spool(transfer, request)

    async def _check_ticket(self, transfer: _Transfer) -> JobFiles:
        """Ask the schedd for the run's job. Raise RunUnwantedError if the run is no longer current."""
        ad = await self._schedd.check(*transfer.key)
        self._jobs.pop(transfer.key, None)
        if ad is None:
            raise RunUnwantedError
        transfer.job = self._jobs[transfer.key] = job = JobFiles(ad, self._spools, self._limits_mb)
        if len(self._jobs) > _CACHED_JOBS:
            del self._jobs[next(iter(self._jobs))]
        if isinstance(transfer.request, FillSpool):
            job.check_awaits_inputs()
        return job

    async def _receive_outputs(self, transfer: _Transfer, request: SendOutputs) -> None:
        first = await next_batch(transfer.link)
        known = self._jobs.get(transfer.key) if first.is_last else None
        transfer.job = job = known or await self._check_ticket(transfer)
        node = job.node_outputs(request.run)
        receiver = (
            CheckpointDelivery(job.spool)
            if request.is_checkpoint
            else OutputDelivery(
                request.run, job.routes, self._output_folders(), request.is_success, request.absent, node
            )
        )
        with self._announcing([job] if job.is_spooled or request.is_checkpoint or node else []):
            await self._receive(transfer, job, first, OUTPUT, receiver)

    async def _jobs_of_bundle(self, transfer: _Transfer) -> dict[str, JobFiles]:
        """Ask the schedd for the jobs of the bundle's current runs. Raise RunUnwantedError if it has none."""
        answer = await self._schedd.check_bundle(*transfer.key, wants_ads=True)
        if not answer.runs:
            raise RunUnwantedError
        ads = {run.run: ClassAd(run.own.stored, answer.kinds[run.kind].ad) for run in answer.runs}
        return {run: JobFiles(ad, self._spools, self._limits_mb) for run, ad in ads.items()}

    async def _send_bundle_inputs(self, transfer: _Transfer) -> None:
        self._bundles[transfer.key] = jobs = await self._jobs_of_bundle(transfer)
        if len(self._bundles) > _CACHED_BUNDLES:
            del self._bundles[next(iter(self._bundles))]
        # One batch never waits for a turn, so it must be small while others do.
        reader = InputReader(FIRST_BATCH_BYTES if self._uploads.is_full else BATCH_BYTES)
        inputs = await self._threads.run(reader.read, jobs)
        await self._uploads.pace(reader.sent_bytes)
        transfer.link.send(inputs)

    async def _receive_bundle_outputs(self, transfer: _Transfer, request: SendBundleOutputs) -> None:
        """Write all drafts, ask once which runs are still current, and only then commit those."""
        jobs = self._bundles.pop(transfer.key, None) or await self._jobs_of_bundle(transfer)
        delivery = BundleDelivery(request.outputs, jobs, self._output_folders())
        await self._downloads.pace(sum(len(piece.data) for each in request.outputs for piece in each.pieces))
        with self._announcing(job for job in jobs.values() if job.is_spooled):
            async with self._discarding_on_error(delivery.discard):
                await self._threads.run(delivery.write)
                checked = await self._schedd.check_bundle(*transfer.key, wants_ads=False)
            answer = await self._threads.run(delivery.commit, set(checked.current))
        for failure in answer.failed:
            log.warning("transfer_failed", job=jobs[failure.run].id, reason=failure.reason)
        transfer.link.send(answer)

    @contextlib.contextmanager
    def _announcing(self, jobs: Iterable[JobFiles]) -> Iterator[None]:
        """Announce these jobs' spool folders after the block, which may have made them even if it fails."""
        try:
            yield
        finally:
            for job in jobs:
                self._spools.announce(job.id)

    @contextlib.asynccontextmanager
    async def _discarding_on_error(self, discard: Callable[[], None]) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            with trio.move_on_after(_DISCARD_TIMEOUT_S, shield=True):
                await self._threads.run(discard)
            raise

    async def _fill_spool(self, transfer: _Transfer) -> None:
        first = await next_batch(transfer.link)
        job = await self._check_ticket(transfer)
        with self._announcing([job]):
            await self._receive(transfer, job, first, INPUT, InputDelivery(job.spool, transfer.filled))
        transfer.filled[job.node_id] = job.spool

    async def _receive(
        self, transfer: _Transfer, job: JobFiles, first: Pieces, direction: Direction, receiver: Receiver
    ) -> None:
        """Write the files as drafts, check that the run is still current, and only then commit them."""
        verifier = Verifier(direction, job.limit_bytes(direction))
        async with self._discarding_on_error(receiver.discard):
            await self._channel(transfer, job, self._downloads).receive(first, verifier, receiver)
            await self._check_ticket(transfer)
        await self._threads.run(receiver.commit)
        if receiver.problem:
            raise receiver.problem
        transfer.link.send(TransferDone())

    async def _receive_stream(self, transfer: _Transfer, part: StreamOutput) -> None:
        job = await self._check_ticket(transfer)
        if sha256(part.data).digest() != part.checksum:
            raise DamagedError(part.name)
        await self._downloads.pace(len(part.data))
        with self._announcing([job] if job.is_spooled else []):
            transfer.link.send(StreamAt(await self._threads.run(write_stream, job.routes, part)))

    async def _send_spool(self, transfer: _Transfer, request: FetchSpool) -> None:
        job = await self._check_ticket(transfer)
        sources = job.spooled_results(request.wants_log)
        if request.wants_log:
            with trio.move_on_after(_LOG_TIMEOUT_S):
                await self._logs.catch_up(sources[0].path)
        await self._channel(transfer, job, self._uploads).send(Packer(sources, OUTPUT, None))

    def _channel(self, transfer: _Transfer, job: JobFiles, throttle: Throttle) -> BatchChannel:
        return BatchChannel(transfer.link, self._threads, throttle, job.ad.string("User"), job.id)

    def _output_folders(self) -> OutputFolders:
        return OutputFolders(self._spools.folder, self._drafts)

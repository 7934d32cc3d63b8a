"""Decides which of a run's files are transferred, and moves them between its sandbox and the shadow."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

import structlog
import trio

from pybatchd.common.base import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.files import input_urls, may_send_to_urls
from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.protocol.messages.transfer import (
    GoAhead,
    Piece,
    Pieces,
    RunOutputs,
    SendOutputs,
    StreamAt,
    StreamOutput,
    TransferDone,
)
from pybatchd.common.transfer import names
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.common.transfer.names import STDERR, STDOUT, Source
from pybatchd.common.transfer.packing import BATCH_BYTES, OUTPUT, Packer
from pybatchd.common.transfer.routes import OutputRoutes
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.starter.exit_policy import may_have_checkpoint
from pybatchd.daemons.starter.plan.launch_plan import names_in_sandbox
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.sandbox.ad_files import ad_texts
from pybatchd.daemons.starter.sandbox.folder import Sandbox
from pybatchd.daemons.starter.sandbox.services import TransferServices
from pybatchd.daemons.starter.sandbox.shadow_inputs import ShadowInputs
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowHoldError, expect_answer
from pybatchd.daemons.starter.sandbox.transfer_settings import TransferSettings
from pybatchd.daemons.starter.sandbox.url_inputs import UrlInputs
from pybatchd.daemons.starter.sandbox.url_outputs import OutputPacker, upload

_RETURN_TIMEOUT_S = 20.0
_MAX_FOLDERS_NAMED = 20
_READ_FOR_TERMS = (
    *("Iwd", "Cmd", "In", "Out", "Err", "TransferExecutable", "TransferIn", "TransferOut", "TransferErr"),
    *("StreamOut", "StreamErr", "TransferInput", "TransferOutputRemaps", "MaxTransferOutputMB"),
    *("CommonInputFiles", "OutputDestination"),
)
_INPUT_LISTS = ("TransferInput", "CommonInputFiles", "TransferPlugins")

log = structlog.get_logger()


def needs_shadow_for_inputs(job: ClassAd) -> bool:
    has_inputs = (
        names.sends_executable(job)
        or any(map(job.string, _INPUT_LISTS))
        or names.transferred_stream(job, "In")
    )
    return bool(has_inputs) or may_have_checkpoint(job)


class _Terms(NamedTuple):
    """What a job's ad says about its transfers."""

    # These are names in the sandbox. The program has one only if it is transferred.
    standard_files: list[str]
    streamed_files: list[str]
    program: str
    # The paths on the submit host of standard output, standard error and remapped outputs.
    targets: list[str]
    has_urls: bool
    may_send_to_urls: bool
    limit_bytes: int | None


def _terms_of(job: ClassAd, settings: TransferSettings) -> _Terms:
    standard = names_in_sandbox(job)
    standard.pop("In", None)
    targets = [names.transferred_stream(job, key) for key in standard]
    with contextlib.suppress(HoldError):
        targets += names.output_remaps(job).values()
    return _Terms(
        sorted(set(standard.values())),
        [name for key, name in standard.items() if job.boolean(f"Stream{key}")],
        paths.base_name(job.string("Cmd")) if names.sends_executable(job) else "",
        targets,
        bool(input_urls(job)),
        may_send_to_urls(job),
        names.limit_bytes(job, "MaxTransferOutputMB", settings.max_output_mb),
    )


class FileTransfer:
    """The starter's side of one run's transfers. They raise HoldError and RunUnwantedError."""

    def __init__(self, spec: RunSpec, folder: str, services: TransferServices) -> None:
        self.run = spec.run
        self.input_bytes = self.output_bytes = 0
        self.folders_left_behind: list[str] = []
        self._has_returned_standard_files = False
        self._returning: trio.CancelScope | None = None
        self._spec = spec
        self._job = job = spec.job
        self._services = services
        self._threads = services.threads
        self._inputs: ShadowInputs | None = None
        self._terms = terms = spec.shared(_Terms, _READ_FOR_TERMS, _terms_of, job, services.transfer_settings)
        self._written: set[str] | None = None
        # How much of each streamed file the shadow has.
        self._streamed = dict.fromkeys(terms.streamed_files, 0)
        self._begun: set[str] = set()
        self.sandbox = Sandbox(folder, ad_texts(spec), never_output={STDOUT, STDERR, terms.program})

    @property
    def has_streams(self) -> bool:
        return bool(self._streamed)

    @property
    def has_urls(self) -> bool:
        return self._terms.has_urls

    @property
    def needs_shadow_for_inputs(self) -> bool:
        return needs_shadow_for_inputs(self._job)

    def note_outputs_in(self, written: set[str]) -> None:
        """Add to this set each part of each path that an output of the run may go to, in folded case."""
        self._written = written
        self._note_outputs(self._terms.targets)

    def _note_outputs(self, targets: Iterable[str]) -> None:
        if self._written is not None:
            for target in targets:
                self._written.update(target.replace("\\", "/").casefold().split("/"))

    def fill(self, pieces: list[Piece]) -> None:
        """Make the sandbox, and fill it with inputs that are here already. It blocks."""
        self.sandbox.fill(pieces)
        self.input_bytes = sum(len(piece.data) for piece in pieces)

    async def fetch_inputs(self) -> None:
        """Make the sandbox, and fill it with the job's inputs and its checkpoint."""
        job, cached_bytes = self._job, 0
        if needs_shadow_for_inputs(job):
            self._inputs = inputs = ShadowInputs(self._spec, self.sandbox, self._services)
            await inputs.fetch()
            self.input_bytes, cached_bytes = inputs.fetched_bytes, inputs.cached_bytes
        else:
            await self._threads.run(self.sandbox.fill, [])
        if urls := input_urls(job):
            await self._fetch_urls(urls, cached_bytes)

    async def send_outputs(self, only_standard: bool, is_success: bool = True) -> None:
        """Deliver every output that can be delivered, and only then raise HoldError for a missing one."""
        await self._check_shared_inputs()
        await self._send_outputs(only_standard, is_success)

    async def _send_outputs(self, only_standard: bool, is_success: bool) -> None:
        await self.send_streams(is_last=True)
        request = SendOutputs(self._spec.run, self._spec.ticket, is_success=is_success)
        await self._send(lambda: self._outputs(only_standard, request), request)

    async def _check_shared_inputs(self) -> None:
        """Nothing is kept of a run that may have read a spoiled input. The job then runs again."""
        if self._inputs:
            await self._inputs.check_shared_files()

    def pack_outputs(self, only_standard: bool, is_success: bool) -> RunOutputs | None:
        """Read all outputs into memory. Return None if they are large, streamed or faulty. It blocks."""
        if self._streamed or self._terms.may_send_to_urls:
            return None
        outputs = RunOutputs(self.run, [], is_success)
        packer = Packer(
            self._outputs(only_standard, outputs), OUTPUT, self._terms.limit_bytes, self.sandbox.path
        )
        batch = packer.next_batch()
        if packer.problem or not batch.is_last:
            return None
        outputs.pieces, self.output_bytes = batch.pieces, packer.sent_bytes
        self._note_outputs(piece.name for piece in batch.pieces)
        return outputs

    def _outputs(self, only_standard: bool, request: SendOutputs | RunOutputs) -> Iterator[Source]:
        """Yield the outputs, after listing in the request those that a successful job has not left."""
        standard = [name for name in self._terms.standard_files if name not in self._streamed]
        is_unlisted = not only_standard and "TransferOutput" not in self._job
        remapped = self._remapped_names() if is_unlisted else []
        # A file in the place of a node's output may be another node's, and not an old one.
        if request.is_success and not is_parallel(self._job):
            request.absent = [name for name in standard + remapped if not self.sandbox.has(name)]
        yield from map(self._standard, standard)
        if is_unlisted:
            yield from self._unlisted_outputs(remapped)
        elif not only_standard:
            yield from names.listed_files(self._job, "TransferOutput", self.sandbox.path)

    async def return_standard_files(self) -> None:
        """Send the standard output and error of a held or removed run, which show how far it got.

        It raises nothing, and gives up if the shadow takes no data for a while, so the run can always end.
        """
        if self._has_returned_standard_files or not self._terms.standard_files:
            return
        with trio.move_on_after(_RETURN_TIMEOUT_S, shield=True) as self._returning:
            try:
                await self._send_outputs(only_standard=True, is_success=False)
            except (HoldError, RunUnwantedError) as error:
                log.warning("streams_not_returned", job=self._spec.job_id, reason=str(error))
        if self._returning.cancelled_caught:
            log.warning("streams_not_returned", job=self._spec.job_id, reason="the shadow does not answer")

    def _note_progress(self) -> None:
        if self._returning:
            self._returning.deadline = trio.current_time() + _RETURN_TIMEOUT_S

    def _remapped_names(self) -> list[str]:
        """List the names in the sandbox that remaps ask for. A remap may also name `output` or `error`."""
        if not (remaps := names.output_remaps(self._job)):
            return []
        streams = {paths.resolve("", names.transferred_stream(self._job, key)) for key in ("Out", "Err")}
        return [name for name in remaps if names.is_safe_name(name) and name not in streams]

    def _unlisted_outputs(self, remapped: list[str]) -> Iterator[Source]:
        """Yield the new and changed top-level files, and the folders and deeper files that remaps name."""
        yield from self.sandbox.new_and_changed_files()
        for name in remapped:
            path = paths.resolve(self.sandbox.path, name)
            if "/" in name or os.path.isdir(path):
                yield Source(path, name, is_optional=True)
        left = self.sandbox.folders_left_behind(remapped) if self.sandbox.may_have_folders else []
        more = [f"and {len(left) - _MAX_FOLDERS_NAMED:,} more"] if len(left) > _MAX_FOLDERS_NAMED else []
        self.folders_left_behind = left[:_MAX_FOLDERS_NAMED] + more

    async def send_checkpoint(self) -> None:
        """Save a checkpoint in the spool. If a listed file is missing, the previous checkpoint stays."""
        await self._check_shared_inputs()
        standard = [self._standard(name) for name in self._terms.standard_files]
        folder = self.sandbox.path
        request = SendOutputs(self._spec.run, self._spec.ticket, is_checkpoint=True)
        if "TransferCheckpoint" in self._job:
            listed = names.listed_files(self._job, "TransferCheckpoint", folder, keep_folders=True)
            await self._send(lambda: standard + listed, request)
            return
        outputs = names.listed_files(self._job, "TransferOutput", folder, keep_folders=True)
        listed = [source._replace(is_optional=True) for source in outputs]

        def sources() -> Iterable[Source]:
            taken = {source.name for source in listed}
            changed = (each for each in self.sandbox.new_and_changed_files() if each.name not in taken)
            return itertools.chain(standard, listed, changed)

        await self._send(sources, request)

    async def send_streams(self, is_last: bool = False) -> None:
        """Bring the user's copies of streamed output and error up to date."""
        for name in self._streamed:
            while await self._send_stream_part(name, is_last):
                pass

    async def _send_stream_part(self, name: str, is_last: bool) -> bool:
        """Send the next part of a streamed file, and return whether more is waiting."""
        offset = self._streamed[name]
        data = await self._threads.run(self.sandbox.read, name, offset, BATCH_BYTES)
        is_full = len(data) == BATCH_BYTES
        if name in self._begun and not (data or is_last):
            return False

        async def send(link: Link) -> int:
            run, ticket, checksum = self._spec.run, self._spec.ticket, sha256(data).digest()
            link.send(StreamOutput(run, ticket, name, offset, data, checksum, is_last and not is_full))
            return (await expect_answer(link, StreamAt)).offset

        self._streamed[name] = await self._services.shadow.run_transfer(self._spec, OUTPUT, send)
        self._begun.add(name)
        self._note_progress()
        self.output_bytes += self._streamed[name] - offset
        return is_full or self._streamed[name] != offset + len(data)

    def _standard(self, name: str) -> Source:
        return Source(paths.resolve(self.sandbox.path, name), name, is_optional=True)

    async def _fetch_urls(self, urls: list[str], cached_bytes: int) -> None:
        default_mb = self._services.transfer_settings.max_input_mb
        limit = names.limit_bytes(self._job, "MaxTransferInputMB", default_mb)
        room = None if limit is None else limit - self.input_bytes - cached_bytes
        inputs = UrlInputs(self._spec, self.sandbox, self._services, room)
        # A checkpoint's copy is newer.
        wanted = [url for url in dict.fromkeys(urls) if not self.sandbox.has_restored(names.input_name(url))]
        await inputs.fetch(wanted)
        self.input_bytes += inputs.fetched_bytes

    async def _send(self, sources: Callable[[], Iterable[Source]], request: SendOutputs) -> None:
        is_checkpoint = request.is_checkpoint
        routes = OutputRoutes(self._job) if self._terms.may_send_to_urls and not is_checkpoint else None

        async def send(link: Link) -> OutputPacker:
            packer = OutputPacker(sources(), self._terms.limit_bytes, self.sandbox.path, routes)
            batch = await self._threads.run(packer.next_batch)
            if batch.is_last and not (batch.pieces or is_checkpoint or request.absent):
                return packer
            link.send(request)
            is_first = True
            while True:
                if is_checkpoint and packer.problem:
                    raise packer.problem
                self._note_outputs(piece.name for piece in batch.pieces)
                link.send(batch)
                if batch.is_last:
                    await expect_answer(link, TransferDone)
                    return packer
                batch = await self._next_batch(link, packer, is_first)
                is_first = False
                self._note_progress()

        try:
            packer = await self._services.shadow.run_transfer(self._spec, OUTPUT, send)
        except ShadowHoldError as hold:
            # The shadow keeps all the files that it can, unless its disk is full or a limit is passed.
            kept_nothing = is_checkpoint or hold.is_full_disk or hold.code == OUTPUT.limit_code
            self._has_returned_standard_files = not kept_nothing
            raise
        self._has_returned_standard_files = not is_checkpoint
        self.output_bytes += packer.sent_bytes
        if packer.uploads:
            await upload(packer.uploads.values(), self._spec, self.sandbox.path, self._services)
            self.output_bytes += packer.upload_bytes
        if packer.problem:
            raise packer.problem

    async def _next_batch(self, link: Link, packer: Packer, is_first: bool) -> Pieces:
        """Read the next batch while the shadow writes the last one.

        After the first batch the transfer may be queued for long, so it does not read ahead and hold memory.
        """
        if is_first:
            await expect_answer(link, GoAhead)
        batch = await self._threads.run(packer.next_batch)
        if not is_first:
            await expect_answer(link, GoAhead)
        return batch

"""Moves the small files of a bundle's runs together: inputs before the first run, and outputs after the last.

A run whose files are large, streamed or faulty has transfers of its own, in `file_transfer`. So does a run
whose input has the name of something that an earlier run of the claim put out, because the copy that came
with the bundle may be out of date. No input is kept from one bundle for the next, so a job sees any edit that
was made before it was submitted or released. Outputs are on disk before their jobs are reported as complete.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import trio

from pybatchd.common.protocol.messages.runs import StartBundle
from pybatchd.common.protocol.messages.transfer import (
    BundleDelivered,
    BundleInputs,
    FetchBundleInputs,
    Pieces,
    RunOutputs,
    SendBundleOutputs,
)
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.common.transfer.packing import BATCH_BYTES, INPUT, OUTPUT
from pybatchd.common.transfer.verification import Verifier
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.starter.run_spec import RunSpec, make_spec
from pybatchd.daemons.starter.sandbox.file_transfer import FileTransfer, needs_shadow_for_inputs
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowHoldError, ShadowLinks, expect_answer

# A file costs about this much in a message, beside its data.
_BYTES_PER_PIECE = 256


class BundleFiles:
    """The starter's side of one bundle's transfers."""

    def __init__(self, start: StartBundle, shadow: ShadowLinks, previous: BundleFiles | None) -> None:
        """`previous` is that of the bundle which this one waits behind."""
        self._start = start
        self._shadow = shadow
        self._inputs = BundleInputs([], {})
        # The parts of the paths that this bundle's outputs went to, and those of the previous bundle's.
        self._written: set[str] = set()
        self._written_before: set[str] = previous._written if previous else set()
        self._may_fetch = not start.is_announced and (previous is not None or not start.after)
        # Outputs that share a name must arrive in the order of their runs.
        self._delivering: trio.StrictFIFOLock = previous._delivering if previous else trio.StrictFIFOLock()

    async def fetch(self) -> None:
        """Fetch the small inputs of all runs. After any failure, each run fetches its own."""

        async def ask(link: Link) -> BundleInputs:
            link.send(FetchBundleInputs(self._start.bundle, self._start.ticket))
            answer = await expect_answer(link, BundleInputs)
            for each in answer.inputs:
                Verifier(INPUT).check(Pieces(each.pieces, is_last=True))
            return answer

        if self._may_fetch and any(
            needs_shadow_for_inputs(self._start.ad_of(run)) for run in self._start.runs
        ):
            with contextlib.suppress(HoldError, RunUnwantedError):
                self._inputs = await self._shadow.run_transfer(self._caller(), INPUT, ask)

    def fill(self, transfer: FileTransfer) -> bool:
        """Make the run's sandbox with its inputs, or return False if it must fetch them itself. It blocks."""
        transfer.note_outputs_in(self._written)
        indexes = self._inputs.runs.get(transfer.run)
        if transfer.has_urls or (indexes is None and transfer.needs_shadow_for_inputs):
            return False
        inputs = [self._inputs.inputs[index] for index in indexes or ()]
        names = [name.casefold() for each in inputs for name in each.names]
        if not (self._written.isdisjoint(names) and self._written_before.isdisjoint(names)):
            return False
        transfer.fill([piece for each in inputs for piece in each.pieces])
        return True

    async def deliver(self, packed: list[RunOutputs]) -> dict[str, HoldError | RunUnwantedError]:
        """Return once the outputs are on the submit host's disk, with the error of each run that failed."""
        errors: dict[str, HoldError | RunUnwantedError] = {}
        async with self._delivering:
            for outputs in _in_messages([each for each in packed if each.pieces or each.absent]):
                errors |= await self._send(outputs)
        return errors

    async def _send(self, outputs: list[RunOutputs]) -> dict[str, HoldError | RunUnwantedError]:
        async def send(link: Link) -> BundleDelivered:
            link.send(SendBundleOutputs(self._start.bundle, self._start.ticket, outputs))
            return await expect_answer(link, BundleDelivered)

        try:
            answer = await self._shadow.run_transfer(self._caller(), OUTPUT, send)
        except (HoldError, RunUnwantedError) as error:
            return {each.run: error for each in outputs}
        holds = {
            each.run: ShadowHoldError(each.hold_code, each.hold_subcode, each.reason)
            for each in answer.failed
        }
        return {**holds, **{run: RunUnwantedError() for run in answer.unwanted}}

    def _caller(self) -> RunSpec:
        """Return what identifies the bundle to the shadow, where its name stands for any of its runs."""
        return make_spec(self._start, self._start.runs[0], {})._replace(run=self._start.bundle)


def _in_messages(packed: list[RunOutputs]) -> Iterator[list[RunOutputs]]:
    outputs: list[RunOutputs] = []
    size = 0
    for each in packed:
        outputs.append(each)
        size += sum(len(piece.data) + _BYTES_PER_PIECE for piece in each.pieces)
        if size >= BATCH_BYTES:
            yield outputs
            outputs, size = [], 0
    if outputs:
        yield outputs

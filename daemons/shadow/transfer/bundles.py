"""Reads the small inputs and writes the small outputs of a bundle's runs together. It runs in threads."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping

import attrs

from pybatchd.common.protocol.messages.transfer import (
    BundleDelivered,
    BundleInputs,
    FailedDelivery,
    Pieces,
    RunOutputs,
    SharedInput,
)
from pybatchd.common.transfer.delivery import OutputDelivery, commit_all, sync_drafts
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import Source
from pybatchd.common.transfer.output_folders import OutputFolders
from pybatchd.common.transfer.packing import INPUT, OUTPUT, Packer
from pybatchd.common.transfer.verification import Verifier
from pybatchd.daemons.shadow.transfer.job_files import JobFiles


class InputReader:
    """Reads each of a bundle's inputs once. It leaves out any run that needs a transfer of its own."""

    def __init__(self, room_bytes: int) -> None:
        self.sent_bytes = 0
        self._room_bytes = room_bytes
        self._inputs: list[SharedInput] = []
        # An input that cannot travel with the bundle has no index.
        self._indexes: dict[Source, int | None] = {}

    def read(self, jobs: Mapping[str, JobFiles]) -> BundleInputs:
        runs = {}
        for run, job in jobs.items():
            # The run's own transfer meets the same fault, unless it is gone by then, and reports it.
            with contextlib.suppress(HoldError, OSError, ValueError):
                if (indexes := self._indexes_for(job)) is not None:
                    runs[run] = indexes
        return BundleInputs(self._inputs, runs)

    def _indexes_for(self, job: JobFiles) -> list[int] | None:
        # Common inputs are shared through the host's cache, however small they are.
        if job.ad.string("CommonInputFiles"):
            return None
        indexes = []
        for source in job.inputs():
            if source not in self._indexes:
                self._indexes[source] = self._add(source, job.ad.string("Iwd"))
            if (index := self._indexes[source]) is None:
                return None
            indexes.append(index)
        pieces = [piece for index in indexes for piece in self._inputs[index].pieces]
        files = [piece.name for piece in pieces if not (piece.is_folder or piece.continues)]
        limit = job.limit_bytes(INPUT)
        is_too_large = limit is not None and sum(len(piece.data) for piece in pieces) > limit
        return None if is_too_large or len(set(files)) < len(files) else indexes

    def _add(self, source: Source, job_folder: str) -> int | None:
        packer = Packer(
            [source._replace(counts_towards_limit=True)], INPUT, self._room_bytes - self.sent_bytes
        )
        batch = packer.next_batch()
        pieces = batch.pieces
        if not (batch.is_last or packer.problem):
            batch = packer.next_batch()
            pieces += batch.pieces
        if packer.problem or not batch.is_last:
            return None
        is_plain = len(pieces) == 1 and not pieces[0].is_folder and pieces[0].name == source.name
        real = os.path.realpath(source.path) if not is_plain or os.path.islink(source.path) else source.path
        # Any output could change an input folder that holds the job's own folder.
        if not is_plain and os.path.join(os.path.realpath(job_folder), "").startswith(os.path.join(real, "")):
            return None
        names = {os.path.basename(path) for path in (source.path, real, *(piece.name for piece in pieces))}
        self.sent_bytes += packer.sent_bytes
        self._inputs.append(SharedInput(pieces, list(names)))
        return len(self._inputs) - 1


@attrs.define
class BundleDelivery:
    """Delivers the outputs of several runs, with their syncs in common. Each run fails alone."""

    _outputs: list[RunOutputs]
    _jobs: Mapping[str, JobFiles]
    _folders: OutputFolders
    _deliveries: dict[str, OutputDelivery] = attrs.Factory(dict)
    _holds: dict[str, HoldError] = attrs.Factory(dict)

    def write(self) -> None:
        """Write and sync the drafts. Raise DamagedError if a file is damaged."""
        for outputs in self._outputs:
            if (job := self._jobs.get(outputs.run)) and outputs.run not in self._deliveries:
                try:
                    Verifier(OUTPUT, job.limit_bytes(OUTPUT)).check(Pieces(outputs.pieces, is_last=True))
                    self._deliveries[outputs.run] = delivery = OutputDelivery(
                        outputs.run, job.routes, self._folders, outputs.is_success, outputs.absent
                    )
                    delivery.write_pieces(outputs.pieces)
                except HoldError as hold:
                    self._holds[outputs.run] = hold
        sync_drafts(list(self._deliveries.values()), self._folders)

    def commit(self, current: Collection[str]) -> BundleDelivered:
        """Put the outputs of the runs that are still current in place, and delete the other drafts."""
        commit_all([each for run, each in self._deliveries.items() if run in current and not each.must_abort])
        self.discard()
        holds = self._holds | {run: each.problem for run, each in self._deliveries.items() if each.problem}
        return BundleDelivered(
            [
                FailedDelivery(run, hold.reason, hold.code, hold.subcode)
                for run, hold in holds.items()
                if run in current
            ],
            [each.run for each in self._outputs if each.run not in current or each.run not in self._jobs],
        )

    def discard(self) -> None:
        for delivery in list(self._deliveries.values()):
            delivery.discard()

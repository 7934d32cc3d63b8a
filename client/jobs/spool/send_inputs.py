"""The second half of `pysubmit -spool`: sends the inputs of the jobs, which are held until they arrive."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import node_ads, node_differences, node_id
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection, SpoolFilled
from pybatchd.common.protocol.messages.transfer import FillSpool, GoAhead, Piece, TransferDone
from pybatchd.common.submit import Cluster
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import Source
from pybatchd.common.transfer.packing import INPUT, Packer
from pybatchd.common.transfer.routes import input_sources
from pybatchd.jobs.spool.progress import TransferProgress
from pybatchd.jobs.spool.signatures import SIGNATURE_ATTRIBUTE, Signer, output_places
from pybatchd.jobs.spool.spool_client import ShadowConnection, SpoolClient
from pybatchd.rpc.connect import RefusedError, Target
from pybatchd.terminal.cli import warn
from pybatchd.terminal.display import printable
from pybatchd.terminal.progress import Bars

_REMEMBERED_FILES = 100_000
_DIRECTION = INPUT._replace(remedy="Put the file in place, or correct transfer_input_files.")

# Identifies the content of a file that was sent: its source, inode, size, mode and modification time.
_Version = tuple[Source, int, int, int, int]


def add_signatures(clusters: Sequence[Cluster], signer: Signer) -> None:
    for cluster in clusters:
        for differences, job in zip(cluster.procs, cluster.jobs(), strict=True):
            differences[SIGNATURE_ATTRIBUTE] = " ".join(
                signer.sign(output_places(node)) for node in node_ads(job)
            )


def send_inputs(target: Target, clusters: Sequence[Cluster]) -> bool:
    """Send the inputs, and release the jobs. Return False if some jobs left the queue meanwhile.

    No job runs until all have their inputs, and a failure removes them all.
    """
    selection = Selection([str(cluster.id) for cluster in clusters])
    with SpoolClient(target) as client, Bars(sys.stderr) as bars:
        try:
            nodes = sum(each.size * len(node_differences(each.ad)) for each in clusters)
            sender = _Sender(client, TransferProgress(bars, "Sending inputs", nodes))
            sent = [
                sender.send(node_id(f"{cluster.id}.{proc}", number), node)
                for cluster in clusters
                for proc, job in enumerate(cluster.jobs())
                for number, node in enumerate(node_ads(job))
            ]
        except (UserError, KeyboardInterrupt) as error:
            outcome = f"The jobs are held. Remove them with `pyrm {' '.join(selection.ids)}`."
            with contextlib.suppress(UserError):
                client.ask(ActOnJobs(Action.REMOVE, selection, "spooling failed"))
                outcome = "The jobs were removed again."
            if isinstance(error, UserError):
                raise UserError(error.problem, f"{error.remedy} {outcome}".strip()) from None
            raise
        if clusters:
            client.ask(SpoolFilled(selection))
    return all(sent)


class _Sender:
    def __init__(self, client: SpoolClient, progress: TransferProgress) -> None:
        self._client = client
        self._progress = progress
        self._shadow: ShadowConnection | None = None
        # For each file, the last job whose spool received it over this connection.
        self._sent_to: dict[_Version, str] = {}

    def send(self, job_id: str, job: ClassAd) -> bool:
        try:
            self._client.transfer_files(job_id, "", partial(self._fill, job_id, job))
        except RefusedError as refusal:
            problem = refusal.problem
        except HoldError as hold:
            if hold.subcode != errno.EALREADY:
                raise UserError(f"job {job_id}: {printable(hold.reason)}") from None
            problem = hold.reason
        else:
            return True
        finally:
            self._progress.end_job()
        warn(Notice(f"the inputs of job {job_id} were not sent: {printable(problem)}", "See `pyhistory`."))
        return False

    def _fill(self, job_id: str, job: ClassAd, shadow: ShadowConnection) -> None:
        if shadow is not self._shadow:
            self._shadow, self._sent_to = shadow, {}
        packer = _SharingPacker(input_sources(job), self._sent_to, self._progress)
        shadow.connection.send(FillSpool(shadow.run, shadow.ticket))
        is_first = True
        while True:
            batch = packer.next_batch()
            if packer.problem:
                raise packer.problem
            if not is_first:
                shadow.answer(GoAhead)
            shadow.connection.send(batch)
            if batch.is_last:
                break
            is_first = False
        shadow.answer(TransferDone)
        for version in packer.versions.values():
            self._sent_to.pop(version, None)
            self._sent_to[version] = job_id
        if len(self._sent_to) > 2 * _REMEMBERED_FILES:
            self._sent_to = dict(list(self._sent_to.items())[-_REMEMBERED_FILES:])


class _SharingPacker(Packer):
    """A packer that refers to an earlier job's copy of a file, and does not send the file again."""

    def __init__(
        self, sources: list[Source], sent_to: dict[_Version, str], progress: TransferProgress
    ) -> None:
        super().__init__(sources, _DIRECTION, None)
        self.versions: dict[str, _Version] = {}
        self._sent_to = sent_to
        self._progress = progress

    def _read(self, source: Source, status: os.stat_result) -> Iterator[Piece]:
        version = (source, status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns)
        self.versions[source.name] = version
        if earlier_job := self._sent_to.get(version):
            yield Piece(source.name, 0, same_as=earlier_job)
        else:
            self._progress.begin_file(source.name, status.st_size)
            for piece in super()._read(source, status):
                self._progress.count(piece)
                yield piece

"""Fetches a spooled job's outputs and events to where its submit file said, and nowhere else."""

from __future__ import annotations

import io
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import sha256

from pybatchd.common.base import paths
from pybatchd.common.base.errors import Notice
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import is_parallel, node_ads, node_id
from pybatchd.common.job.outcome import has_succeeded
from pybatchd.common.platform.file_system import why_unstorable
from pybatchd.common.platform.user_files import open_without_waiting, sync_descriptor
from pybatchd.common.protocol.messages.transfer import FetchSpool, Pieces
from pybatchd.common.transfer.delivery import OutputDelivery
from pybatchd.common.transfer.names import MB, SPOOLED_LOG, is_safe_name, output_remaps
from pybatchd.common.transfer.node_outputs import NodeOutputs
from pybatchd.common.transfer.output_folders import OutputFolders
from pybatchd.common.transfer.packing import OUTPUT
from pybatchd.common.transfer.routes import OutputRoutes
from pybatchd.common.transfer.verification import Verifier
from pybatchd.jobs.spool.progress import TransferProgress
from pybatchd.jobs.spool.signatures import SIGNATURE_ATTRIBUTE, Signer, output_places
from pybatchd.jobs.spool.spool_client import ShadowConnection, SpoolClient
from pybatchd.terminal.cli import warn

_MAX_LOG_BYTES = 256 * MB


class OutputFetcher:
    def __init__(self, client: SpoolClient, signer: Signer, progress: TransferProgress) -> None:
        self._progress = progress
        self._client = client
        self._signer = signer
        # The events in the most recently written log, which the jobs of a cluster often share.
        self._log_path = ""
        self._logged: Counter[bytes] = Counter()

    def fetch(self, job_id: str, job: ClassAd) -> None:
        """Fetch the files of each node of a job. Raises RefusedError, UserError, HoldError or OSError."""
        signatures = job.string(SIGNATURE_ATTRIBUTE).split()
        if not is_parallel(job):
            self._fetch_node(job_id, job, "".join(signatures[:1]), None)
            return
        with tempfile.TemporaryDirectory() as records:
            for number, ad in enumerate(node_ads(job)):
                signature = "".join(signatures[number : number + 1])
                self._fetch_node(node_id(job_id, number), ad, signature, NodeOutputs(records, job_id, number))

    def _fetch_node(self, job_id: str, job: ClassAd, signature: str, node: NodeOutputs | None) -> None:
        places = output_places(job)
        is_signed = self._signer.is_signed(places, signature)
        self._client.transfer_files(
            job_id,
            job.string("User"),
            partial(self._fetch, job_id, places, is_signed, has_succeeded(job) and not node, node),
        )
        if not is_signed:
            problem = f"job {job_id} was not submitted from this account and host, or its paths were edited."
            warn(Notice(problem, f"Its files are in the folder {job_id}."))

    def _fetch(
        self,
        job_id: str,
        places: ClassAd,
        is_signed: bool,
        is_success: bool,
        node: NodeOutputs | None,
        shadow: ShadowConnection,
    ) -> None:
        if not is_signed:
            os.makedirs(job_id, exist_ok=True)
            places = _confined(places, os.path.abspath(job_id))
        # Only this host can see old outputs. The delivery skips those names that do arrive.
        remapped = output_remaps(places) if is_success and "TransferOutput" not in places else ()
        folders = OutputFolders(tempfile.gettempdir())
        delivery = OutputDelivery(job_id, OutputRoutes(places), folders, absent=list(remapped), node=node)
        _fetch_outputs(shadow, delivery, self._progress)
        if (log := places.string("UserLog")) and not paths.is_null_file(log):
            shadow.connection.send(FetchSpool(shadow.run, shadow.ticket, wants_log=True))
            batches = _batches(shadow, Verifier(OUTPUT, _MAX_LOG_BYTES))
            text = b"".join(piece.data for batch in batches for piece in batch.pieces)
            self._add_events(paths.resolve(places.string("Iwd"), log), text)

    def _add_events(self, path: str, text: bytes) -> None:
        """Append the events that the log does not already have from an earlier fetch."""
        if path != self._log_path:
            self._log_path, self._logged = path, _count_events(path)
        seen: Counter[bytes] = Counter()
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab", opener=open_without_waiting) as file:
            for event in _events(io.BytesIO(text)):
                digest = sha256(event).digest()
                seen[digest] += 1
                if seen[digest] > self._logged[digest]:
                    self._logged[digest] += 1
                    file.write(event)
            file.flush()
            sync_descriptor(file.fileno())


def _confined(places: ClassAd, folder: str) -> ClassAd:
    """Redirect the outputs of a job without a valid signature into `folder`.

    Listed outputs always arrive below Iwd, so only the attributes changed here could lead elsewhere.
    """
    confined = places.copy()
    confined.pop("OutputDestination")
    # A remap also decides which files return, so each one is kept, with its source name as its target.
    safe = (name for name in output_remaps(places) if is_safe_name(name) and not why_unstorable(name))
    escaped = [
        re.sub(r"[;=]", r"\\\g<0>", name) for name in safe if "\\" not in name and name == name.strip()
    ]
    remaps = ";".join(f"{name} = ./{name}" for name in escaped)
    confined.update({"Iwd": folder, "TransferOutputRemaps": remaps, "Out": "stdout", "Err": "stderr"})
    if "UserLog" in places:
        confined["UserLog"] = os.path.join(folder, SPOOLED_LOG)
    return confined


def _fetch_outputs(shadow: ShadowConnection, delivery: OutputDelivery, progress: TransferProgress) -> None:
    shadow.connection.send(FetchSpool(shadow.run, shadow.ticket))
    try:
        for batch in _batches(shadow, Verifier(OUTPUT)):
            delivery.write(batch)
            for piece in batch.pieces:
                progress.count(piece)
            if delivery.problem and delivery.must_abort:
                raise delivery.problem
        delivery.commit()
    finally:
        delivery.discard()
    if delivery.problem:
        raise delivery.problem


def _batches(shadow: ShadowConnection, checker: Verifier) -> Iterator[Pieces]:
    while True:
        batch = shadow.answer(Pieces)
        checker.check(batch)
        yield batch
        if batch.is_last:
            return


def _count_events(path: str) -> Counter[bytes]:
    if not os.path.isfile(path):
        return Counter()
    with open(path, "rb") as file:
        return Counter(sha256(event).digest() for event in _events(file))


def _events(lines: Iterable[bytes]) -> Iterator[bytes]:
    event: list[bytes] = []
    for line in lines:
        event.append(line)
        if line == b"...\n":
            yield b"".join(event)
            event.clear()

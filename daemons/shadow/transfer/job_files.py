"""Finds a job's files on the submit host. A spooled job's are in its spool, whatever its ad says."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Mapping
from functools import cached_property

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.job.nodes import is_parallel, node_id, node_number
from pybatchd.common.transfer.collisions import input_files
from pybatchd.common.transfer.errors import HoldError, check_initial_folder
from pybatchd.common.transfer.names import (
    SPOOLED_INPUT,
    SPOOLED_LOG,
    SPOOLED_OUTPUT,
    STDOUT,
    Source,
    limit_bytes,
    listed_files,
)
from pybatchd.common.transfer.node_outputs import NodeOutputs
from pybatchd.common.transfer.packing import Direction
from pybatchd.common.transfer.routes import Destination, OutputRoutes, input_sources
from pybatchd.daemons.shadow.spool.deliveries import latest_checkpoint
from pybatchd.daemons.shadow.spool.folders import SpoolFolders


class JobFiles:
    """The sources of one job's inputs and the destinations of its outputs."""

    def __init__(self, ad: ClassAd, spools: SpoolFolders, limits_mb: Mapping[Direction, int]) -> None:
        self._limits_mb = limits_mb
        self.ad = ad
        self.id = f"{ad.integer('ClusterId')}.{ad.integer('ProcId')}"
        # Each further node of a parallel job has a spool of its own, inside the job's.
        self.node_id = node_id(self.id, node := node_number(ad))
        self._job_spool = spools.path(self.id)
        self.spool = os.path.join(self._job_spool, f"node-{node}") if node else self._job_spool
        self.is_spooled = ad.boolean("IsSpooled")

    def inputs(self) -> Iterator[Source]:
        """Return the job's inputs, followed by its checkpoint. Iterating over them blocks."""
        if self.is_spooled:
            return self._with_checkpoint([self._in_spool(SPOOLED_INPUT, "")])
        return self._with_checkpoint(input_sources(self.ad), self.ad.string("Iwd"))

    def is_common(self, source: Source) -> bool:
        """Return whether `transfer_common_input` names this file, or a folder that it is in."""
        where = source.name if self.is_spooled else source.path.replace(os.sep, "/")
        return f"{where}/".startswith(self._common_prefixes)

    @cached_property
    def _common_prefixes(self) -> tuple[str, ...]:
        listed = listed_files(self.ad, "CommonInputFiles", self.ad.string("Iwd"))
        return tuple(
            f"{each.name if self.is_spooled else each.path.replace(os.sep, '/')}/" for each in listed
        )

    def limit_bytes(self, direction: Direction) -> int | None:
        return limit_bytes(self.ad, f"MaxTransfer{direction.noun.title()}MB", self._limits_mb[direction])

    @cached_property
    def routes(self) -> OutputRoutes:
        return _SpoolRoutes(self.ad, self.spool) if self.is_spooled else OutputRoutes(self.ad)

    def node_outputs(self, run: str) -> NodeOutputs | None:
        """Return what keeps a node's outputs from those of the others. In the spool they are apart anyway."""
        if self.is_spooled or not is_parallel(self.ad):
            return None
        folder = os.path.join(self._job_spool, "delivered")
        return NodeOutputs(folder, run.rpartition("/")[0], node_number(self.ad))

    def spooled_results(self, wants_log: bool) -> list[Source]:
        # A run's ticket is valid while its job runs, and must not give access to earlier results.
        if not self.is_spooled or self.ad.integer("JobStatus") in (JobStatus.RUNNING, JobStatus.SUSPENDED):
            reason = f"Job {self.id} is running, or was not submitted with -spool."
            raise HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, errno.EPERM, reason)
        source = self._in_spool(SPOOLED_LOG, SPOOLED_LOG) if wants_log else self._in_spool(SPOOLED_OUTPUT, "")
        return [source._replace(is_optional=True)]

    def check_awaits_inputs(self) -> None:
        state = (self.ad.integer("JobStatus"), self.ad.integer("HoldReasonCode"))
        if not self.is_spooled or state != (JobStatus.HELD, HoldCode.SPOOLING_INPUT):
            reason = f"Job {self.id} is not waiting for its inputs."
            raise HoldError(HoldCode.TRANSFER_INPUT_ERROR, errno.EALREADY, reason)

    def _in_spool(self, entry: str, name: str) -> Source:
        return Source(os.path.join(self.spool, entry), name, follows_links=False)

    def _with_checkpoint(self, sources: list[Source], folder: str | None = None) -> Iterator[Source]:
        if folder is not None:
            check_initial_folder(folder)
            self.routes.check_streams()
        yield from sources
        if checkpoint := latest_checkpoint(self.spool):
            yield Source(checkpoint, "", is_restored=True, counts_towards_limit=False, follows_links=False)


class _SpoolRoutes(OutputRoutes):
    """Routes a spooled job's outputs into its spool, under the names that they were sent with."""

    # The shadow must be able to read the outputs back.
    added_mode = 0o400

    def __init__(self, job: ClassAd, spool: str) -> None:
        super().__init__(job)
        self.folder = spool

    def destination(self, name: str, is_folder: bool = False) -> Destination | None:
        if super().destination(name, is_folder) is None:
            return None
        return Destination(self.folder, (SPOOLED_OUTPUT, *name.split("/")))

    # The ad's paths belong to the host that submitted the job, so nothing below may look at them here.

    def remapped_name(self, name: str) -> str:
        return ""

    def check_streams(self) -> None:
        pass

    def protected_from(self, name: str) -> dict[str, str]:
        return {}

    def stdout_updates_input(self) -> bool:
        return self.stream_paths().get(STDOUT) in input_files(self._job)

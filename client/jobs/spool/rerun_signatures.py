"""A rerun sends a spooled job's inputs again. This signature proves that the user chose all its files."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import node_ads
from pybatchd.common.submit import Cluster
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.routes import input_sources
from pybatchd.jobs.schedd_client import id_of
from pybatchd.jobs.spool.signatures import Signer, output_places

_ATTRIBUTE = "SpoolRerunSeal"
_REMEDY = "Submit it again."


def sign_for_reruns(clusters: Sequence[Cluster], signer: Signer) -> None:
    for cluster in clusters:
        for differences, job in zip(cluster.procs, cluster.jobs(), strict=True):
            # Inputs that cannot be listed are reported when they are sent.
            with contextlib.suppress(HoldError):
                differences[_ATTRIBUTE] = signer.sign(_files_of(job))


def check_files(job: ClassAd, changes: ClassAd, signer: Signer) -> None:
    """Refuse the rerun unless the job's files, with these changes, are those that the user submitted."""
    try:
        files = _files_of(job)
        if changes and _files_of(ClassAd(changes.own(), job)) != files:
            raise UserError(f"job {id_of(job)} is spooled, so a rerun cannot change its files.", _REMEDY)
    except HoldError as error:
        raise UserError(f"job {id_of(job)}: {error.reason}") from None
    if not signer.is_signed(files, job.string(_ATTRIBUTE)):
        raise UserError(f"job {id_of(job)} is spooled, and its files lack this host's signature.", _REMEDY)


def _files_of(job: ClassAd) -> ClassAd:
    nodes = [(output_places(ad).flat(), [each.path for each in input_sources(ad)]) for ad in node_ads(job)]
    return ClassAd({"Files": json.dumps(nodes)})

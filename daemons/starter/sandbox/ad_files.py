"""The files .job.ad and .machine.ad, in which a job reads its own ad and its slot's."""

from __future__ import annotations

import contextlib
import os

from pybatchd.common.classad.formats import format_long
from pybatchd.common.platform.user_files import write_all
from pybatchd.common.protocol.messages.runs import StartRun
from pybatchd.daemons.starter.plan.environment import JOB_AD, MACHINE_AD


def ad_texts(start: StartRun) -> dict[str, str]:
    """Map the names of the two files to their contents."""
    machine = start.machine_ad or ("" if start.slot is None else format_long(start.slot))
    return {JOB_AD: format_long(start.job), MACHINE_AD: machine}


def write_ads(start: StartRun, folder: str) -> None:
    """Write the ads over those of the folder's last job. On a full disk, the job runs without them."""
    for name, text in ad_texts(start).items():
        path = f"{folder}{os.sep}{name}"
        try:
            _overwrite(path, text.encode("utf-8", "surrogateescape"))
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _overwrite(path: str, data: bytes) -> None:
    # O_TRUNC is left out, because ext4 would then flush the file to disk when it is closed.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        write_all(descriptor, data)
        os.ftruncate(descriptor, len(data))
    finally:
        os.close(descriptor)

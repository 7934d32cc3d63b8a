"""Writes streamed standard output and error straight to their files. It blocks, so it runs in threads."""

from __future__ import annotations

import errno
import os
import stat

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.file_system import wait_when_writing
from pybatchd.common.platform.user_files import open_without_waiting, sync_descriptor, write_all
from pybatchd.common.protocol.messages.transfer import StreamOutput
from pybatchd.common.transfer.delivery import write_failure
from pybatchd.common.transfer.names import STDERR, STDOUT
from pybatchd.common.transfer.routes import Destination, OutputRoutes


def write_stream(routes: OutputRoutes, part: StreamOutput) -> int:
    """Write a part of streamed output at its offset, so a repeat is harmless. Return the next offset."""
    try:
        if part.name not in (STDOUT, STDERR) or part.offset < 0:
            raise PermissionError(errno.EPERM, "Only standard output and error are streamed")
        destination = routes.destination(part.name)
        if destination is None or not routes.is_standard(part.name):
            return part.offset + len(part.data)
        if part.offset == 0:
            _make_stream_folder(routes, destination)
            routes.check_streams()
        descriptor = open_without_waiting(_stream_path(destination), os.O_WRONLY | os.O_CREAT)
        try:
            return _write_at(descriptor, part)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise write_failure(routes, part.name, error, HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM) from None


def _make_stream_folder(routes: OutputRoutes, destination: Destination) -> None:
    """Make the stream's folder, unless the job's own folder is gone, which is not brought back."""
    if not destination.chosen and os.path.isdir(routes.folder):
        os.makedirs(os.path.dirname(destination.named), exist_ok=True)


def _stream_path(destination: Destination) -> str:
    path = destination.named
    for part in destination.chosen:
        os.makedirs(path, exist_ok=True)
        path = os.path.join(path, part)
        if os.path.islink(path):
            raise OSError(errno.ELOOP, f"{path} is a link")
    return path


def _write_at(descriptor: int, part: StreamOutput) -> int:
    wait_when_writing(descriptor)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        if status.st_size < part.offset:
            return 0
        if part.offset == 0:
            os.ftruncate(descriptor, 0)
        os.lseek(descriptor, part.offset, os.SEEK_SET)
    write_all(descriptor, part.data)
    if part.is_last:
        sync_descriptor(descriptor)
    return part.offset + len(part.data)

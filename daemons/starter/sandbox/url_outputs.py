"""Sends the outputs that go to URLs. The starter does this itself, under the job's account."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import split_url
from pybatchd.common.protocol.messages.transfer import Piece
from pybatchd.common.transfer.collisions import have_same_contents
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import Source
from pybatchd.common.transfer.packing import OUTPUT, Packer
from pybatchd.common.transfer.plugin_protocol import UrlFile
from pybatchd.common.transfer.routes import OutputRoutes
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.sandbox.plugins import Plugins, UrlError
from pybatchd.daemons.starter.sandbox.services import TransferServices
from pybatchd.daemons.starter.sandbox.transfer_settings import proxies_of


class OutputPacker(Packer):
    """Packs the outputs for the submit host, and lists those that go to URLs instead."""

    def __init__(
        self, sources: Iterable[Source], limit_bytes: int | None, folder: str, routes: OutputRoutes | None
    ) -> None:
        """Without `routes`, all files go to the submit host."""
        super().__init__(sources, OUTPUT, limit_bytes, folder)
        self.uploads: dict[str, UrlFile] = {}
        self.upload_bytes = 0
        self._routes = routes

    def _read(self, source: Source, status: os.stat_result) -> Iterator[Piece]:
        url = self._routes.url_of(source.name) if self._routes else ""
        if not url:
            yield from super()._read(source, status)
        elif url in self.uploads:
            if not have_same_contents(self.uploads[url].path, source.path):
                cause = f"another output goes there, so {source.name} would replace it"
                self.problem = self.problem or _failure(UrlError(url, cause, errno.EEXIST))
        elif self._fits(source, status.st_size):
            self.uploads[url] = UrlFile(url, source.path)
            self.upload_bytes += status.st_size


async def upload(files: Iterable[UrlFile], spec: RunSpec, folder: str, services: TransferServices) -> None:
    """Send the files, or raise HoldError. One plugin's failure does not keep another's files back."""
    plugins, failures = Plugins(spec, folder, services), []
    try:
        groups = await plugins.assign(files)
    except UrlError as error:
        raise _failure(error) from None
    for plugin, group in groups.items():
        try:
            if plugin:
                await plugins.transfer(plugin, group, is_upload=True)
            else:
                for file in group:
                    await _put(file, spec.job, services)
        except UrlError as error:
            failures.append(error)
    if failures:
        raise _failure(failures[0])


async def _put(file: UrlFile, job: ClassAd, services: TransferServices) -> None:
    # This import is deferred, because urllib3 and ssl would cost every starter time and memory.
    from pybatchd.daemons.starter.sandbox.download import DownloadError, Upload

    settings = services.transfer_settings
    request = Upload(file.url, settings.url_timeout_s, settings.url_authorities, proxies_of(job))
    try:
        await services.threads.run(request.send, file.path)
    except DownloadError as error:
        raise UrlError(file.url, str(error), error.subcode) from None
    finally:
        request.abort()


def _failure(error: UrlError) -> HoldError:
    reason = (
        f"Transfer output files failure: cannot send to {split_url(error.url).shown}: {error}. "
        "Correct the URL, or release the job to run it again."
    )
    return HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, error.subcode, reason)

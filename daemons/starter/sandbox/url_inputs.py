"""Fetches the inputs that are URLs. The starter does this itself, under the job's account."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING

import trio

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import UrlParts, split_url
from pybatchd.common.protocol.messages.transfer import Piece
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import MB, Source, file_url_path, input_name
from pybatchd.common.transfer.packing import INPUT, Packer, input_collision
from pybatchd.common.transfer.plugin_protocol import Plugin, UrlFile
from pybatchd.common.transfer.verification import MAX_TRANSFER_TRIES
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.sandbox.folder import Sandbox
from pybatchd.daemons.starter.sandbox.plugins import Plugins, UrlError
from pybatchd.daemons.starter.sandbox.services import TransferServices
from pybatchd.daemons.starter.sandbox.transfer_settings import proxies_of

if TYPE_CHECKING:
    from pybatchd.daemons.starter.sandbox.download import Download

_CORRECT_IT = "Correct the URL, or release the job to try again."


class UrlInputs:
    """Fetches one run's URLs into its sandbox, within the size limits of the job and the host."""

    def __init__(
        self, spec: RunSpec, sandbox: Sandbox, services: TransferServices, bytes_allowed: int | None
    ) -> None:
        """`bytes_allowed` is what is left of the job's limit on its input, or None if it has none."""
        self.fetched_bytes = 0
        self._sandbox = sandbox
        self._threads = services.threads
        self._settings = services.transfer_settings
        self._bytes_allowed = bytes_allowed
        self._plugins = Plugins(spec, sandbox.path, services)
        self._proxies = proxies_of(spec.job)

    async def fetch(self, urls: list[str]) -> None:
        """Fetch the URLs into the sandbox, or raise HoldError."""
        taken = set()
        for url in urls:
            parts, name = split_url(url), input_name(url)
            if not name and parts.scheme != "file":
                raise _failure(parts, "it does not end in a file's name", errno.EINVAL)
            if name and (name in taken or await self._threads.run(self._sandbox.has, name)):
                raise input_collision(parts.shown, "another input", name)
            taken.add(name)
        files = [UrlFile(url, os.path.join(self._sandbox.path, input_name(url))) for url in urls]
        try:
            for plugin, group in (await self._plugins.assign(files)).items():
                if plugin:
                    await self._plugins.transfer(plugin, group, is_upload=False)
                for file in group:
                    await self._take(file.url, plugin)
        except UrlError as error:
            raise _failure(split_url(error.url), str(error), error.subcode) from None

    async def _take(self, url: str, plugin: Plugin | None) -> None:
        """Count the file that the plugin has fetched, or else fetch it."""
        parts, name = split_url(url), input_name(url)
        if plugin:
            try:
                size = await self._threads.run(self._sandbox.note_fetched, name)
            except OSError:
                cause = f"the plugin {os.path.basename(plugin.path)} reported success but left no file"
                raise _failure(parts, cause, errno.ENOENT) from None
            self._check_size(parts, size)
            self.fetched_bytes += size
        elif parts.scheme == "file":
            await self._copy(file_url_path(url), parts, name)
        else:
            await self._download(url, parts, name)

    async def _copy(self, path: str, parts: UrlParts, name: str) -> None:
        if not path:
            raise _failure(parts, "a file URL has the form file:///path", errno.EINVAL)
        packer = Packer([Source(path, name)], INPUT, None)
        while True:
            batch = await self._threads.run(packer.next_batch)
            if packer.problem:
                subcode = packer.problem.subcode
                raise _failure(parts, packer.problem.cause, subcode, "Check that the execute host has it.")
            self._check_size(parts, packer.sent_bytes)
            await self._threads.run(self._sandbox.fill, batch.pieces)
            if batch.is_last:
                self.fetched_bytes += packer.sent_bytes
                return

    async def _download(self, url: str, parts: UrlParts, name: str) -> None:
        # This import is deferred, because urllib3 and ssl would cost every starter time and memory.
        from pybatchd.daemons.starter.sandbox.download import Download, DownloadError

        settings = self._settings
        for tries_left in reversed(range(MAX_TRANSFER_TRIES)):
            download = Download(url, settings.url_timeout_s, settings.url_authorities, self._proxies)
            try:
                self.fetched_bytes += await self._save(download, parts, name)
                return
            except trio.TooSlowError:
                raise _failure(parts, "the server did not answer in time", errno.ETIMEDOUT) from None
            except DownloadError as error:
                if not (download.has_begun and tries_left):
                    raise _failure(parts, str(error), error.subcode) from None
            finally:
                download.abort()

    async def _save(self, download: Download, parts: UrlParts, name: str) -> int:
        size = 0
        while True:
            with trio.fail_after(self._settings.url_timeout_s):
                data = await self._threads.run(download.next_batch)
            self._check_size(parts, max(size + len(data), download.size or 0))
            await self._threads.run(self._sandbox.fill, [Piece(name, 0o644, data, continues=size > 0)])
            size += len(data)
            if not data:
                return size

    def _check_size(self, parts: UrlParts, size: int) -> None:
        if self._bytes_allowed is not None and self.fetched_bytes + size > self._bytes_allowed:
            reason = f"The job's input is over its limit with {parts.shown}. Raise max_transfer_input_mb."
            raise HoldError(HoldCode.MAX_TRANSFER_INPUT_EXCEEDED, 0, reason)
        if 0 <= self._settings.max_url_mb * MB < size:
            cause = f"it is larger than MAX_URL_TRANSFER_MB, {self._settings.max_url_mb:,} MB"
            raise _failure(parts, cause, errno.EFBIG, "Fetch less, or have that setting raised.")


def _failure(parts: UrlParts, cause: str, subcode: int = 0, remedy: str = _CORRECT_IT) -> HoldError:
    reason = f"Transfer input files failure: cannot fetch {parts.shown}: {cause}. {remedy}"
    return HoldError(HoldCode.TRANSFER_INPUT_ERROR, subcode, reason)

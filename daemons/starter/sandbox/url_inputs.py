"""Fetches the inputs that are URLs. The starter does this itself, under the job's account."""

from __future__ import annotations

import contextlib
import errno
import os
from typing import TYPE_CHECKING, NamedTuple

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.config import Config
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.environment import job_environment
from pybatchd.common.job.files import URL_SCHEMES, UrlParts, split_url
from pybatchd.common.protocol.messages.transfer import Piece
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import MB, Source, file_url_path, input_name
from pybatchd.common.transfer.packing import INPUT, Packer, input_collision
from pybatchd.common.transfer.verification import MAX_TRANSFER_TRIES
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.starter.sandbox.folder import Sandbox

if TYPE_CHECKING:
    from pybatchd.daemons.starter.sandbox.download import Download

_CORRECT_IT = "Correct the URL, or release the job to try again."


class TransferSettings(NamedTuple):
    """The execute host's limits on file transfer."""

    max_input_mb: int
    max_output_mb: int
    allows_urls: bool
    max_url_mb: int
    url_timeout_s: float
    url_authorities: str

    @classmethod
    def read(cls, config: Config) -> TransferSettings:
        return cls(
            config.integer("MAX_TRANSFER_INPUT_MB"),
            config.integer("MAX_TRANSFER_OUTPUT_MB"),
            config.boolean("ENABLE_URL_TRANSFERS"),
            config.integer("MAX_URL_TRANSFER_MB"),
            config.number("URL_TRANSFER_TIMEOUT"),
            config.text("URL_TRANSFER_CA_FILE") or "",
        )


class UrlInputs:
    """Fetches one run's URLs into its sandbox, within the size limits of the job and the host."""

    def __init__(
        self,
        job: ClassAd,
        sandbox: Sandbox,
        threads: Threads,
        settings: TransferSettings,
        bytes_allowed: int | None,
    ) -> None:
        """`bytes_allowed` is what is left of the job's limit on its input, or None if it has none."""
        self.fetched_bytes = 0
        self._sandbox = sandbox
        self._threads = threads
        self._settings = settings
        self._bytes_allowed = bytes_allowed
        self._proxies = _proxies(job)

    async def fetch(self, url: str) -> None:
        """Fetch one URL into the sandbox, or raise HoldError."""
        parts, name = split_url(url), input_name(url)
        if not self._settings.allows_urls:
            raise _failure(parts, "this host has ENABLE_URL_TRANSFERS off", remedy="List a plain file.")
        if parts.scheme not in URL_SCHEMES:
            cause = "only http, https and file URLs are supported"
            raise _failure(parts, cause, errno.EPROTONOSUPPORT, "Fetch it from the job's script.")
        is_taken = await self._threads.run(self._sandbox.has, name)
        if name and is_taken:
            raise input_collision(parts.shown, "another input", name)
        if parts.scheme == "file":
            await self._copy(file_url_path(url), parts, name)
        elif name:
            await self._download(url, parts, name)
        else:
            raise _failure(parts, "it does not end in a file's name", errno.EINVAL)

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


def _proxies(job: ClassAd) -> dict[str, str]:
    """Return the proxy settings. The job's environment wins over ours, and lower case over upper."""
    environments = [dict(os.environ)]
    # An environment that cannot be read holds the job when it is launched.
    with contextlib.suppress(UserError):
        environments.append(job_environment(job))
    return {
        kind: environment[name]
        for environment in environments
        for kind in ("http", "https", "all", "no")
        for name in (f"{kind}_proxy".upper(), f"{kind}_proxy")
        if name in environment
    }


def _failure(parts: UrlParts, cause: str, subcode: int = 0, remedy: str = _CORRECT_IT) -> HoldError:
    reason = f"Transfer input files failure: cannot fetch {parts.shown}: {cause}. {remedy}"
    return HoldError(HoldCode.TRANSFER_INPUT_ERROR, subcode, reason)

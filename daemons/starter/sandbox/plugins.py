"""Runs transfer plugins for a job: as its account, in its sandbox, and in a process family of their own."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import attrs
import structlog
import trio

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.files import URL_SCHEMES, split_url, url_method
from pybatchd.common.job.url_secrets import hide_url_secrets
from pybatchd.common.platform.foreign_files import open_plain_file
from pybatchd.common.platform.job_process import Command
from pybatchd.common.platform.user_files import remove_tree
from pybatchd.common.transfer import names
from pybatchd.common.transfer import plugin_protocol as protocol
from pybatchd.common.transfer.plugin_protocol import Plugin, UrlFile
from pybatchd.daemons.starter.plan.environment import JobFolders, make_environment
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.sandbox.services import TransferServices

_REQUEST_FILE, _RESULT_FILE = ".transfer_plugin.in", ".transfer_plugin.out"
# The protocol promises a plugin room for its results, also on a full disk.
_RESERVED_BYTES_PER_FILE = 4096
_MOST_RESULT_BYTES_PER_FILE = 2**16
_MOST_SAID_BYTES = 2**16
_MOST_CAUSE_CHARACTERS = 500
log = structlog.get_logger()


class UrlError(Exception):
    """A URL could not be fetched or written. The message is the cause, and has none of the URL's secrets."""

    def __init__(self, url: str, cause: str, subcode: int = 0) -> None:
        super().__init__(cause)
        self.url = url
        self.subcode = subcode


@attrs.define
class Plugins:
    """Chooses and calls the plugins of one run. It raises UrlError."""

    _spec: RunSpec
    _folder: str
    _services: TransferServices

    async def assign(self, files: Iterable[UrlFile]) -> dict[Plugin | None, list[UrlFile]]:
        """Group the files by their plugin. Those under None are for the starter's own http and file."""
        own = {
            method: Plugin(paths.resolve(self._folder, paths.base_name(path)), (method,))
            for method, path in names.job_plugins(self._spec.job).items()
        }
        groups: dict[Plugin | None, list[UrlFile]] = {}
        for file in files:
            if not self._services.transfer_settings.allows_urls:
                raise UrlError(file.url, "this host has ENABLE_URL_TRANSFERS off")
            method = url_method(file.url)
            # A host's plugin must not change what `file://` means.
            plugin = own.get(method) or (None if method == "file" else await self._installed_for(method))
            if plugin is None and (scheme := split_url(file.url).scheme) not in URL_SCHEMES:
                cause = f"this host has no transfer plugin for {scheme} in FILETRANSFER_PLUGINS"
                raise UrlError(file.url, cause, errno.EPROTONOSUPPORT)
            groups.setdefault(plugin, []).append(file)
        return groups

    async def transfer(self, plugin: Plugin, files: list[UrlFile], is_upload: bool) -> None:
        name = f"the plugin {paths.base_name(plugin.path)}"
        for group in [files] if plugin.takes_many_files else [[file] for file in files]:
            try:
                await self._call(plugin, name, group, is_upload)
            except trio.TooSlowError:
                cause = f"{name} ran past MAX_FILE_TRANSFER_PLUGIN_LIFETIME"
                raise UrlError(group[0].url, cause, errno.ETIMEDOUT) from None
            except OSError as error:
                cause = f"{name} cannot be run ({error.strerror})"
                raise UrlError(group[0].url, cause, error.errno or 0) from None
            except (ValueError, UserError) as error:
                raise UrlError(group[0].url, f"{name} cannot be run ({error})") from None

    async def _installed_for(self, method: str) -> Plugin | None:
        """Return the host's plugin for the method. As in HTCondor, the last in the list wins."""
        described = self._services.transfer_settings.described_plugins
        for path in reversed(self._services.transfer_settings.plugin_paths):
            try:
                if path not in described:
                    _, said = await self._run([path, protocol.QUERY_FLAG], protocol.QUERY_TIMEOUT_S, True)
                    described[path] = protocol.read_description(path, said)
                if method in described[path].methods:
                    return described[path]
            except (OSError, ValueError, trio.TooSlowError) as error:
                log.warning("transfer_plugin_unusable", plugin=path, reason=str(error))
        return None

    async def _call(self, plugin: Plugin, name: str, files: list[UrlFile], is_upload: bool) -> None:
        request, result = (os.path.join(self._folder, each) for each in (_REQUEST_FILE, _RESULT_FILE))
        lifetime_s = self._services.transfer_settings.plugin_lifetime_s
        failures: dict[str, str] = {}
        if plugin.takes_many_files:
            try:
                await self._services.threads.run(_write_request, request, result, files)
                arguments = ["-infile", request, "-outfile", result, *["-upload"] * is_upload]
                status, said = await self._run([plugin.path, *arguments], lifetime_s)
                failures = await self._services.threads.run(_read_failures, result, files)
            finally:
                remove_tree(request)
                remove_tree(result)
        else:
            status, said = await self._run([plugin.path, *files[0][:: -1 if is_upload else 1]], lifetime_s)
        if status or failures:
            # A plugin stops at its first failure, so the first URL with an explanation is the one to name.
            url = min(failures, key=lambda each: not failures[each], default=files[0].url)
            ending = f"died of signal {-status}" if status < 0 else f"exited with status {status}"
            cause = failures.get(url) or said.strip().rpartition("\n")[2] or "it reported no success"
            cause = hide_url_secrets(" ".join(cause.replace(url, split_url(url).shown).split()))
            raise UrlError(url, f"{name} {ending} ({cause[:_MOST_CAUSE_CHARACTERS]})", abs(status))

    async def _run(self, arguments: list[str], timeout_s: float, is_query: bool = False) -> tuple[int, str]:
        """Return the exit status, which is negative for a signal, and the end of what the program printed."""
        environment = dict(os.environ)
        # A description serves other jobs too, so nothing of this job may change it.
        if not is_query:
            proxies = {name: value for name, value in environment.items() if name.lower().endswith("_proxy")}
            folders = JobFolders(self._folder, self._folder)
            environment = proxies | make_environment(self._spec, folders, self._services.host)
        with _null_file() as null, tempfile.TemporaryFile(dir=self._folder) as said:
            files = null.fileno(), said.fileno(), (null if is_query else said).fileno()
            family = self._services.tracker.create(None)
            try:
                with trio.fail_after(timeout_s):
                    command = Command(arguments, environment, self._folder, *files)
                    child = await self._services.threads.run(family.start, command)
                    while not child.has_exited():
                        await trio.lowlevel.wait_readable(child.handle)
            finally:
                if not family.end_if_empty():
                    with trio.CancelScope(shield=True):
                        await self._services.threads.run(family.kill)
                ending = family.ending
                family.release()
            assert ending
            return ending.code or -(ending.signal or 0), _tail(said)


def _null_file() -> IO[bytes]:
    return open(os.devnull, "r+b")


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _MOST_SAID_BYTES, 0))
    return file.read(_MOST_SAID_BYTES).decode("utf-8", "replace")


def _write_request(request: str, result: str, files: list[UrlFile]) -> None:
    text = protocol.request_text(files).encode("utf-8", "surrogateescape")
    for path, data in ((request, text), (result, b" " * _RESERVED_BYTES_PER_FILE * min(len(files), 256))):
        remove_tree(path)
        with open(path, "xb") as file:
            file.write(data)


def _read_failures(result: str, files: list[UrlFile]) -> dict[str, str]:
    """Map each URL that the plugin has not reported as a success to its error, which may be empty."""
    ads = []
    with contextlib.suppress(OSError, ValueError), open_plain_file(Path(result)) as file:
        data = file.read(_MOST_RESULT_BYTES_PER_FILE * len(files))
        ads = protocol.read_ads(data.decode("utf-8", "surrogateescape"))
    if len(ads) >= len(files) and all(ad.boolean("TransferSuccess") for ad in ads):
        return {}
    urls = {file.path: file.url for file in files}
    failures = dict.fromkeys(urls.values(), "")
    for ad in ads:
        # HTCondor's curl plugin reports a dav URL as http, so the file's name is tried first.
        url = urls.get(ad.string("TransferFileName")) or ad.string("TransferUrl")
        if ad.boolean("TransferSuccess"):
            failures.pop(url, None)
        else:
            url = url if url in failures else next(iter(failures), files[0].url)
            failures[url] = ad.string("TransferError")
    return failures

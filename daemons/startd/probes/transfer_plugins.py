"""Finds out which URL methods this host's transfer plugins support, by asking each."""

from __future__ import annotations

import os
from collections.abc import Callable

import structlog
import trio

from pybatchd.common.classad import Attribute
from pybatchd.common.config import Config
from pybatchd.common.job.files import URL_SCHEMES
from pybatchd.common.platform.probe_process import kill_probe, start_probe
from pybatchd.common.transfer.plugin_protocol import QUERY_FLAG, QUERY_TIMEOUT_S, Plugin, read_description
from pybatchd.daemons.startd.model.events import Probed

# The name is in lower case, so that it cannot collide with a STARTD_CRON job's.
_PROBE_NAME = "transfer plugins"
_MOST_OUTPUT_BYTES = 2**16
log = structlog.get_logger()


class PluginProbes:
    """Asks the plugins after each change of configuration, and posts the slot attributes that result."""

    def __init__(self, nursery: trio.Nursery, post: Callable[[Probed], None]) -> None:
        self._nursery = nursery
        self._post = post
        self._scope: trio.CancelScope | None = None

    def configure(self, config: Config) -> None:
        paths = config.words("FILETRANSFER_PLUGINS")
        is_allowed = config.boolean("ENABLE_URL_TRANSFERS")
        if self._scope:
            self._scope.cancel()
        elif is_allowed and not paths:
            return
        self._scope = trio.CancelScope()
        self._nursery.start_soon(self._probe_all, paths if is_allowed else [], is_allowed, self._scope)

    async def _probe_all(self, paths: list[str], is_allowed: bool, scope: trio.CancelScope) -> None:
        methods, problems = list(URL_SCHEMES if is_allowed else ()), []
        with scope:
            for path in paths:
                try:
                    methods += (await _describe(path)).methods
                except (OSError, ValueError) as error:
                    log.warning("transfer_plugin_unusable", plugin=path, reason=str(error))
                    problems.append(f"{path}: {error}")
            attributes: dict[str, Attribute] = {
                "HasFileTransferPluginMethods": ",".join(dict.fromkeys(methods)),
                "HasJobTransferPlugins": is_allowed,
            }
            if problems:
                attributes["TransferPluginProblems"] = "; ".join(problems)
            self._post(Probed(_PROBE_NAME, attributes))


async def _describe(path: str) -> Plugin:
    if not os.path.isabs(path):
        raise ValueError("it is not an absolute path")
    process, output = await start_probe([path, QUERY_FLAG], None, os.environ), b""
    assert process.stdout
    try:
        with trio.move_on_after(QUERY_TIMEOUT_S):
            while len(output) < _MOST_OUTPUT_BYTES and (data := await process.stdout.receive_some()):
                output += data
            return read_description(path, output.decode("utf-8", "replace"))
        raise ValueError(f"it gave no answer in {QUERY_TIMEOUT_S:g} s")
    finally:
        kill_probe(process)
        with trio.move_on_after(1, shield=True):
            await process.stdout.aclose()
            await process.wait()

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


async def probe_plugins(config: Config, post: Callable[[Probed], None]) -> None:
    """Ask the plugins, and post the slot attributes that differ from those of a host without any."""
    post(Probed(_PROBE_NAME, await _attributes(config)))


async def _attributes(config: Config) -> dict[str, Attribute]:
    if not config.boolean("ENABLE_URL_TRANSFERS"):
        return {"HasFileTransferPluginMethods": "", "HasJobTransferPlugins": False}
    methods: list[str] = []
    problems = []
    for path in config.words("FILETRANSFER_PLUGINS"):
        try:
            methods += (await _describe(path)).methods
        except (OSError, ValueError) as error:
            log.warning("transfer_plugin_unusable", plugin=path, reason=str(error))
            problems.append(f"{path}: {error}")
    attributes: dict[str, Attribute] = {"TransferPluginProblems": "; ".join(problems)} if problems else {}
    if methods:
        attributes["HasFileTransferPluginMethods"] = ",".join(dict.fromkeys([*URL_SCHEMES, *methods]))
    return attributes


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

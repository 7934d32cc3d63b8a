"""The execute host's settings for file transfer."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.config import Config
from pybatchd.common.job.environment import job_environment
from pybatchd.common.transfer.plugin_protocol import Plugin


class TransferSettings(NamedTuple):
    """The execute host's limits on file transfer, and its plugins."""

    max_input_mb: int
    max_output_mb: int
    allows_urls: bool
    max_url_mb: int
    url_timeout_s: float
    url_authorities: str
    plugin_paths: list[str]
    plugin_lifetime_s: float
    # What each of those plugins has said of itself. A reconfig makes the starter ask again.
    described_plugins: dict[str, Plugin]

    @classmethod
    def read(cls, config: Config) -> TransferSettings:
        return cls(
            config.integer("MAX_TRANSFER_INPUT_MB"),
            config.integer("MAX_TRANSFER_OUTPUT_MB"),
            config.boolean("ENABLE_URL_TRANSFERS"),
            config.integer("MAX_URL_TRANSFER_MB"),
            config.number("URL_TRANSFER_TIMEOUT"),
            config.text("URL_TRANSFER_CA_FILE") or "",
            list(filter(os.path.isabs, config.words("FILETRANSFER_PLUGINS"))),
            config.number("MAX_FILE_TRANSFER_PLUGIN_LIFETIME"),
            {},
        )


def proxies_of(job: ClassAd) -> dict[str, str]:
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

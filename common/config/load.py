"""Reads and checks a pool's configuration."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from pybatchd.common.config.build import build_config
from pybatchd.common.config.config import Config
from pybatchd.common.config.sources import ConfigSources
from pybatchd.common.platform.unlocked_read import read_ignoring_locks
from pybatchd.common.textfile import MAX_FILE_BYTES

if TYPE_CHECKING:
    from pybatchd.common.config.handout import HandoutLayer

# The file holds the handout that a joined host has accepted. The variable names a new one that is being
# checked.
HANDOUT_FILE = "handed-out.json"
HANDOUT_VARIABLE = "PYBATCHD_HANDOUT"


def load_config(
    home: str | os.PathLike[str],
    subsystem: str | None = None,
    *,
    local_name: str | None = None,
    root_file: str | None = None,
    environment: Mapping[str, str] | None = None,
    asked_for: Collection[str] = (),
) -> Config:
    """Read the defaults, the handout, `home`/config.d/*.conf and the environment, in that order.

    `root_file` replaces the handout and config.d. A macro that is named in `asked_for` draws no warning for
    being unused. Raises UserError, with file and line, if any part is bad for any daemon.
    """
    home = os.path.abspath(home)
    sources = ConfigSources(home, os.environ if environment is None else environment, subsystem, local_name)
    handout = _read_handout(sources, home) if root_file is None else None
    if root_file is None:
        sources.read_pool_folder(os.path.join(home, "config.d"))
    else:
        sources.read_root_file(root_file)
    sources.read_environment()
    if handout:
        handout.check_own_settings()
    return build_config(sources, asked_for)


def _read_handout(sources: ConfigSources, home: str) -> HandoutLayer | None:
    path = sources.table.environment.get(HANDOUT_VARIABLE) or os.path.join(home, HANDOUT_FILE)
    if not os.path.exists(path):
        return None
    from pybatchd.common.config.handout import HandoutLayer, parse_handout

    return HandoutLayer(sources, parse_handout(read_ignoring_locks(path, MAX_FILE_BYTES) or b"", path))

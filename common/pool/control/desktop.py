"""What the master and the startd must agree on to watch the person at the desk."""

from __future__ import annotations

import re
from pathlib import Path

from pybatchd.common.config import Config
from pybatchd.common.pool.home import Home

_IDLE_TIMES = re.compile(r"\b(?:Keyboard|Console)Idle\b", re.IGNORECASE)


def reads_idle_time(config: Config) -> bool:
    """Return whether a setting of the site's mentions KeyboardIdle or ConsoleIdle.

    Otherwise nobody is watched.
    """
    own = (each for each in config.table.definitions() if not config.sources.is_shipped(each))
    return any(mentions_idle_time(definition.text) for definition in own)


def mentions_idle_time(text: str) -> bool:
    return bool(_IDLE_TIMES.search(text))


def input_folder(home: Home) -> Path:
    """Return the folder in which root's input helper leaves the time of the last input."""
    return home.run_folder / "input"

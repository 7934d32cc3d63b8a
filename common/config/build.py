"""Turns the macros that have been read into a validated Config."""

from __future__ import annotations

from collections.abc import Collection

from pybatchd.common.config.config import Config
from pybatchd.common.config.sources import ConfigSources


def build_config(sources: ConfigSources, asked_for: Collection[str] = ()) -> Config:
    """Validate what has been read. Raises UserError if a value is bad for any daemon."""
    config = Config(sources)
    # The defaults alone need no check, which saves commands the imports.
    if not all(map(sources.is_shipped, sources.table.definitions())):
        from pybatchd.common.config.duration_settings import convert_durations
        from pybatchd.common.config.validation import validate_settings

        convert_durations(sources)
        config.mistakes, warnings = validate_settings(config, {name.upper() for name in asked_for})
        config.warnings += config.mistakes + warnings
    config.warnings = list(dict.fromkeys(config.warnings))
    return config
